//! A cost, the evidence for it, and what to do about it.

use serde::Serialize;

/// One cost that one program pays.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Finding {
    /// What is paid for, such as `sweep`.
    pub kind: &'static str,
    /// The program's name, or its script's.
    pub program: Option<String>,
    /// How often it was paid, if the source can count that.
    pub count: Option<u64>,
    /// The time that it took, summed over processes.
    pub seconds: Option<f64>,
    /// An estimate of the wall-clock time that the remedy saves.
    pub likely_saving_seconds: Option<f64>,
    /// What was seen, in words.
    pub evidence: String,
    /// A command or a line to paste.
    pub remedy: Option<String>,
    /// How to use the remedy, and what it gives up.
    pub advice: String,
    /// For flushes, the costliest directories.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub directories: Vec<Directory>,
    /// For a sweep that follows the open-files limit, what it would cost in containers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub at_limits: Vec<AtLimit>,
    /// What `unladen run` can safely do about it, and the seconds that this saves.
    #[serde(skip)]
    pub(crate) cure: Option<(Cure, f64)>,
}

/// An option of `unladen run` that loses none of the job's results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cure {
    Defer,
    /// For the program of this name.
    ShortSweeps(String),
    LowerLimits,
}

impl Finding {
    /// One with no program and no figures.
    pub(crate) fn new(
        kind: &'static str,
        evidence: String,
        remedy: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            kind,
            evidence,
            remedy: Some(remedy.into()),
            advice: advice.into(),
            ..Self::default()
        }
    }

    /// With the figures of one occurrence, all of which the remedy saves.
    pub(crate) fn once(self, seconds: f64) -> Self {
        Self {
            count: Some(1),
            seconds: Some(seconds),
            likely_saving_seconds: Some(seconds),
            ..self
        }
    }
}

/// The flushes in a directory. It may stand for many cheap ones below it.
#[derive(Clone, Debug, Serialize)]
pub struct Directory {
    /// As it is seen from outside any chroot.
    pub path: String,
    /// The number of flushes, if they were counted and no other directory has any.
    pub count: Option<u64>,
    /// Their summed time.
    pub seconds: f64,
}

/// What the same sweeps would cost at another open-files limit.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct AtLimit {
    /// The limit.
    pub limit: u64,
    /// An estimate of their summed time.
    pub seconds: f64,
}
