//! Sizes as people type them. Every unit is a power of 1,024, as it is for `mount` and `truncate`.

pub use unladen_sys::show_size as show;

use crate::error::{Error, Result};

/// Takes `16G`, `16g`, `16GiB` and `1.5G` alike.
pub fn parse(text: &str) -> Result<u64> {
    // The library takes these as digit separators, but to many people 1,5G is one and a half.
    let parsed = match text.contains(',') {
        true => None,
        false => parse_size::Config::new().with_binary().parse_size(text.trim()).ok(),
    };
    parsed.ok_or_else(|| {
        Error::new(format_args!("{text:?} is not a size")).way_out("write it like 512M or 1.5G")
    })
}

/// For a size below which things are deleted, where `20` was surely meant as `20G`.
pub fn parse_large(text: &str) -> Result<u64> {
    match text.trim().parse() {
        Ok(bytes @ 1..1_000_000u64) => {
            Err(Error::new(format_args!("{bytes} has no unit")).way_out("write it like 20G"))
        }
        _ => parse(text),
    }
}

/// Like [`show`], but never rounded.
pub fn exact(bytes: u64) -> String {
    Some(show(bytes)).filter(|shown| parse(shown) == Ok(bytes)).unwrap_or_else(|| bytes.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_typed() {
        for text in ["16G", "16g", "16GiB", "16GB", "16 gib", " 16384M ", "17179869184"] {
            assert_eq!(parse(text), Ok(16 << 30), "{text}");
        }
        assert_eq!(parse("1.5G"), Ok(3 << 29));
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "G", "-1G", "1,5G", "50%", "16Q", "99999999E", "1.2.3"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
