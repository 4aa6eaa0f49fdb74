//! Whether a layer may stand in for its set-up, and if not, why.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::key::{Key, Origin};
use crate::layer::Layer;
use crate::manifest::Manifest;

pub const DEFAULT_MAX_AGE: Duration = Duration::from_secs(24 * 3600);
/// How far ahead of ours another builder's clock may be.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

/// The layer that a run is looking for.
pub struct Wanted<'a> {
    pub key: &'a Key,
    pub parent: Option<&'a Manifest>,
    pub max_age: Duration,
    pub scratch: &'a [&'a Path],
    /// Places beneath a scratch that are shown as they are, so that no layer shows there.
    pub passed_through: &'a [PathBuf],
}

/// Why a set-up has to run.
#[derive(Clone, Debug, PartialEq)]
pub enum Miss {
    NeverMade,
    /// The names of the ingredients that differ from those of the nearest layer.
    KeyChanged(Vec<String>),
    ParentRemade,
    TooOld(Duration),
    CoveredChanged(PathBuf),
    Damaged,
}

impl fmt::Display for Miss {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeverMade => write!(formatter, "no layer has its key"),
            Self::KeyChanged(names) => {
                write!(formatter, "its key changed with {}", names.join(" and "))
            }
            Self::ParentRemade => write!(formatter, "the layer beneath it was made again"),
            Self::TooOld(most) => {
                write!(
                    formatter,
                    "its layer is past the --max-age of {}",
                    humantime::format_duration(*most)
                )
            }
            Self::CoveredChanged(path) => {
                write!(formatter, "{} has changed, which its layer covers", path.display())
            }
            Self::Damaged => write!(formatter, "its layer is damaged"),
        }
    }
}

impl Wanted<'_> {
    pub fn check_age(&self, created: SystemTime) -> Result<(), Miss> {
        let is_fresh = match created.elapsed() {
            Ok(age) => age < self.max_age,
            Err(ahead) => ahead.duration() < CLOCK_SKEW.min(self.max_age),
        };
        is_fresh.then_some(()).ok_or(Miss::TooOld(self.max_age))
    }

    pub fn check(&self, layer: &Layer) -> Result<(), Miss> {
        if layer.manifest.key != *self.key {
            return Err(Miss::Damaged);
        }
        if layer.manifest.parent != self.parent.map(Manifest::identity) {
            return Err(Miss::ParentRemade);
        }
        self.check_age(layer.manifest.created_at())?;
        let mut files = layer.files().map_err(|_| Miss::Damaged)?;
        let is_written = |path: &&PathBuf| matches!(files.status(path), Ok(Some(_)));
        let newly_mounted = self.passed_through.iter().find(is_written).cloned();
        let changed = layer.covered().and_then(|covered| covered.first_change(self.scratch));
        match changed.map_err(|_| Miss::Damaged)?.or(newly_mounted) {
            Some(path) => Err(Miss::CoveredChanged(path)),
            None => Ok(()),
        }
    }
}

/// Says why no layer has the key of `wanted`, from the `others` that there are, the latest first.
pub(crate) fn explain<'a>(wanted: &Origin, others: impl Iterator<Item = &'a Origin>) -> Miss {
    const MOST_NAMED: usize = 3;
    // Another command is the same set-up, edited, only if all else is alike.
    let kin = others.map(|other| (other, wanted.differences(other))).filter(|(other, names)| {
        let is_in_place = other.directory == wanted.directory || other.scratch == wanted.scratch;
        names.len() == 1 || (other.command == wanted.command && is_in_place)
    });
    match kin.min_by_key(|(other, names)| (other.command != wanted.command, names.len())) {
        Some((_, names)) if (1..=MOST_NAMED).contains(&names.len()) => Miss::KeyChanged(names),
        _ => Miss::NeverMade,
    }
}
