//! Where the writes to a scratch directory go.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::fs::CWD;
use rustix::mount::mount;
use unladen_host::mounts::Mounts;
use unladen_host::{Context, Error, Result, size};
use unladen_sys::loop_device::LoopDevice;

use crate::directory_store::{DirectoryStore, Purpose};
use crate::image;
use crate::option::{self, Scratch};
use crate::region::Region;
use crate::remote::{self, Remote};
use crate::report::ScratchUse;
use crate::settings::{Role, Settings};
use crate::usage::Usage;
use crate::write_behind::WriteBehind;
use unladen_tree::{self as tree, Cursor};

/// With no `store=`, a `size=` of up to this share of memory may be a tmpfs, where nothing else can
/// hold a job to it. Even many such jobs at once then leave memory to spare.
const SMALL_SHARE_OF_MEMORY: u64 = 32;

/// The filesystems on a disk that are sure to hold an overlay's upper directory.
const UPPER_KINDS: [&str; 3] = ["btrfs", "ext4", "xfs"];

pub(crate) struct Store {
    backing: Backing,
    /// The root of a store that is a filesystem of its own, once that is mounted.
    mounted: Option<OwnedFd>,
    /// The files that a server's disk came with.
    pub prepared: Option<OwnedFd>,
    usage: Usage,
    /// Set if its files will become a layer where they are.
    write_behind: Option<WriteBehind>,
}

enum Backing {
    Memory { bytes: u64 },
    Image { device: LoopDevice, bytes: u64 },
    Directory(DirectoryStore, Purpose),
    Remote(Remote),
}

impl Store {
    /// Adds to `notices` where it cannot have the usual store.
    pub fn create(
        scratch: &Scratch,
        settings: &Settings,
        draft: Option<&OwnedFd>,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        // Nobody asked for these, so nobody is told how they are made.
        let mut unheard = Vec::new();
        let notices = if settings.is_temporary(scratch) { &mut unheard } else { notices };
        let mut write_behind = None;
        let backing = match &scratch.store {
            option::Store::Default
                if matches!(settings.role, Role::Copy) && scratch.dir.is_none() =>
            {
                Backing::Directory(
                    DirectoryStore::create(scratch, settings, Purpose::Copy)?,
                    Purpose::Copy,
                )
            }
            option::Store::Nbd(servers) => {
                Backing::Remote(Remote::create(scratch, servers, notices)?)
            }
            option::Store::Memory => {
                Backing::Memory { bytes: scratch.size.unwrap_or_else(half_of_memory) }
            }
            _ if let Some(directory) =
                draft.and_then(|draft| in_draft(draft, scratch, settings)) =>
            {
                if !settings.is_temporary(scratch) {
                    write_behind = Cursor::new(directory.root(), "/").ok().map(WriteBehind::new);
                }
                Backing::Directory(directory, Purpose::Scratch)
            }
            option::Store::Default | option::Store::Disk => on_disk(scratch, settings, notices)?,
        };
        Ok(Self { backing, mounted: None, prepared: None, usage: Usage::default(), write_behind })
    }

    /// Whether flushes should be free, and would not be on the store itself.
    pub fn needs_volatile_overlay(&self) -> bool {
        !matches!(self.backing, Backing::Memory { .. } | Backing::Directory(_, Purpose::Copy))
    }

    /// Mounts the store on its scratch directory, where the cover will hide it. Says if it did.
    pub fn attach(&mut self, region: &Region, name: &str) -> Result<bool> {
        let (source, kind, options) = match &self.backing {
            Backing::Directory(..) => return Ok(false),
            Backing::Memory { bytes } => {
                // The kernel rounds up to a page, and must not wrap round to 0, "no limit".
                (Path::new(name), "tmpfs", format!("size={}", bytes.min(&(1 << 62))))
            }
            Backing::Image { device, .. } => {
                // Without `discard` the image would keep the space of every file that the job deletes.
                (device.path(), "ext4", format!("{},discard", image::MOUNT_OPTIONS))
            }
            Backing::Remote(remote) => {
                (remote.disk.device().path.as_path(), remote.filesystem, remote.mount_options())
            }
        };
        let attach = || -> io::Result<OwnedFd> {
            mount(source, &region.point, kind, region.restrictions()?, &*CString::new(options)?)?;
            tree::open_directory(CWD, &region.point)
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
    pub fn keep_alive(&self) -> Option<BorrowedFd<'_>> {
        let Backing::Remote(remote) = &self.backing else { return None };
        Some(remote.disk.as_fd())
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        let Backing::Remote(remote) = &mut self.backing else { return Vec::new() };
        remote.disk.take_notices()
    }

    /// Fails if the disk under the store is lost.
    pub fn check(&mut self) -> Result<()> {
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
            Backing::Directory(directory, _) => Some(directory),
            _ => None,
        }
    }

    pub fn leave_in_place(&mut self) {
        if let Backing::Directory(directory, _) = &mut self.backing {
            directory.leave_in_place();
        }
    }

    pub fn sample(&mut self) -> Duration {
        self.write_behind.iter_mut().for_each(WriteBehind::go_on);
        if let Ok(mut space) = rustix::fs::fstatvfs(self.root()) {
            // Root may use the blocks that a shared disk reserves, all but ext4's own few.
            if self.directory().is_some() && rustix::process::geteuid().is_root() {
                space.f_bavail = space.f_bavail.max(space.f_bfree.saturating_sub(4096));
            }
            self.usage.note(&space);
        }
        self.usage.next_look()
    }

    /// The store's entry in the report, and what to tell the user about its size.
    pub fn summary(
        &mut self,
        scratch: &Scratch,
        status: ExitStatus,
    ) -> (ScratchUse, Option<String>) {
        self.sample();
        let size_bytes = match &self.backing {
            Backing::Memory { bytes } | Backing::Image { bytes, .. } => Some(*bytes),
            Backing::Remote(remote) => Some(remote.bytes),
            Backing::Directory(directory, _) => {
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
            store: match self.backing {
                Backing::Memory { .. } => option::Store::Memory,
                Backing::Image { .. } | Backing::Directory(..) => option::Store::Disk,
                Backing::Remote(_) => scratch.store.clone(),
            },
            server: match &self.backing {
                Backing::Remote(remote) => Some(remote.disk.device().server.clone()),
                _ => None,
            },
            size_bytes,
            used_bytes: self.usage.used,
            peak_bytes: self.usage.peak,
            full: self
                .usage
                .was_full(!status.success() || !matches!(self.backing, Backing::Memory { .. })),
        };
        let notice = crate::usage::notice(&used, scratch.size.is_some(), status);
        (used, notice)
    }
}

/// A set-up writes inside its own layer, unless it is told where or how much. Its files then need
/// no copying. A scratch that is held has to outlast that layer.
fn in_draft(draft: &OwnedFd, scratch: &Scratch, settings: &Settings) -> Option<DirectoryStore> {
    let takes_overlay = Mounts::ours_if_readable()
        .holding(draft)
        .is_some_and(|it| UPPER_KINDS.contains(&&*it.kind));
    let is_free = scratch.size.is_none() && scratch.dir.is_none() && !settings.keep_on_failure;
    (takes_overlay && is_free).then(|| DirectoryStore::create_at(draft).ok()).flatten()
}

/// An image where one can be attached, since that is thrown away in one step and makes even
/// `O_DSYNC` cheap. Otherwise a directory, which has no size of its own.
fn on_disk(scratch: &Scratch, settings: &Settings, notices: &mut Vec<String>) -> Result<Backing> {
    let path = scratch.path.display();
    let image = match settings.needs_user_namespace {
        true => Err(Error::new("a loop device takes root").way_out("run as root")),
        false => image::create(scratch),
    };
    let obstacle = match image {
        Ok((device, bytes)) => return Ok(Backing::Image { device, bytes }),
        Err(obstacle) => obstacle,
    };
    let is_small = |bytes: &u64| *bytes <= unladen_host::memory::limit() / SMALL_SHARE_OF_MEMORY;
    if scratch.size.is_some() && scratch.store == option::Store::Disk {
        return Err(obstacle).advise(
            format_args!("size= on the disk scratch at {path} needs an image"),
            "or leave out size=, or use store=memory",
        );
    } else if let Some(bytes) = scratch.size.filter(is_small).filter(|_| scratch.dir.is_none()) {
        notices.push(format!(
            "the scratch at {path} is in memory, since size= on a disk needs an image: {obstacle}"
        ));
        return Ok(Backing::Memory { bytes });
    }
    let directory = DirectoryStore::create(scratch, settings, Purpose::Scratch)?;
    let place = directory.place.display();
    if let Some(size) = scratch.size.map(size::show) {
        notices.push(format!(
            "the scratch at {path} is a directory in {place}, and is not held to size={size}, \
             which needs store=memory or an image: {obstacle}"
        ));
    } else if !settings.needs_user_namespace {
        notices.push(format!(
            "the scratch at {path} is a directory in {place}, which is slower to throw away than \
             an image: {obstacle}"
        ));
    }
    Ok(Backing::Directory(directory, Purpose::Scratch))
}

/// Half of RAM or of our cgroup's limit, so that a job meets ENOSPC before the OOM killer.
fn half_of_memory() -> u64 {
    unladen_host::memory::limit() / 2
}
