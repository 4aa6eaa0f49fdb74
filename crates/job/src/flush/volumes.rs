//! Finding the filesystem that a job's file is on, across chroots and mount namespaces.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, Statx};
use rustix::process::Pid;
use unladen_host::access::Access;
use unladen_host::mounts::{Device, Medium, Mount, Mounts};
use unladen_host::procfs::Procfs;

use super::beneath::{self, Beneath};
use super::policy::{self, Scope, Verdict, Volume};

/// A job that makes mount namespaces without end must not grow the supervisor.
const MOST_REMEMBERED: usize = 4096;

/// A place on a filesystem, which is the same through every bind mount.
pub(super) type Location = (Device, PathBuf);

pub(super) struct Volumes {
    ours: Mounts,
    /// The filesystems that have been mounted here since before the job.
    original: HashSet<Device>,
    namespace: PathBuf,
    /// Polls as changed after any mount or unmount.
    changes: File,
    remembered: HashMap<(u64, Device), Option<Volume>>,
    /// Whether no filesystem in `ours` needs a real `sync`, once that is known.
    defers_sync: Option<bool>,
}

impl Volumes {
    pub fn new(procfs: &Procfs) -> io::Result<Self> {
        let changes = procfs.file("self/mountinfo", OFlags::RDONLY)?;
        let ours = Mounts::ours(procfs)?;
        let original = ours.iter().map(|mount| mount.device).collect();
        let namespace = procfs.link("self/ns/mnt")?;
        Ok(Self {
            changes,
            ours,
            original,
            namespace,
            remembered: HashMap::new(),
            defers_sync: None,
        })
    }

    fn refresh(&mut self, procfs: &Procfs) -> io::Result<()> {
        let mut events = [PollFd::new(&self.changes, PollFlags::PRI)];
        if poll(&mut events, Some(&Timespec::default()))? > 0
            || self.remembered.len() >= MOST_REMEMBERED
        {
            self.ours = Mounts::ours(procfs)?;
            self.original.retain(|&device| self.ours.by_device(device).is_some());
            self.remembered.clear();
            self.defers_sync = None;
        }
        Ok(())
    }

    fn describe(&self, mount: &Mount) -> Volume {
        let medium = mount.medium();
        let beneath = match medium {
            // A job that mounts a disk will unmount it or read its image.
            Medium::Disk | Medium::Layered if !self.original.contains(&mount.device) => {
                Beneath::Image
            }
            Medium::Disk => Beneath::of(mount, &self.ours),
            _ => Beneath::Hidden,
        };
        Volume { medium, beneath }
    }

    /// Whether a flush could be skipped on every filesystem in the mount namespace of `thread`.
    pub fn are_all_deferrable(&mut self, access: &Access, thread: Pid) -> io::Result<bool> {
        let procfs = access.procfs();
        let namespace = access.to(thread, || procfs.link(&format!("{thread}/ns/mnt")))?;
        self.refresh(procfs)?;
        let needs_flushes = |mount: &Mount| {
            !mount.read_only
                && policy::for_volume(self.describe(mount), Scope::Filesystem) == Verdict::Keep
        };
        let defers_sync = self.defers_sync.unwrap_or_else(|| !self.ours.iter().any(needs_flushes));
        self.defers_sync = Some(defers_sync);
        Ok(namespace == self.namespace && defers_sync && !beneath::has_writable_image())
    }

    /// The filesystem of `file`, if it is mounted in our namespace too.
    pub fn of(&mut self, procfs: &Procfs, thread: Pid, file: &Statx) -> io::Result<Option<Volume>> {
        self.refresh(procfs)?;
        let key = (file.stx_mnt_id, Device::of(file));
        if let Some(&known) = self.remembered.get(&key) {
            return Ok(known);
        }
        // On btrfs and overlayfs a file's own device is not its filesystem's.
        let found = match self.mount_of(procfs, thread, file) {
            Some(mount) if mount.is_scratch => Some(self.describe(&mount)),
            mount => {
                let device = mount.map_or(key.1, |mount| mount.device);
                self.ours.by_device(device).map(|mount| self.describe(mount))
            }
        };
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
