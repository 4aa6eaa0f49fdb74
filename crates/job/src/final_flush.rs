//! The one real flush that makes up for those that were skipped.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use unladen_sys::flush;

use crate::error::{Context, Error};
use crate::mounts::{Device, Medium, Mount, Mounts};

/// The filesystems on which flushes were skipped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Debt {
    pub devices: BTreeSet<Device>,
    /// The job called `sync`, or its flushes went unseen.
    pub everywhere: bool,
}

/// The filesystems of `/` and the working directory, held open from before the job.
///
/// `syncfs` reports every write error since its descriptor was opened. Through a newer descriptor
/// it reports only one that nobody else has collected. Holding more filesystems open would keep
/// the job from unmounting them.
pub(crate) struct FinalFlush {
    held: Vec<(PathBuf, OwnedFd, Option<Device>)>,
    working: Option<Device>,
}

impl FinalFlush {
    pub fn before_job() -> Self {
        let mounts = Mounts::ours_if_readable();
        let hold = |path: &str| {
            let directory = open(path.as_ref())?;
            let mount = mounts.holding(&directory);
            let name = mount.map_or(path.into(), |mount| mount.point.clone());
            Some((name, directory, mount.map(|mount| mount.device)))
        };
        let working = hold(".");
        let device = working.as_ref().and_then(|(_, _, device)| *device);
        Self { working: device, held: working.into_iter().chain(hold("/")).collect() }
    }

    /// Flushes what is owed and the working directory's filesystem, and returns the failures.
    pub fn settle(self, mut debt: Debt) -> Vec<Error> {
        let mounts = Mounts::ours_if_readable();
        debt.devices.extend(self.working);
        if debt.everywhere {
            let writable = mounts.iter().filter(|mount| !mount.read_only);
            debt.devices.extend(writable.map(|mount| mount.device));
        }
        let mut failures = Vec::new();
        let mut flush_through = |name: &Path, file: &OwnedFd| {
            let flushed = flush::filesystem(file.as_fd()).advise(
                format_args!("the final flush of the filesystem at {} failed", name.display()),
                "do not trust what the job wrote there, and see the kernel's log",
            );
            failures.extend(flushed.err());
        };
        let mut held = BTreeMap::new();
        for (name, directory, device) in &self.held {
            match device {
                Some(device) => drop(held.entry(*device).or_insert((name, directory))),
                None => flush_through(name, directory),
            }
        }
        let mut needs_sync = debt.everywhere;
        for device in debt.devices {
            let medium = mounts.by_device(device).map(Mount::medium);
            if matches!(medium, Some(Medium::Disposable | Medium::Virtual)) {
                continue;
            }
            needs_sync |= medium == Some(Medium::Layered);
            if let Some((name, directory)) = held.get(&device) {
                flush_through(name, directory);
            } else if let Some((name, file)) = reach(&mounts, device) {
                flush_through(name, &file);
            } else {
                // Unmounted by now, covered, or closed to this user.
                needs_sync = true;
            }
        }
        if needs_sync {
            flush::everything();
        }
        failures
    }
}

fn reach(mounts: &Mounts, device: Device) -> Option<(&Path, OwnedFd)> {
    mounts.iter().filter(|mount| mount.device == device).find_map(|mount| {
        let file = open(&mount.point)?;
        (mounts.holding(&file)?.device == device).then_some((mount.point.as_path(), file))
    })
}

/// Opens a directory. A mounted file could be a device or a FIFO, which opening would disturb.
fn open(path: &Path) -> Option<OwnedFd> {
    rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()
}
