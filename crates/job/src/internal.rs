//! What `unladen-weigh` needs to launch a job as `run` does, and to foresee what a plan would do;
//! and what `unladen disk` shares: the way of writing sizes, and scratch on its disks.
//!
//! This is no interface for other programs, and changes without notice.

use std::ffi::OsString;
use std::io;

use rustix::fs::FileType;
use rustix::process::Pid;

pub use unladen_sys::reason;

pub use crate::access::Access;
pub use crate::accounting::enter as enter_own_accounting;
pub use crate::error::Context;
pub use crate::launch::channel::{Channel, fork_with_channel};
use crate::mounts::identify;
pub use crate::plan::size::{parse as parse_size, show as show_size};
pub use crate::procfs::Procfs;
pub use crate::program::{base_name, script_position};
pub use crate::scratch::remote::{RemoteDisk, provide_remote_disks};
use crate::setup::{AUTO, Outer};
use crate::supervisor::is_skipped;
use crate::supervisor::volumes::Volumes;
pub use crate::supervisor::{KNOWN_SWEEPERS, SMALLEST_TOLD};
use crate::{Error, Launch, Report};

/// The soft and hard limits of `--nofile auto`.
pub const AUTO_LIMITS: (u64, u64) = (AUTO.soft, AUTO.hard);

/// Whether an enclosing run already skips flushes or shortens sweeps.
pub fn has_outer_run() -> bool {
    let outer = Outer::probe();
    outer.drops_flushes || outer.supervisor.is_some()
}

/// [`Launch::supervise`], with a `step` that the job's process takes before it changes user.
pub fn supervise_with(
    launch: Launch,
    command: &[OsString],
    step: &dyn Fn() -> Result<(), Error>,
) -> Result<Report, Error> {
    launch.supervise_with(command, step)
}

/// The file that a flush is for.
pub struct FlushedFile {
    pub is_directory: bool,
    /// Device and inode.
    pub identity: (u64, u64),
    pub bytes: u64,
    pub is_deferrable: bool,
}

/// Says which flushes `--flush defer` would skip. To be made before the job starts.
pub struct DeferForecast(Volumes);

impl DeferForecast {
    pub fn new(procfs: &Procfs) -> io::Result<Self> {
        Volumes::new(procfs).map(Self)
    }

    pub fn file(&mut self, access: &Access, thread: Pid, number: u32) -> io::Result<FlushedFile> {
        let (procfs, link) = (access.procfs(), format!("{thread}/fd/{number}"));
        let file = access.to(thread, || identify(procfs, link.as_ref()))?;
        let kind = FileType::from_raw_mode(file.stx_mode.into());
        let volume = self.0.reachable(procfs, thread, &file)?;
        Ok(FlushedFile {
            is_directory: kind.is_dir(),
            identity: (rustix::fs::makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino),
            bytes: if kind.is_file() { file.stx_size } else { 0 },
            is_deferrable: is_skipped(kind, volume),
        })
    }

    pub fn defers_sync(&mut self, access: &Access, thread: Pid) -> io::Result<bool> {
        self.0.are_all_deferrable(access, thread)
    }
}
