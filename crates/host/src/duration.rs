//! Durations as people type them.

use std::time::Duration;

use crate::error::{Error, Result};

/// A number alone is seconds. In any letter case `m` is minutes, where the library has months.
pub fn parse(text: &str) -> Result<Duration> {
    let lower = text.trim().to_lowercase();
    let parsed = match lower.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&lower).ok(),
    };
    parsed.ok_or_else(|| {
        Error::new(format_args!("{text:?} is not a duration")).way_out("write it like 30s or 5m")
    })
}

/// For where days are as likely to be meant as seconds, and a mistake would remove something.
pub fn parse_with_unit(text: &str) -> Result<Duration> {
    match text.trim().parse::<f64>() {
        Ok(number) if number > 0.0 => {
            Err(Error::new(format_args!("{text:?} has no unit")).way_out("write it like 7d or 12h"))
        }
        _ => parse(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_typed() {
        for text in ["90", "90s", " 90 S ", "1.5m", "1.5M", "1m30s", "1min 30sec", "90000ms"] {
            assert_eq!(parse(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "-1", "-1s", "nan", "inf", "soon", "1,5m", "1e99", "99999999999999999999d"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
