//! What a source of evidence tells the analysis. Times are in seconds, on one clock.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use unladen_host::program::base_name;

pub(crate) type ProcessId = i32;

/// Something that one process did, which ended at `time`.
#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub time: f64,
    pub process: ProcessId,
    pub deed: Deed,
}

#[derive(Clone, Debug)]
pub(crate) enum Deed {
    WasForked {
        parent: ProcessId,
    },
    Executed(Program),
    Exited {
        by_signal: bool,
    },
    /// One of its threads has run, or been ready to, for this much longer.
    WasBusy {
        seconds: f64,
    },
    /// The tracer stopped it this many times for nothing that is reported otherwise.
    WasHeld {
        stops: u32,
    },
    WasSignalled {
        signal: i32,
    },
    AskedLimit,
    Probed(Probe),
    Flushed {
        began: f64,
        target: FlushTarget,
    },
    DumpedInterfaces {
        began: f64,
        stops: u32,
        /// One listing takes several dumps, of which this is the first.
        is_first: bool,
    },
    /// It is setuid, and did not become its owner.
    MissedPrivilege,
    /// It tried to trace a process that we trace already.
    FailedToTrace,
}

/// A program as it was started.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub words: Vec<Vec<u8>>,
    /// Which of the words is the script that it interprets.
    pub script: Option<usize>,
    /// Empty if it is not known.
    pub executable: Vec<u8>,
    /// What it was executed as, with no link followed.
    pub path: Vec<u8>,
    /// The command line goes on after `words`.
    pub is_cut_short: bool,
}

impl Program {
    /// The script's name, or the name that the program was called by.
    pub fn name(&self) -> String {
        self.name_at(self.script.unwrap_or(0))
    }

    pub fn name_at(&self, position: usize) -> String {
        let called = self.words.get(position).map(|word| base_name(word));
        match called.filter(|name| !name.is_empty()).unwrap_or(base_name(&self.executable)) {
            [] => "(unnamed)".into(),
            name => String::from_utf8_lossy(&name[..name.len().min(255)]).into_owned(),
        }
    }
}

/// A `close` or `fcntl` of a [sentinel](crate::sentinel) that is not open.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probe {
    pub thread: ProcessId,
    pub descriptor: u64,
    pub call: SweepCall,
    /// The soft and hard open-files limits.
    pub limits: (u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SweepCall {
    Close,
    Fcntl,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct FlushTarget {
    /// `None` for `sync`, and where the process cannot be inspected.
    pub directory: Option<PathBuf>,
    /// The file's identity and size, unless whole filesystems are flushed.
    pub file: Option<((u64, u64), u64)>,
    pub is_deferrable: bool,
}

/// The machine, and what tracing adds there to the times in events, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Calibration {
    /// From resuming a task to seeing it stop again, if it does nothing between.
    pub stop: f64,
    /// From one probe to the next, likewise.
    pub probe: f64,
    /// What the filter adds to each call of a sweep.
    pub filter: f64,
    /// The cheapest call of a sweep, unfiltered.
    pub call: f64,
    /// How many CPUs the job has.
    pub cpus: usize,
}
