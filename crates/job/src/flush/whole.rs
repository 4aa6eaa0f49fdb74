//! The final flush after flushes were dropped unseen: of every filesystem, whoever wrote to it.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use unladen_host::Error;
use unladen_host::mounts::{Device, Medium, Mounts};
use unladen_sys::flush;

use super::failure::failure;

/// The filesystems of `/` and the working directory, held open from before the job.
///
/// `syncfs` reports every write error since its descriptor was opened. Through a newer descriptor
/// it reports only one that nobody else has collected. Holding more filesystems open would keep
/// the job from unmounting them.
pub(crate) struct WholeFlush {
    held: Vec<Filesystem>,
}

struct Filesystem {
    point: PathBuf,
    directory: OwnedFd,
}

impl WholeFlush {
    pub fn before_job() -> Self {
        let mounts = Mounts::ours_if_readable();
        let hold = |path: &str| {
            let directory = open(path.as_ref())?;
            let point = mounts.holding(&directory).map_or(path.into(), |mount| mount.point.clone());
            Some(Filesystem { point, directory })
        };
        Self { held: [".", "/"].into_iter().filter_map(hold).collect() }
    }

    /// Returns the errors. `sync` has none, so each filesystem is first flushed by itself.
    pub fn make(self) -> Vec<Error> {
        let mounts = Mounts::ours_if_readable();
        let writable: BTreeSet<_> =
            mounts.iter().filter(|mount| !mount.read_only).map(|mount| mount.device).collect();
        let stores_data = |device: Device| {
            let medium = mounts.by_device(device).map(|mount| mount.medium());
            !matches!(medium, Some(Medium::Disposable | Medium::Virtual))
        };
        let others = writable.into_iter().filter(|&device| stores_data(device));
        let mut flushed = BTreeSet::new();
        let mut errors = Vec::new();
        for filesystem in self.held.into_iter().chain(others.filter_map(|d| reach(&mounts, d))) {
            let device = mounts.holding(&filesystem.directory).map(|mount| mount.device);
            if device.is_none_or(|device| stores_data(device) && flushed.insert(device))
                && let Err(cause) = flush::filesystem(filesystem.directory.as_fd())
            {
                let what = format_args!("the filesystem at {}", filesystem.point.display());
                errors.push(failure(what, &cause));
            }
        }
        flush::everything();
        errors
    }
}

fn reach(mounts: &Mounts, device: Device) -> Option<Filesystem> {
    mounts.iter().filter(|mount| mount.device == device).find_map(|mount| {
        let directory = open(&mount.point)?;
        let is_visible = mounts.holding(&directory)?.device == device;
        is_visible.then(|| Filesystem { point: mount.point.clone(), directory })
    })
}

/// Opens a directory. A mounted file could be a device or a FIFO, which opening would disturb.
fn open(path: &Path) -> Option<OwnedFd> {
    rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()
}
