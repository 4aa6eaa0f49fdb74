//! Where the writes to a scratch directory go.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::fs::CWD;
use rustix::mount::mount;
use unladen_sys::loop_device::LoopDevice;

use super::directory_store::DirectoryStore;
use super::region::Region;
use super::remote::{self, Remote};
use super::usage::Usage;
use super::{image, tree};
use crate::error::{Context, Error, Result};
use crate::mounts::SCRATCH_SOURCE;
use crate::plan::{self, Scratch};
use crate::report::{Exit, ScratchUse};
use crate::setup::Setup;

pub(super) struct Store {
    backing: Backing,
    /// The root of a store that is a filesystem of its own, once that is mounted.
    mounted: Option<OwnedFd>,
    /// The files that a server's disk came with.
    pub prepared: Option<OwnedFd>,
    usage: Usage,
}

enum Backing {
    Memory { bytes: u64 },
    Image { device: LoopDevice, bytes: u64 },
    Directory(DirectoryStore),
    Remote(Remote),
}

impl Store {
    pub fn create(scratch: &Scratch, setup: &Setup) -> Result<Self> {
        let backing = match &scratch.store {
            plan::Store::Nbd(servers) => Backing::Remote(Remote::create(scratch, servers)?),
            plan::Store::Memory => {
                Backing::Memory { bytes: scratch.size.unwrap_or_else(half_of_memory) }
            }
            plan::Store::Disk => {
                let image = match setup.needs_user_namespace {
                    true => Err(Error::new("a loop device takes root").way_out("run as root")),
                    false => image::create(scratch),
                };
                match image {
                    Ok((device, bytes)) => Backing::Image { device, bytes },
                    Err(error) if scratch.size.is_some() => {
                        let path = scratch.path.display();
                        return Err(error).advise(
                            format_args!("size= on the disk scratch at {path} needs an image"),
                            "or leave out size=, or use store=memory",
                        );
                    }
                    Err(_) => Backing::Directory(DirectoryStore::create(scratch, &setup.scratch)?),
                }
            }
        };
        Ok(Self { backing, mounted: None, prepared: None, usage: Usage::default() })
    }

    /// Mounts the store on its scratch directory, where the layer will hide it. Says if it did.
    pub fn attach(&mut self, region: &Region) -> Result<bool> {
        let (source, kind, options) = match &self.backing {
            Backing::Directory(_) => return Ok(false),
            Backing::Memory { bytes } => {
                // The kernel rounds up to a page, and must not wrap round to 0, "no limit".
                (Path::new(SCRATCH_SOURCE), "tmpfs", format!("size={}", bytes.min(&(1 << 62))))
            }
            Backing::Image { device, .. } => (device.path(), "ext4", image::MOUNT_OPTIONS.into()),
            Backing::Remote(remote) => {
                (remote.disk.device(), remote.filesystem, remote.mount_options())
            }
        };
        let attach = || -> io::Result<OwnedFd> {
            mount(source, &region.path, kind, region.restrictions()?, &*CString::new(options)?)?;
            tree::open_directory(CWD, &region.path)
        };
        let way_out = match self.backing {
            Backing::Remote(_) => "dmesg has the kernel's reason",
            _ => "let this process mount (docker run --security-opt apparmor=unconfined)",
        };
        let attempt = format!("cannot mount {kind} on {}", region.path.display());
        let root = self.mounted.insert(attach().advise(&attempt, way_out)?);
        if let Backing::Remote(_) = self.backing {
            self.prepared = remote::set_prepared_files_aside(root).context(attempt)?;
        }
        Ok(true)
    }

    /// What keeps a server's disk for as long as it is open.
    pub fn lifeline(&self) -> Option<BorrowedFd<'_>> {
        let Backing::Remote(remote) = &self.backing else { return None };
        Some(remote.disk.as_fd())
    }

    /// Fails if the disk under the store is lost.
    pub fn check(&mut self) -> Result<(), String> {
        let Backing::Remote(remote) = &mut self.backing else { return Ok(()) };
        remote.disk.check()
    }

    /// Sees to it that the unmount sends a server nothing, and cannot wait for one.
    pub fn abandon(&mut self) {
        if let Backing::Remote(remote) = &mut self.backing {
            let _ = self.mounted.take().map(|root| unladen_sys::flush::abandon(root.as_fd()));
            self.prepared = None;
            remote.disk.release();
        }
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        let directory = self.directory().map(DirectoryStore::root);
        directory.or(self.mounted.as_ref().map(AsFd::as_fd)).expect("a store is attached first")
    }

    pub fn directory(&self) -> Option<&DirectoryStore> {
        match &self.backing {
            Backing::Directory(directory) => Some(directory),
            _ => None,
        }
    }

    pub fn leave_in_place(&mut self) {
        if let Backing::Directory(directory) = &mut self.backing {
            directory.leave_in_place();
        }
    }

    pub fn sample(&mut self) -> Duration {
        if let Ok(space) = rustix::fs::fstatvfs(self.root()) {
            self.usage.note(&space);
        }
        self.usage.next_look()
    }

    /// The store's entry in the report, and what to tell the user about its size.
    pub fn summary(&mut self, scratch: &Scratch, exit: Exit) -> (ScratchUse, Option<String>) {
        self.sample();
        let size_bytes = match &self.backing {
            Backing::Memory { bytes } | Backing::Image { bytes, .. } => Some(*bytes),
            Backing::Remote(remote) => Some(remote.bytes),
            Backing::Directory(directory) => {
                // The filesystem's own figures include everyone else's files.
                let mut blocks = 0;
                tree::visit(directory.root(), ".".as_ref(), &mut |file| blocks += file.st_blocks);
                self.usage.used = blocks as u64 * 512;
                self.usage.peak = self.usage.used;
                None
            }
        };
        let used = ScratchUse {
            path: scratch.path.to_string_lossy().into_owned(),
            store: scratch.store.clone(),
            server: match &self.backing {
                Backing::Remote(remote) => Some(remote.disk.server().into()),
                _ => None,
            },
            size_bytes,
            used_bytes: self.usage.used,
            peak_bytes: self.usage.peak,
            full: self.usage.was_full(exit),
        };
        let notice = super::usage::notice(&used, scratch.size.is_some(), exit);
        (used, notice)
    }
}

/// Half of RAM or of our cgroup's limit, so that a job meets ENOSPC before the OOM killer.
fn half_of_memory() -> u64 {
    unladen_sys::memory::limit() / 2
}
