//! A cost, the evidence for it, and what to do about it.

use serde::{Deserialize, Serialize};

/// One cost that one program pays.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// What is paid for.
    pub kind: Kind,
    /// The program's name, or its script's.
    pub program: Option<String>,
    /// How often it was paid.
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
}

impl Finding {
    /// One with no program and no figures.
    pub(crate) fn new(
        kind: Kind,
        evidence: String,
        remedy: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            kind,
            program: None,
            count: None,
            seconds: None,
            likely_saving_seconds: None,
            evidence,
            remedy: Some(remedy.into()),
            advice: advice.into(),
            directories: Vec::new(),
            at_limits: Vec::new(),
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

/// What a job can pay for besides its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A loop over every possible descriptor.
    Sweep,
    /// A wait for data to reach a disk.
    Flush,
    /// A program that mostly starts another.
    Wrapper,
    /// A listing of every network interface.
    InterfaceDump,
    /// A kernel counter that jobs share.
    SharedAccounting,
}

impl Kind {
    /// As it is spelt in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sweep => "sweep",
            Self::Flush => "flush",
            Self::Wrapper => "wrapper",
            Self::InterfaceDump => "interface-dump",
            Self::SharedAccounting => "shared-accounting",
        }
    }
}

/// The flushes in a directory. It may stand for many cheap ones below it.
#[derive(Clone, Debug, Serialize)]
pub struct Directory {
    /// As it is seen from outside any chroot.
    pub path: String,
    /// The number of flushes.
    pub count: u64,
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
