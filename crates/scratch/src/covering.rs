//! Mounting a cover, in the quickest way that the kernel allows and that the job cannot tell.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;

use rustix::io::Errno;
use rustix::mount::{OpenTreeFlags, mount_bind, open_tree};
use unladen_host::{Context, Error, Result};
use unladen_sys::reason;
use unladen_tree::copy::{self, Copier};
use unladen_tree::{self as tree, Cursor, Entry, INNER_PARENT, handle};

use crate::cover::Cover;
use crate::option::Scratch;
use crate::overlay::{self, FULL_FEATURES, Overlay};
use crate::region::Region;
use crate::settings::{Role, Settings};
use crate::stack::Stack;
use crate::store::Store;

/// One cover in the making.
pub(crate) struct Covering<'a> {
    region: &'a Region,
    settings: &'a Settings,
    scratch: &'a Scratch,
    store: &'a Store,
    stack: &'a Rc<Stack>,
    /// This cover's part of the store.
    home: OwnedFd,
    attempt: String,
    /// Added to where a slower way has to be taken.
    notices: &'a mut Vec<String>,
}

/// How a region came to be covered.
pub(crate) enum Covered {
    Overlay(Overlay),
    /// With the directory that holds the copy, unless that is of one file.
    Copy(Option<Rc<OwnedFd>>),
    /// It takes no overlay, and may be far too large to copy.
    Refused(io::Error),
}

impl<'a> Covering<'a> {
    pub fn new(
        region: &'a Region,
        settings: &'a Settings,
        store: &'a Store,
        stack: &'a Rc<Stack>,
        notices: &'a mut Vec<String>,
    ) -> Result<Self> {
        let attempt = format!("cannot put a scratch over {}", region.path.display());
        let home =
            tree::make_directory(store.root(), tree::unique_name("cover")).context(&attempt)?;
        let scratch = &settings.scratch[region.scratch];
        Ok(Self { region, settings, scratch, store, stack, home, attempt, notices })
    }

    pub fn mount(&mut self) -> Result<Covered> {
        if !self.region.kind.is_dir() {
            return match self.cover_file() {
                Err(cause) if !self.may_copy() => Ok(Covered::Refused(cause)),
                covered => covered.map(|()| Covered::Copy(None)).context(&self.attempt),
            };
        }
        let has_layers = self.stack.version_of(&self.region.path, true).is_some();
        if self.prepared().is_some() && self.settings.layer_store.is_some() {
            return Err(Error::new(
                "the server's disks come with files, which a set-up would not see",
            )
            .way_out("use a server with no --base, or no --setup"));
        }
        if has_layers && let Some(overlay) = self.over_layers() {
            if overlay.index().is_err() {
                self.change_view(Stack::relink)?;
            }
            return Ok(Covered::Overlay(overlay));
        }
        let covered = self.over_real_files()?;
        if has_layers && !matches!(covered, Covered::Refused(_)) {
            self.change_view(Stack::copy_onto)?;
        } else if let (true, Covered::Refused(cause)) = (has_layers, &covered) {
            return Err(cause).context(&self.attempt);
        }
        Ok(covered)
    }

    /// Shows an empty directory, for where the real one was [refused](Covered::Refused).
    pub fn mount_empty(&mut self) -> Result<()> {
        let empty = Overlay::prepare(self.region.real.as_fd(), &self.home, "bare");
        let mounted = empty.and_then(|it| Ok(mount_bind(handle(&it.upper), &self.region.point)?));
        mounted.context(&self.attempt)
    }

    pub fn finish(self, covered: Covered) -> Result<Cover> {
        let (stored, overlay) = match covered {
            Covered::Overlay(overlay) => (Some(overlay.upper.clone()), Some(overlay)),
            Covered::Copy(stored) => (stored, None),
            Covered::Refused(_) => (None, None),
        };
        let view: OwnedFd = File::open(&self.region.point).context(&self.attempt)?.into();
        let device = |file| rustix::fs::fstat(file).map(|status| status.st_dev);
        let shares_filesystem = self.store.directory().is_some()
            && (!self.region.kind.is_dir() || device(&view) == device(&self.home));
        Ok(Cover {
            region: self.region.clone(),
            view,
            is_distrusted: self.scratch.is_distrusted(),
            overlay,
            stored,
            stack: self.stack.clone(),
            shares_filesystem,
        })
    }

    fn may_copy(&self) -> bool {
        !self.scratch.is_root() && !self.settings.is_temporary(self.scratch)
    }

    fn prepared(&self) -> Option<&'a OwnedFd> {
        self.store.prepared.as_ref().filter(|_| self.region.is_whole_scratch)
    }

    fn has_files(&self) -> io::Result<bool> {
        Ok(tree::first_entries(&self.region.real, 2)?.iter().any(|name| name != INNER_PARENT))
    }

    fn mount_overlay(
        &self,
        overlay: &Overlay,
        lowers: &[BorrowedFd<'_>],
        features: &str,
    ) -> io::Result<()> {
        let volatile = if matches!(self.settings.role, Role::Copy) { "" } else { "volatile," };
        overlay.mount(
            self.region,
            &self.settings.source(),
            lowers,
            &format!("{volatile}{features}"),
        )
    }

    fn change_view(&self, change: fn(&Stack, &Path, &OwnedFd) -> io::Result<()>) -> Result<()> {
        let view = File::open(&self.region.point).context(&self.attempt)?.into();
        change(self.stack, &self.region.path, &view).advise(
            format_args!("cannot put the layers on the scratch at {}", self.region.path.display()),
            "give its store room for them",
        )
    }

    /// Only with all of an overlay's features can the job not tell that files are in a lower directory.
    fn over_layers(&mut self) -> Option<Overlay> {
        if self.scratch.copy || overlay::features(&self.home) != Some(FULL_FEATURES) {
            return None;
        }
        let region = self.region;
        let mount = || {
            let model = self.stack.version_of(&region.path, true).ok_or(io::ErrorKind::NotFound)?;
            let layers = self.stack.lowers(&region.path, &self.home)?;
            let mount_on = |real: Option<BorrowedFd<'_>>, name| {
                let overlay = Overlay::prepare(model.as_fd(), &self.home, name)?;
                overlay.hide_stores(region)?;
                let lowers = Vec::from_iter(layers.iter().map(AsFd::as_fd).chain(real));
                self.mount_overlay(&overlay, &lowers, FULL_FEATURES).map(|()| overlay)
            };
            match mount_on(self.has_files()?.then(|| region.real.as_fd()), "layered") {
                Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => {
                    let source = self.settings.source();
                    overlay::with_alias(&region.real, &self.home, &source, |it| {
                        mount_on(Some(it), "aliased")
                    })
                }
                mounted => mounted,
            }
        };
        let refusal = |cause| {
            let path = region.path.display();
            format!(
                "the kernel refused to mount layers on {path} ({}), so they were copied",
                reason(cause)
            )
        };
        mount().map_err(|cause| self.notices.push(refusal(cause))).ok()
    }

    /// Uses an overlay on the real files where the kernel allows one, and otherwise a copy of them.
    /// The files that a server's disk came with are shown over them.
    fn over_real_files(&mut self) -> Result<Covered> {
        let region = self.region;
        let features = overlay::features(&self.home);
        let has_files = match self.has_files() {
            Err(cause) if !self.may_copy() => return Ok(Covered::Refused(cause)),
            has_files => has_files.context(&self.attempt)?,
        };
        if has_files && !self.scratch.copy {
            let overlay =
                Overlay::prepare(region.real.as_fd(), &self.home, "over").context(&self.attempt)?;
            move_entries(self.prepared(), Some(&overlay.upper)).context(&self.attempt)?;
            let mounted = features.ok_or(io::ErrorKind::Unsupported.into()).and_then(|features| {
                overlay.hide_stores(region)?;
                self.mount_overlay(&overlay, &[region.real.as_fd()], features)
            });
            match mounted {
                Ok(()) => return Ok(Covered::Overlay(overlay)),
                Err(cause) if !self.may_copy() => return Ok(Covered::Refused(cause)),
                Err(cause) => self.notices.push(format!(
                    "the kernel refused an overlay on {} ({}), so its files were copied into the store",
                    region.path.display(),
                    reason(cause)
                )),
            }
            move_entries(Some(&overlay.upper), self.prepared()).context(&self.attempt)?;
        }
        let copy = self.copy_real_files()?;
        // On a disk, only a volatile overlay makes flushes free. A lasting scratch needs one to have
        // a filesystem whose end can be waited for.
        let is_lasting = matches!(self.settings.role, Role::Lasting);
        if self.store.needs_volatile_overlay() || is_lasting {
            let nothing = tree::make_directory(&self.home, "empty").context(&self.attempt)?;
            match self.mount_overlay(&copy, &[nothing.as_fd()], features.unwrap_or("index=off")) {
                Ok(()) => return Ok(Covered::Copy(Some(copy.upper))),
                Err(cause) if is_lasting => return Ok(Covered::Refused(cause)),
                Err(_) if !self.may_copy() => {}
                Err(_) => self.notices.push(format!(
                    "the store of {} is on a filesystem that cannot hold an overlay, so flushes there \
                     are not free; add --fast, store=memory, or dir= on ext4, XFS or btrfs",
                    region.path.display()
                )),
            }
        }
        mount_bind(handle(&copy.upper), &region.point).context(&self.attempt)?;
        Ok(Covered::Copy(Some(copy.upper)))
    }

    fn copy_real_files(&self) -> Result<Overlay> {
        let Self { region, attempt, .. } = self;
        let overlay = Overlay::prepare(region.real.as_fd(), &self.home, "copy").context(attempt)?;
        let mut copier = Copier::default();
        let taken = move_entries(self.prepared(), Some(&overlay.upper)).context(attempt)?;
        for name in tree::entries(&region.real)
            .context(attempt)?
            .iter()
            .filter(|name| !taken.contains(name))
        {
            let from = Entry { directory: region.real.as_fd(), name };
            copier.copy(from, &region.path.join(name), &overlay.upper, name).advise(
                format_args!(
                    "{attempt} by copying its files, as copy=true, compare or this kernel demands"
                ),
                "make them readable, and give the store room",
            )?;
        }
        copier.copy_metadata(region.real.as_fd(), overlay.upper.as_fd()).context(attempt)?;
        Ok(overlay)
    }

    /// Covers a file that is mounted by itself, such as a chroot's `resolv.conf`, with a copy.
    fn cover_file(&self) -> io::Result<()> {
        let layered = self.stack.version_of(&self.region.path, false);
        let source = layered.map_or_else(|| self.region.real.try_clone().map(File::from), Ok)?;
        let copy = copy::create_file(self.file_copy())?;
        copy::copy_data(&source, &copy)?;
        Copier::default().copy_metadata(source.as_fd(), copy.as_fd())?;
        Ok(mount_bind(handle(&copy), &self.region.point)?)
    }

    fn file_copy(&self) -> Entry<'_> {
        Entry {
            directory: self.home.as_fd(),
            name: self.region.path.file_name().unwrap_or(OsStr::new("file")),
        }
    }

    /// What the job sees of this region, without the mounts beneath it.
    pub fn bare_view(&self) -> io::Result<Cursor> {
        let path = &self.region.path;
        let (mount, base) = match self.region.kind.is_dir() {
            true => {
                let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
                (open_tree(rustix::fs::CWD, &self.region.point, flags)?, &**path)
            }
            false => (self.home.try_clone()?, path.parent().unwrap_or(path)),
        };
        Cursor::new(mount, base)
    }
}

/// Gives their names. With only one of the two directories it does nothing.
fn move_entries(from: Option<&OwnedFd>, to: Option<&OwnedFd>) -> io::Result<Vec<OsString>> {
    let (Some(from), Some(to)) = (from, to) else { return Ok(Vec::new()) };
    let names = tree::entries(from)?;
    names.iter().try_for_each(|name| rustix::fs::renameat(from, name, to, name))?;
    Ok(names)
}
