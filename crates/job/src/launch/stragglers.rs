//! Letting the processes that a job leaves on its scratch finish what they write to a kept path.
//!
//! A shell does not wait for the `gzip` in `make > >(gzip >log.gz)`. Killed along with the job's
//! daemons, it would leave half a file.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, Dir, Mode, OFlags, statat};
use unladen_host::procfs::{Procfs, Status};

use super::descendants;

/// Processes that have written nothing to a kept path for this long are taken for daemons.
const QUIET_FOR: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writers {
    Finished,
    Unfinished,
}

/// `pause` waits for at most the time given, and says whether any process is left to wait for.
pub(super) fn await_writers(keep: &[PathBuf], mut pause: impl FnMut(Duration) -> bool) -> Writers {
    let Ok(procfs) = Procfs::open() else { return Writers::Finished };
    let began = Instant::now();
    let mut last_active = began;
    let mut sizes = Vec::new();
    while last_active.elapsed() < QUIET_FOR && pause(LOOK_EVERY) {
        if began.elapsed() > LONGEST_WAIT {
            return Writers::Unfinished;
        }
        let before = std::mem::take(&mut sizes);
        let mut is_computing = false;
        for process in descendants::survivors() {
            let own = sizes_of_kept_files(&procfs, process.pid, keep);
            let is_running = |status: Status| status.text("State").starts_with(['R', 'D']);
            is_computing |= !own.is_empty() && procfs.status(process.pid).is_ok_and(is_running);
            sizes.extend(own);
        }
        if is_computing || sizes != before {
            last_active = Instant::now();
        }
    }
    Writers::Finished
}

/// Of those that `process` has open for writing.
fn sizes_of_kept_files(procfs: &Procfs, process: u64, keep: &[PathBuf]) -> Vec<i64> {
    let directory = procfs.file(&format!("{process}/fd"), OFlags::RDONLY).ok();
    let entries = directory.and_then(|directory| Dir::new(directory).ok());
    let size = |entry: rustix::fs::DirEntry| {
        let link = format!("{process}/fd/{}", entry.file_name().to_str().ok()?);
        let path = procfs.link(&link).ok()?;
        // The link's mode shows the access that the file was opened for.
        let access = statat(procfs, &link, AtFlags::SYMLINK_NOFOLLOW).ok()?.st_mode;
        let is_written = Mode::from_raw_mode(access).contains(Mode::WUSR);
        keep.iter().find(|kept| is_written && path.starts_with(kept))?;
        Some(statat(procfs, &link, AtFlags::empty()).ok()?.st_size)
    };
    entries.into_iter().flatten().flatten().filter_map(size).collect()
}
