//! How much a job did, by the kernel's counters, so that `compare` can tell two runs apart.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use unladen_host::procfs::Procfs;

/// The counters cover each process of the job that was waited for. One that cannot be read is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    /// From the start of the job's main process to its end.
    pub seconds: f64,
    pub user_seconds: f64,
    /// Minor ones, which grow with every program that is started.
    pub page_faults: u64,
    /// To files, pipes and terminals.
    pub bytes_written: u64,
    /// What was not in the page cache.
    pub bytes_from_disk: u64,
}

impl Work {
    /// That of this process's children, who took `elapsed`.
    pub(crate) fn of_children(elapsed: Duration) -> Self {
        let (user_time, page_faults) = unladen_sys::process::usage_of_children();
        let io = Procfs::open().and_then(|procfs| procfs.table("self/io"));
        let count = |key| io.as_ref().ok().and_then(|io| io.numbers(key).next()).unwrap_or(0);
        Self {
            seconds: elapsed.as_secs_f64(),
            user_seconds: user_time.as_secs_f64(),
            page_faults,
            bytes_written: count("wchar"),
            bytes_from_disk: count("read_bytes"),
        }
    }
}
