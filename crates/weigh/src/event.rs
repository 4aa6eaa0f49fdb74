//! What a source tells the analysis, in terms that belong to no source.
//!
//! Times are in seconds since the watch began.

use std::path::PathBuf;

use crate::program::Program;

pub(crate) type ProcessId = i32;

#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub time: f64,
    pub what: What,
}

#[derive(Clone, Debug)]
pub(crate) enum What {
    /// It runs the program of its `parent`, which is 0 if that is no part of the job.
    Started {
        process: ProcessId,
        parent: ProcessId,
    },
    Executed {
        process: ProcessId,
        program: Program,
    },
    Exited {
        process: ProcessId,
    },
    /// Only perf events give these.
    Did {
        process: ProcessId,
        action: Action,
    },
    /// A look at every thread, which stands for the time since the last.
    Sampled(Sample),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    /// With `interrupts`, it has a handler after which calls are not restarted.
    Signalled {
        signal: i32,
        interrupts: bool,
        times: u64,
    },
    Flushed {
        directory: Option<PathBuf>,
    },
    AskedOpenFilesLimit,
    OpenedRoutingSocket,
    /// One call in every [`CALL_PERIOD`] is reported, if it is about descriptors.
    Called {
        thread: ProcessId,
        call: &'static str,
        descriptor: Reach,
        table: DescriptorTable,
    },
}

/// A prime, so that a loop of several calls does not always show the same one.
pub(crate) const CALL_PERIOD: u64 = 127;

/// What one cheap system call takes, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CallCost {
    pub plain: f64,
    /// What being watched adds to it.
    pub added: f64,
}

/// The descriptors that a call is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reach {
    Number(u64),
    /// As for `poll`.
    Many(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct DescriptorTable {
    /// No descriptor from this number up has ever been open.
    pub size: u64,
    pub soft_limit: u64,
    pub hard_limit: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Sample {
    /// Those that run or wait for a disk. If there is none, those that wait for something that is
    /// not another part of the job.
    pub threads: Vec<Observation>,
    /// Summed over threads: the time on a CPU, and in a queue for one.
    pub ran: f64,
    pub queued: f64,
    /// How many threads of this host, other than the job's and ours, are ready to run.
    pub rivals: usize,
    /// The time for which a CPU quota held the job's group back, summed over CPUs.
    pub throttled: f64,
}

#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub process: ProcessId,
    pub thread: ProcessId,
    pub state: State,
    pub usage: Usage,
    /// There is time for only a few of these in each sample.
    pub files: Option<OpenFiles>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum State {
    /// On a CPU, or ready for one.
    Running,
    Flushing(Flush),
    /// Any other wait for a filesystem or a device.
    Disk,
    /// `since` is when the thread last ran.
    Waiting {
        wait: Wait,
        since: f64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Wait {
    Sleep,
    Network,
    /// For a process that is no part of the job, or for a terminal.
    Outside {
        daemon: Option<String>,
    },
    Lock,
    /// For the job itself, with a timeout; or a sleep in a thread that is not the first.
    Timer,
    /// For a client or a signal, as an idle server does.
    Idle,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Flush {
    pub manner: Manner,
    pub directory: Option<PathBuf>,
    /// The file's identity and size.
    pub file: Option<((u64, u64), u64)>,
    /// Whether `--flush defer` would skip it.
    pub is_deferrable: bool,
    /// A signal that it has a handler for is waiting for the flush to end.
    pub delays_signal: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Manner {
    /// `fsync`, `fdatasync` or `sync_file_range`.
    #[default]
    File,
    /// `sync` or `syncfs`.
    Filesystem,
    /// `msync`.
    Mapping,
    /// A write to a file that was opened with `O_DSYNC` or `O_SYNC`.
    Write,
}

/// A thread's counters, from its birth.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub cpu_seconds: f64,
    /// How often it was given a CPU.
    pub turns: u64,
    pub user_ticks: u64,
    pub system_ticks: u64,
    pub page_faults: u64,
    /// Its process has executed nothing since it was forked.
    pub is_fork: bool,
    /// Those that have a handler, with signal 1 as the lowest bit.
    pub caught_signals: u64,
}

/// What a process is doing with its descriptors.
#[derive(Clone, Debug, Default)]
pub(crate) struct OpenFiles {
    pub writing: Vec<String>,
    pub has_directory: bool,
    /// It is in the midst of reading a list, such as that of the interfaces, over netlink.
    pub is_dumping: bool,
    /// Reads and writes so far.
    pub transfers: u64,
    pub soft_limit: u64,
}
