//! The version of the running kernel.

/// False if the version cannot be told.
pub fn is_older_than(major: u32, minor: u32) -> bool {
    parse(&release()).is_some_and(|version| version < (major, minor))
}

/// Such as `6.1.0-18-amd64`.
pub fn release() -> String {
    // `setarch --uname-2.6` has `uname` lie, for the sake of old build scripts, and not this file.
    match std::fs::read_to_string("/proc/sys/kernel/osrelease") {
        Ok(release) => release.trim().into(),
        Err(_) => rustix::system::uname().release().to_string_lossy().into(),
    }
}

fn parse(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_the_first_two_numbers() {
        assert_eq!(parse("4.18.0-553.el8_10.x86_64"), Some((4, 18)));
        assert_eq!(parse("6.12+deb13-amd64"), Some((6, 12)));
        assert_eq!(parse("unknown"), None);
    }
}
