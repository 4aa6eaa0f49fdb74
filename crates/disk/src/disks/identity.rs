//! Telling one disk from another that has the same name.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use ring::digest::SHA256;
use ring::rand::{SystemRandom, generate};

/// What a client that reconnects compares. It travels as the export's description.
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

pub fn random() -> io::Result<String> {
    random_number().map(|number| format!("{number:032x}"))
}

pub fn random_number() -> io::Result<u128> {
    let bytes = generate(&SystemRandom::new()).map_err(|_| io::Error::other("no random bytes"))?;
    Ok(u128::from_be_bytes(bytes.expose()))
}

/// Lasts through a restart of the server, but not of the machine, which loses unflushed writes.
pub fn of_file(file: &File) -> io::Result<String> {
    let (boot, metadata) = (std::fs::read("/proc/sys/kernel/random/boot_id"), file.metadata()?);
    // A device's number, or an inode's without its birth time, may come to stand for other bytes.
    let (Ok(boot), Ok(birth), true) = (boot, metadata.created(), metadata.is_file()) else {
        return random();
    };
    let facts = format!("{:?}", (boot, birth, metadata.dev(), metadata.ino()));
    Ok(digest(facts.as_bytes())[..16].iter().map(|byte| format!("{byte:02x}")).collect())
}

pub fn digest(bytes: &[u8]) -> [u8; 32] {
    let digest = ring::digest::digest(&SHA256, bytes);
    std::array::from_fn(|index| digest.as_ref()[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_reads_back_and_a_strangers_description_is_none() {
        let temporary = Kind::Temporary { grace: Duration::from_millis(2500) };
        for kind in [temporary, Kind::Private, Kind::Shared, Kind::File] {
            let identity = Identity { kind, id: random().unwrap() };
            assert_eq!(Identity::parse(&identity.to_string()), Some(identity));
        }
        let endless = "unladen temporary disk 1 with a grace of inf s";
        for description in ["", "a disk", "unladen temporary disk 1", endless] {
            assert_eq!(Identity::parse(description), None);
        }
    }
}
