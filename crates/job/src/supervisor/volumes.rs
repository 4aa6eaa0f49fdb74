//! Finding the filesystem that a job's file is on, across chroots and mount namespaces.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, Statx};
use rustix::process::Pid;

use crate::mounts::{Device, Medium, Mount, Mounts};
use crate::procfs::Procfs;

/// A job that makes mount namespaces without end must not grow the supervisor.
const MOST_REMEMBERED: usize = 4096;

/// A place on a filesystem, which is the same through every bind mount.
pub(super) type Location = (Device, PathBuf);

pub(super) struct Volumes {
    ours: Mounts,
    /// Polls as changed after any mount or unmount.
    changes: File,
    remembered: HashMap<(u64, Device), Option<(Device, Medium)>>,
}

impl Volumes {
    pub fn new(procfs: &Procfs) -> io::Result<Self> {
        let changes = procfs.file("self/mountinfo", OFlags::RDONLY)?;
        Ok(Self { changes, ours: Mounts::ours(procfs)?, remembered: HashMap::new() })
    }

    /// The filesystem of `file`, if it is mounted where the final flush can reach it.
    pub fn reachable(
        &mut self,
        procfs: &Procfs,
        thread: Pid,
        file: &Statx,
    ) -> io::Result<Option<(Device, Medium)>> {
        let mut events = [PollFd::new(&self.changes, PollFlags::PRI)];
        if poll(&mut events, Some(&Timespec::default()))? > 0
            || self.remembered.len() >= MOST_REMEMBERED
        {
            self.ours = Mounts::ours(procfs)?;
            self.remembered.clear();
        }
        let key = (file.stx_mnt_id, Device::of(file));
        if let Some(&known) = self.remembered.get(&key) {
            return Ok(known);
        }
        // On btrfs and overlayfs a file's own device is not its filesystem's.
        let device = self.mount_of(procfs, thread, file).map_or(key.1, |mount| mount.device);
        let found = self.ours.by_device(device).map(|mount| (device, mount.medium()));
        self.remembered.insert(key, found);
        Ok(found)
    }

    /// Locates `file`, whose path as seen from our root is `path`.
    pub fn locate(
        &self,
        procfs: &Procfs,
        thread: Pid,
        file: &Statx,
        path: &Path,
    ) -> Option<Location> {
        let mount = self.mount_of(procfs, thread, file)?;
        Some((mount.device, mount.locate(path)?))
    }

    pub fn locate_ours(&self, path: &Path) -> Option<Location> {
        let mount = self.ours.containing(path)?;
        Some((mount.device, mount.locate(path)?))
    }

    fn mount_of(&self, procfs: &Procfs, thread: Pid, file: &Statx) -> Option<Mount> {
        if let Some(mount) = self.ours.by_id(file.stx_mnt_id) {
            return Some(mount.clone());
        }
        // The thread has its own mount namespace, whose table is relative to its own root.
        let mut mount = Mounts::of(procfs, thread).ok()?.by_id(file.stx_mnt_id)?.clone();
        let root = procfs.link(&format!("{thread}/root")).ok()?;
        mount.point = root.join(mount.point.strip_prefix("/").ok()?);
        Some(mount)
    }
}
