//! How every crate words an error and a size.

/// An error's text as strerror(3) has it, without the " (os error N)" that std adds.
pub fn reason(error: impl std::fmt::Display) -> String {
    let text = error.to_string();
    let mut parts = text.split(" (os error ");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |bare, part| match part.split_once(')') {
        Some((number, rest)) if number.parse::<i32>().is_ok() => bare + rest,
        _ => bare + " (os error " + part,
    })
}

/// A size to one decimal place, for messages.
pub fn show_size(bytes: u64) -> String {
    let power = bytes.checked_ilog(1024).unwrap_or(0);
    let amount = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
    let unit = ["B", "K", "M", "G", "T", "P", "E"][power as usize];
    format!("{}{unit}", amount.trim_end_matches(".0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_loses_only_the_numbers() {
        let absent = std::io::Error::from_raw_os_error(libc::ENOENT);
        assert_eq!(reason(format_args!("{absent}; make it")), "No such file or directory; make it");
        assert_eq!(reason("a file (os error or not)"), "a file (os error or not)");
    }

    #[test]
    fn sizes_are_shown_in_the_largest_unit() {
        assert_eq!([0, 1000, 10 << 20, 3 << 29].map(show_size), ["0B", "1000B", "10M", "1.5G"]);
    }
}
