//! The `--nofile` option.

use std::ffi::OsString;
use std::fmt;
use std::str::FromStr;

use unladen_host::{Context, Error, Result, spelling};

/// The open-files limits that a job is to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nofile {
    /// Those of unladen itself.
    Keep,
    /// Lowered, never raised, to 8192:524288.
    Auto,
    /// Exactly these.
    Exactly {
        /// The soft limit.
        soft: u64,
        /// The hard limit, which stays as it is if `None`.
        hard: Option<u64>,
    },
}

impl FromStr for Nofile {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (soft, hard) = match text.split_once(':') {
            Some((soft, hard)) => (soft, Some(hard)),
            None if text.trim().eq_ignore_ascii_case("keep") => return Ok(Self::Keep),
            None if text.trim().eq_ignore_ascii_case("auto") => return Ok(Self::Auto),
            None => (text, None),
        };
        let number = |part: &str| {
            part.trim().parse::<u64>().ok().filter(|&limit| limit > 0).ok_or_else(|| {
                Error::new(format_args!("{text:?} is not an open-files limit"))
                    .way_out("use SOFT, SOFT:HARD (whole numbers above 0), auto or keep")
            })
        };
        match (number(soft)?, hard.map(number).transpose()?) {
            (soft, Some(hard)) if soft > hard => Err(Error::new(format_args!(
                "the soft limit {soft} is above the hard limit {hard}"
            ))
            .way_out("the order is SOFT:HARD")),
            (soft, hard) => Ok(Self::Exactly { soft, hard }),
        }
    }
}

impl fmt::Display for Nofile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keep => write!(formatter, "keep"),
            Self::Auto => write!(formatter, "auto"),
            Self::Exactly { soft, hard: None } => write!(formatter, "{soft}"),
            Self::Exactly { soft, hard: Some(hard) } => write!(formatter, "{soft}:{hard}"),
        }
    }
}

/// Reads our own variable, or else BitBake's. An empty one counts as unset.
pub(super) fn from_environment(get: impl Fn(&str) -> Option<OsString>) -> Result<Option<Nofile>> {
    let set = |name| Some((name, get(name).filter(|value| !value.is_empty())?));
    let Some((name, value)) = set("UNLADEN_NOFILE").or_else(|| set("BB_LIMIT_NOFILE")) else {
        return Ok(None);
    };
    spelling::utf8(&value).and_then(str::parse).map(Some).context(format_args!("in {name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read_and_written_back() {
        for text in ["keep", "auto", "1024", "1024:4096"] {
            assert_eq!(text.parse::<Nofile>().unwrap().to_string(), text);
        }
        assert_eq!(" AUTO ".parse(), Ok(Nofile::Auto));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "0", "-1", "1:", ":1", "2:1", "1:2:3", "unlimited", "1e3"] {
            assert!(text.parse::<Nofile>().is_err(), "{text}");
        }
    }

    #[test]
    fn our_variable_wins_unless_it_is_empty() {
        let with = |ours: &'static str| {
            from_environment(|name| Some(if name == "UNLADEN_NOFILE" { ours } else { "7" }.into()))
        };
        assert_eq!(with("auto"), Ok(Some(Nofile::Auto)));
        assert_eq!(with(""), Ok(Some(Nofile::Exactly { soft: 7, hard: None })));
        assert!(with("lots").unwrap_err().to_string().starts_with("in UNLADEN_NOFILE"));
    }
}
