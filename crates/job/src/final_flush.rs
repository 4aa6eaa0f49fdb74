//! The one real flush that makes up for those that were skipped.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use unladen_sys::flush;

use crate::error::Context;
use crate::mounts::{Device, Medium, Mount, Mounts};
use crate::report::Report;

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
        Self { held: [".", "/"].into_iter().filter_map(hold).collect() }
    }

    /// Flushes what is owed, and every local disk that the job could have written to.
    pub fn settle(self, debt: &Debt, report: &mut Report) {
        let mounts = Mounts::ours_if_readable();
        let mut flush_through = |name: &Path, file: &OwnedFd| {
            let flushed = flush::filesystem(file.as_fd()).advise(
                format_args!("the final flush of the filesystem at {} failed", name.display()),
                "do not trust what the job wrote there, and see the kernel's log",
            );
            report.errors.extend(flushed.err());
        };
        // Other containers' overlays can be many, and their data is on the disks anyway.
        let is_local = |mount: &Mount| mount.medium() == Medium::Disk && mount.kind != "overlay";
        let writable = mounts.iter().filter(|m| !m.read_only && (debt.everywhere || is_local(m)));
        let mut devices: BTreeSet<_> = writable.map(|mount| mount.device).collect();
        devices.extend(&debt.devices);
        let mut held = BTreeMap::new();
        for (name, directory, device) in &self.held {
            match device {
                Some(device) => drop(held.entry(*device).or_insert((name, directory))),
                None => flush_through(name, directory),
            }
        }
        devices.extend(held.keys());

        let (mut needs_sync, mut unchecked) = (debt.everywhere, false);
        for device in devices {
            let medium = mounts.by_device(device).map(Mount::medium);
            if matches!(medium, Some(Medium::Disposable | Medium::Virtual)) {
                continue;
            }
            needs_sync |= medium == Some(Medium::Layered);
            if let Some((name, directory)) = held.get(&device) {
                flush_through(name, directory);
            } else if let Some((name, file)) = reach(&mounts, device) {
                flush_through(name, &file);
            } else if debt.devices.contains(&device) {
                (needs_sync, unchecked) = (true, true);
            }
        }
        if needs_sync {
            flush::everything();
        }
        if unchecked {
            report.notices.push(
                "a filesystem with skipped flushes was unmounted or is out of reach, so a write \
                 error there would go unreported; --keep-flush keeps its flushes real"
                    .into(),
            );
        }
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
