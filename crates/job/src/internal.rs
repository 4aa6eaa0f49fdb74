//! What `unladen-weigh` needs to launch a job as `run` does, and to foresee what a plan would do;
//! and what `unladen disk` shares: the way of writing sizes, and scratch on its disks.
//!
//! This is no interface for other programs, and changes without notice.

use std::ffi::OsString;

pub use unladen_sys::reason;

pub use crate::access::Access;
pub use crate::accounting::enter as enter_own_accounting;
pub use crate::channel::{Channel, fork_with_channel, wait_for_input};
pub use crate::error::Context;
pub use crate::flush::{DeferForecast, FlushedFile};
pub use crate::isolation::{PrivateCopies, run_in_own_group, shell_command};
pub use crate::plan::size::{parse as parse_size, show as show_size};
pub use crate::procfs::Procfs;
pub use crate::program::{base_name, script_position};
pub use crate::scratch::remote::{RemoteDisk, provide_remote_disks};
use crate::setup::{AUTO, Outer};
pub use crate::supervisor::{KNOWN_SWEEPERS, SMALLEST_TOLD};
pub use crate::work::Work;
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
