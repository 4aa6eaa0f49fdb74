//! A disk store as a plain directory, for where no image can be attached.
//!
//! It is the one kind of store that can outlast its processes, so it is locked while in use, and
//! each new one clears away those that are not.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FlockOperation, flock, fstat};

use super::tree;
use crate::error::{Context, Error, Result};
use crate::plan::Scratch;

/// On disk by convention, which `/tmp` is not.
pub(super) const DEFAULT_PARENT: &str = "/var/tmp";
const PREFIX: &str = ".unladen-scratch";

pub(super) struct DirectoryStore {
    parent: OwnedFd,
    name: OsString,
    root: OwnedFd,
    remove_on_drop: bool,
}

impl DirectoryStore {
    pub fn create(scratch: &Scratch, all: &[Scratch]) -> Result<Self> {
        let default = Path::new(DEFAULT_PARENT).canonicalize().unwrap_or(DEFAULT_PARENT.into());
        let parent = scratch.dir.as_ref().unwrap_or(&default);
        let attempt = format_args!("cannot put a disk store in {}", parent.display());
        let way_out = "name a writable directory outside every scratch with dir=";
        if all.iter().any(|scratch| parent.starts_with(&scratch.path)) {
            return Err(Error::new(format_args!("{attempt}, which is scratch")).way_out(way_out));
        }
        Self::create_in(parent).advise(attempt, way_out)
    }

    fn create_in(parent: &Path) -> io::Result<Self> {
        let parent = tree::open_directory(CWD, parent)?;
        remove_abandoned(parent.as_fd());
        loop {
            let name = tree::unique_name(PREFIX);
            rustix::fs::mkdirat(&parent, &name, rustix::fs::Mode::RWXU)?;
            // Until it is locked, another unladen may take it for abandoned.
            let root = match tree::open_directory(&parent, &name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                root => root?,
            };
            flock(&root, FlockOperation::LockExclusive)?;
            if fstat(&root)?.st_nlink > 0 {
                return Ok(Self { parent, name, root, remove_on_drop: true });
            }
        }
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    pub fn parent(&self) -> BorrowedFd<'_> {
        self.parent.as_fd()
    }

    pub fn remove(&self) -> io::Result<()> {
        tree::remove(self.parent.as_fd(), &self.name)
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

fn remove_abandoned(parent: BorrowedFd<'_>) {
    let is_ours = |store: &OwnedFd| {
        fstat(store).is_ok_and(|status| status.st_uid == rustix::process::geteuid().as_raw())
    };
    for name in tree::entries(parent).unwrap_or_default() {
        if name.as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && let Ok(store) = tree::open_directory(parent, &name)
            && is_ours(&store)
            && flock(&store, FlockOperation::NonBlockingLockExclusive).is_ok()
        {
            let _ = tree::remove(parent, &name);
        }
    }
}
