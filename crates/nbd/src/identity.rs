//! Telling one disk from another that has the same name.
//!
//! The identity travels as the export's description. It reads like English, but released clients
//! parse it, so it is a fixed format, written and read only here. Single spaces part the words:
//!
//! ```text
//! unladen temporary disk ID with a grace of SECONDS s
//! unladen private disk ID
//! unladen shared disk ID
//! unladen file disk ID
//! ```
//!
//! `ID` is any word, and `SECONDS` a decimal number. A reader ignores any words that follow.

use std::fmt;
use std::time::Duration;

/// What a client that reconnects compares.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub kind: Kind,
    pub id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Temporary { grace: Duration },
    Private,
    Shared,
    File,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Temporary { .. } => "temporary",
            Self::Private => "private",
            Self::Shared => "shared",
            Self::File => "file",
        }
    }

    /// How long the disk outlives its connections. `None` is for as long as the server runs.
    pub fn grace(self) -> Option<Duration> {
        match self {
            Self::Temporary { grace } => Some(grace),
            Self::Private => Some(Duration::ZERO),
            Self::Shared | Self::File => None,
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "unladen {} disk {}", self.kind.name(), self.id)?;
        match self.kind {
            Kind::Temporary { grace } => write!(out, " with a grace of {} s", grace.as_secs_f64()),
            _ => Ok(()),
        }
    }
}

impl Identity {
    /// `None` for another server's description.
    pub fn parse(description: &str) -> Option<Self> {
        let words: Vec<_> = description.split(' ').collect();
        let ["unladen", kind, "disk", id, rest @ ..] = &words[..] else { return None };
        let kind = match (*kind, rest) {
            ("temporary", ["with", "a", "grace", "of", seconds, ..]) => {
                Kind::Temporary { grace: Duration::try_from_secs_f64(seconds.parse().ok()?).ok()? }
            }
            _ => [Kind::Private, Kind::Shared, Kind::File]
                .into_iter()
                .find(|one| one.name() == *kind)?,
        };
        Some(Self { kind, id: (*id).into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_reads_back_and_a_strangers_description_is_none() {
        let temporary = Kind::Temporary { grace: Duration::from_millis(2500) };
        for kind in [temporary, Kind::Private, Kind::Shared, Kind::File] {
            let identity = Identity { kind, id: "0f3a".into() };
            assert_eq!(Identity::parse(&identity.to_string()), Some(identity));
        }
        let released = Identity { kind: temporary, id: "0f3a".into() };
        assert_eq!(released.to_string(), "unladen temporary disk 0f3a with a grace of 2.5 s");
        let endless = "unladen temporary disk 1 with a grace of inf s";
        for description in ["", "a disk", "unladen temporary disk 1", endless] {
            assert_eq!(Identity::parse(description), None);
        }
    }
}
