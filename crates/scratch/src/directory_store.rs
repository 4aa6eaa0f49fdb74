//! A disk store as a plain directory, for where no image can be attached.
//!
//! It is the one kind of store that can outlast its processes, so it is locked while in use, and
//! each new one clears away those that are not.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, CWD, FlockOperation, Mode, StatVfsMountFlags, fchmod, flock, fstat, futimens, mkdirat,
    statvfs, unlinkat,
};
use rustix::io::Errno;
use unladen_host::mounts::{Medium, Mount, Mounts, SCRATCH_DIRECTORY};
use unladen_host::{Context, Error, Result};

use crate::option::Scratch;
use crate::settings::Settings;
use unladen_tree::INNER_PARENT;
use unladen_tree::{self as tree, copy};

/// On disk by convention, which `/tmp` is not.
pub(crate) const DEFAULT_PARENT: &str = "/var/tmp";
const COPY_DIRECTORY: &str = ".unladen-copy";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Scratch,
    /// A copy that must be exactly as fast as the real files, so on their filesystem.
    Copy,
}

pub(crate) struct DirectoryStore {
    /// For messages.
    pub place: PathBuf,
    /// The real scratch directory, if `parent` is its [`INNER_PARENT`].
    outer: Option<OwnedFd>,
    parent: OwnedFd,
    name: OsString,
    root: OwnedFd,
    remove_on_drop: bool,
}

impl DirectoryStore {
    pub fn create(scratch: &Scratch, settings: &Settings, purpose: Purpose) -> Result<Self> {
        let prefix = if purpose == Purpose::Copy { COPY_DIRECTORY } else { SCRATCH_DIRECTORY };
        let way_out = "name a writable directory outside every scratch with dir=";
        let attempt = |parent: &Path| format!("cannot put a disk store in {}", parent.display());
        // Under `/` there is no outside, and the overlay itself keeps the job out of the store.
        let named =
            || settings.scratch.iter().filter(|it| !it.is_root() && !settings.is_temporary(it));
        let is_scratch = |parent: &Path| named().any(|scratch| parent.starts_with(&scratch.path));
        if let Some(parent) = scratch.dir.as_ref().filter(|_| purpose == Purpose::Scratch) {
            if is_scratch(parent) {
                let attempt = attempt(parent);
                return Err(
                    Error::new(format_args!("{attempt}, which is scratch")).way_out(way_out)
                );
            }
            return Self::create_in(parent, prefix).advise(attempt(parent), way_out);
        }

        let default = Path::new(DEFAULT_PARENT).canonicalize().ok().filter(|d| !is_scratch(d));
        let in_default = || Self::create_in(default.as_ref()?, prefix).ok();
        if default.as_ref().is_some_and(|parent| serves_as_well(parent, &scratch.path, purpose))
            && let Some(store) = in_default()
        {
            return Ok(store);
        }
        Self::create_inside(&scratch.path, prefix)
            .or_else(|cause| in_default().ok_or(cause))
            .advise(format_args!("{} or {DEFAULT_PARENT}", attempt(&scratch.path)), way_out)
    }

    pub fn create_at(parent: &OwnedFd) -> io::Result<Self> {
        Self::create_in(&tree::handle(parent).join("."), SCRATCH_DIRECTORY)
    }

    fn create_in(place: &Path, prefix: &str) -> io::Result<Self> {
        let parent = tree::open_directory(CWD, place)?;
        let (name, root) = make_locked(&parent, prefix)?;
        Ok(Self { place: place.into(), outer: None, parent, name, root, remove_on_drop: true })
    }

    fn create_inside(directory: &Path, prefix: &str) -> io::Result<Self> {
        let outer = tree::open_directory(CWD, directory)?;
        loop {
            let is_new = match keeping_times(&outer, || mkdirat(&outer, INNER_PARENT, Mode::RWXU)) {
                Err(Errno::EXIST) => false,
                made => made.map(|()| true)?,
            };
            let made = tree::open_directory(&outer, INNER_PARENT).and_then(|parent| {
                if is_new {
                    // Whoever may write to the directory may have a store in it.
                    fchmod(&parent, Mode::from_raw_mode(fstat(&outer)?.st_mode) | Mode::SVTX)?;
                }
                Ok((make_locked(&parent, prefix)?, parent))
            });
            let ((name, root), parent) = match made {
                // Another run has just removed it, with its last store.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                made => made?,
            };
            let place = directory.join(INNER_PARENT);
            return Ok(Self {
                place,
                outer: Some(outer),
                parent,
                name,
                root,
                remove_on_drop: true,
            });
        }
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// What [`remove`](Self::remove) needs.
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.outer.iter().chain([&self.parent]).map(AsRawFd::as_raw_fd)
    }

    pub fn remove(&self) -> io::Result<()> {
        tree::remove(self.parent.as_fd(), &self.name)?;
        if let Some(outer) = &self.outer {
            // This fails while another run has a store there.
            let _ = keeping_times(outer, || unlinkat(outer, INNER_PARENT, AtFlags::REMOVEDIR));
        }
        Ok(())
    }

    pub fn leave_in_place(&mut self) {
        self.remove_on_drop = false;
    }
}

impl Drop for DirectoryStore {
    fn drop(&mut self) {
        if self.remove_on_drop {
            // Whatever is left goes at the next run.
            let _ = self.remove();
        }
    }
}

/// Whether a job would do no worse with its store in `parent` than on the filesystem of `directory`.
fn serves_as_well(parent: &Path, directory: &Path, purpose: Purpose) -> bool {
    let mounts = Mounts::ours_if_readable();
    let (Some(other), Some(own)) = (mounts.containing(parent), mounts.containing(directory)) else {
        return true;
    };
    let (Ok(others), Ok(owns)) = (statvfs(parent), statvfs(directory)) else { return false };
    let takes_overlay = |mount: &Mount| mount.medium() == Medium::Disk && mount.kind != "overlay";
    let has_room = others.f_bavail * others.f_frsize >= owns.f_bavail * owns.f_frsize;
    other.id == own.id
        || (purpose == Purpose::Scratch
            && takes_overlay(other)
            && !others.f_flag.contains(StatVfsMountFlags::NOEXEC)
            && (has_room || !(takes_overlay(own) || own.kind == "tmpfs")))
}

/// make goes by a directory's time, which our own comings and goings should not move.
fn keeping_times(
    directory: &OwnedFd,
    change: impl FnOnce() -> rustix::io::Result<()>,
) -> rustix::io::Result<()> {
    let before = fstat(directory)?;
    change()?;
    // Only the owner may.
    let _ = futimens(directory, &copy::times(&before));
    Ok(())
}

fn make_locked(parent: &OwnedFd, prefix: &str) -> io::Result<(OsString, OwnedFd)> {
    remove_abandoned(parent.as_fd());
    loop {
        let name = tree::unique_name(prefix);
        mkdirat(parent, &name, Mode::RWXU)?;
        // Until it is locked, another unladen may take it for abandoned.
        let root = match tree::open_directory(parent, &name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            root => root?,
        };
        flock(&root, FlockOperation::LockExclusive)?;
        if fstat(&root)?.st_nlink > 0 {
            return Ok((name, root));
        }
    }
}

fn remove_abandoned(parent: BorrowedFd<'_>) {
    let is_store = |name: &OsStr| {
        let name = name.as_encoded_bytes();
        [SCRATCH_DIRECTORY, COPY_DIRECTORY].iter().any(|prefix| name.starts_with(prefix.as_bytes()))
    };
    let is_ours = |store: &OwnedFd| {
        fstat(store).is_ok_and(|status| status.st_uid == rustix::process::geteuid().as_raw())
    };
    for name in tree::entries(parent).unwrap_or_default() {
        if is_store(&name)
            && let Ok(store) = tree::open_directory(parent, &name)
            && is_ours(&store)
            && flock(&store, FlockOperation::NonBlockingLockExclusive).is_ok()
        {
            let _ = tree::remove(parent, &name);
        }
    }
}
