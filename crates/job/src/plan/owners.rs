//! The `--owner-uids` option.

use std::fmt;
use std::str::FromStr;

use unladen_host::{Error, Result};

/// Lower ones belong to the system and to people.
const LOWEST: u32 = 65_536;
/// The next means "no user" to the kernel.
const HIGHEST: u32 = u32::MAX - 1;

/// The user ids, used for nothing else, from which `--own-accounting` takes a job's owner.
///
/// It reads and shows as `FIRST-LAST`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwnerUids {
    pub(crate) first: u32,
    pub(crate) last: u32,
}

impl Default for OwnerUids {
    /// Above what `useradd` and systemd hand out, and below 2³¹, which some programs mishandle.
    fn default() -> Self {
        Self { first: 2_100_000_000, last: 2_100_065_535 }
    }
}

impl FromStr for OwnerUids {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first @ LOWEST..), Ok(last @ ..=HIGHEST)) if first <= last => {
                Ok(Self { first, last })
            }
            _ => Err(Error::new(format_args!("{text:?} is not a range of spare user ids"))
                .way_out(format_args!(
                    "use FIRST-LAST, in rising order, from {LOWEST} to {HIGHEST}"
                ))),
        }
    }
}

impl fmt::Display for OwnerUids {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.first, self.last)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn one_id_or_a_range_is_read_and_the_rest_refused() {
        assert_eq!(" 70000 – 70009".parse(), Ok(OwnerUids { first: 70_000, last: 70_009 }));
        assert_eq!("70000".parse(), Ok(OwnerUids { first: 70_000, last: 70_000 }));
        for text in ["", "-", "0-70000", "70001-70000", "70000-4294967295", "70000:10", "a-b"] {
            assert!(text.parse::<OwnerUids>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whatever_is_accepted_is_shown_and_read_back(text in "[0-9]{0,11}[ -]{0,2}[0-9]{0,11}") {
            if let Ok(range) = text.parse::<OwnerUids>() {
                prop_assert!(LOWEST <= range.first && range.first <= range.last);
                prop_assert_eq!(range.to_string().parse(), Ok(range));
            }
        }
    }
}
