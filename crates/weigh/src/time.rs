//! A job's wall-clock time, divided.

use serde::{Deserialize, Serialize, Serializer};

/// What an instant of a job went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TimeKind {
    /// Running on a CPU, or waiting for one that the job itself has.
    Compute,
    /// Making sure that data has reached a disk.
    Flush,
    /// Any other wait for a disk or a filesystem.
    Disk,
    /// Waiting for time to pass, while nothing else went on.
    Sleep,
    /// Waiting for a connection that leads out of the job.
    Network,
    /// Waiting for another process of this host, a terminal, a lock or a signal.
    Outside,
    /// Ready to run, but out of CPU quota.
    Throttled,
    /// Ready to run, while something other than the job had the CPUs.
    Queued,
    /// We could not see. In a saved report, also any kind that a later release adds.
    #[serde(other)]
    Unexplained,
}

impl TimeKind {
    /// In the order of their declaration.
    pub const ALL: [Self; 9] = [
        Self::Compute,
        Self::Flush,
        Self::Disk,
        Self::Sleep,
        Self::Network,
        Self::Outside,
        Self::Throttled,
        Self::Queued,
        Self::Unexplained,
    ];

    /// As it is spelt in JSON.
    pub fn name(self) -> &'static str {
        const NAMES: [&str; 9] = [
            "compute",
            "flush",
            "disk",
            "sleep",
            "network",
            "outside",
            "throttled",
            "queued",
            "unexplained",
        ];
        NAMES[self as usize]
    }
}

/// Seconds for each of [`TimeKind::ALL`].
pub type ByKind = [f64; TimeKind::ALL.len()];

/// The time that went to one kind in one program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeShare {
    /// What it went to.
    pub kind: TimeKind,
    /// For a wait on a daemon, the daemon. `None` if nothing was seen.
    pub program: Option<String>,
    /// Wall-clock time.
    pub seconds: f64,
    /// For a wait on a daemon, the program that waited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiter: Option<String>,
}

/// The sum of each kind.
pub fn by_kind(shares: &[TimeShare]) -> ByKind {
    let mut totals = ByKind::default();
    shares.iter().for_each(|share| totals[share.kind as usize] += share.seconds);
    totals
}

/// The kind that has the most time.
pub fn main_kind(totals: &ByKind) -> TimeKind {
    let longest = TimeKind::ALL
        .into_iter()
        .rev()
        .max_by(|&a, &b| totals[a as usize].total_cmp(&totals[b as usize]));
    longest.unwrap_or(TimeKind::Unexplained)
}

/// A stretch of the job in which one of its steps took most of the time.
#[derive(Clone, Debug, Serialize)]
pub struct Phase {
    /// The step's program and subcommand.
    pub name: String,
    /// Since the start of the job.
    pub start: f64,
    /// Its length.
    pub seconds: f64,
    /// What most of it went to.
    pub kind: TimeKind,
}

/// How much of the machine the job used.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cores {
    /// The CPUs that it may run on, or its CPU quota if that is less.
    #[serde(serialize_with = "whole_if_possible")]
    pub available: f64,
    /// Its CPU time over its wall-clock time.
    pub used: f64,
}

fn whole_if_possible<S: Serializer>(number: &f64, out: S) -> Result<S::Ok, S::Error> {
    if number.fract() == 0.0 {
        out.serialize_u64(*number as u64)
    } else {
        out.serialize_f64(*number)
    }
}
