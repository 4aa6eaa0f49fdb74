//! Showing a store's writes over one real directory.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{AtFlags, FileType, Mode, Stat, StatVfsMountFlags, XattrFlags};
use rustix::mount::{UnmountFlags, mount, mount_bind, unmount};
use unladen_host::mounts::SCRATCH_SOURCE;
use unladen_host::{Context, Result};

use crate::copy::{self, Copier, Entry};
use crate::option::Scratch;
use crate::region::Region;
use crate::store::Store;
use crate::tree::INNER_PARENT;
use crate::tree::{self, handle};

pub(crate) struct Layer {
    pub region: Region,
    /// What the job sees.
    pub view: OwnedFd,
    /// See [`Copier::withholds_privilege`].
    pub is_distrusted: bool,
    /// Set where an overlay reads through to the real files.
    overlay: Option<Overlay>,
    /// Set where the job writes straight to a filesystem that others use too.
    shares_filesystem: bool,
}

struct Overlay {
    upper: Rc<OwnedFd>,
    work: OwnedFd,
}

impl Layer {
    /// Adds to `notices` where it has to take a slower way.
    pub fn mount(
        region: Region,
        scratch: &Scratch,
        store: &Store,
        number: usize,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let attempt = format!("cannot put a scratch over {}", region.path.display());
        let home = tree::make_directory(store.root(), number.to_string()).context(&attempt)?;
        let overlay = match region.kind.is_dir() {
            true => cover_directory(&region, &home, scratch, store, &attempt, notices)?,
            false => cover_file(&region, &home).map(|()| None).context(&attempt)?,
        };
        let view: OwnedFd = File::open(&region.path).context(&attempt)?.into();
        let device = |file| rustix::fs::fstat(file).map(|status| status.st_dev);
        let shares_filesystem = store.directory().is_some()
            && (!region.kind.is_dir() || device(&view) == device(&home));
        Ok(Self {
            region,
            view,
            is_distrusted: scratch.is_distrusted(),
            overlay,
            shares_filesystem,
        })
    }

    /// The job's own changes, unless they are made to a copy of the real files.
    pub fn upper(&self) -> Option<&OwnedFd> {
        self.overlay.as_ref().map(|overlay| &*overlay.upper)
    }

    /// See [`Copier::unindexed_upper`].
    pub fn unindexed_upper(&self) -> Option<(PathBuf, Rc<OwnedFd>)> {
        let overlay = self.overlay.as_ref().filter(|overlay| overlay.index().is_err())?;
        Some((self.region.path.clone(), overlay.upper.clone()))
    }

    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.region.path).unwrap_or(path)
    }

    /// Being volatile, a layer flushes nothing here. It only reports writes that were lost.
    pub fn check_writes(&self) -> Result<()> {
        if self.shares_filesystem {
            return Ok(());
        }
        unladen_sys::flush::filesystem(self.view.as_fd()).advise(
            format_args!("the scratch at {} lost writes", self.region.path.display()),
            "nothing was kept; if its disk or its server's quota is full, free some or lower size=",
        )
    }

    /// Whether it is certain that the job changed nothing at or beneath `path`.
    pub fn is_untouched(&self, path: &Path) -> bool {
        let Some(overlay) = &self.overlay else { return false };
        let relative = self.relative(path);
        // A file with several names can be changed through any of them, and is then indexed.
        // Names with a `#` are the overlay's temporary files.
        let indexed = overlay.index().and_then(tree::entries).unwrap_or_default();
        if indexed.iter().any(|name| !name.as_encoded_bytes().starts_with(b"#")) {
            let mut has_links = false;
            tree::visit(self.region.real.as_fd(), relative, &mut |status: &Stat| {
                has_links |=
                    !FileType::from_raw_mode(status.st_mode).is_dir() && status.st_nlink > 1;
            });
            if has_links {
                return false;
            }
        }
        let mut directory = overlay.upper.clone();
        for name in relative {
            directory = match tree::open_directory(&directory, name) {
                Ok(inner) => Rc::new(inner),
                Err(error) => return error.kind() == io::ErrorKind::NotFound,
            };
            // A directory that was renamed, or removed and made again, hides the real one.
            let marks =
                ["trusted.overlay.redirect", "trusted.overlay.opaque", "user.overlay.opaque"];
            let has_mark = |name| rustix::fs::fgetxattr(&directory, name, &mut [0; 4096]).is_ok();
            if marks.into_iter().any(has_mark) {
                return false;
            }
        }
        false
    }
}

/// Uses an overlay on the real files where the kernel allows one, and otherwise a copy of them.
/// The files that a server's disk came with are shown over them.
fn cover_directory(
    region: &Region,
    home: &OwnedFd,
    scratch: &Scratch,
    store: &Store,
    attempt: &str,
    notices: &mut Vec<String>,
) -> Result<Option<Overlay>> {
    let path = region.path.display();
    let prepared = store.prepared.as_ref().filter(|_| region.is_whole_scratch);
    let features = overlay_features(home);
    let has_files = tree::first_entries(&region.real, 2)
        .context(attempt)?
        .iter()
        .any(|name| name != INNER_PARENT);
    if has_files && !scratch.copy {
        let overlay = Overlay::prepare(region, home, "over").context(attempt)?;
        move_entries(prepared, Some(&overlay.upper)).context(attempt)?;
        let mounted = features.ok_or(io::ErrorKind::Unsupported.into()).and_then(|features| {
            overlay.hide_stores(region)?;
            overlay.mount(region, &region.real, features)
        });
        let Err(cause) = mounted else { return Ok(Some(overlay)) };
        notices.push(format!(
            "the kernel refused an overlay on {path} ({}), so its files were copied into the store",
            unladen_sys::reason(cause)
        ));
        move_entries(Some(&overlay.upper), prepared).context(attempt)?;
    }

    let overlay = Overlay::prepare(region, home, "copy").context(attempt)?;
    let mut copier = Copier::default();
    let taken = move_entries(prepared, Some(&overlay.upper)).context(attempt)?;
    for name in
        tree::entries(&region.real).context(attempt)?.iter().filter(|name| !taken.contains(name))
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
    // On a disk, only a volatile overlay makes flushes free.
    if store.needs_volatile_overlay() {
        let nothing = tree::make_directory(home, "empty").context(attempt)?;
        if overlay.mount(region, &nothing, features.unwrap_or("index=off")).is_ok() {
            return Ok(None);
        }
        notices.push(format!(
            "the store of {path} is on a filesystem that cannot hold an overlay, so flushes there \
             are not free; add --fast, store=memory, or dir= on ext4, XFS or btrfs"
        ));
    }
    mount_bind(handle(&overlay.upper), &region.path).context(attempt)?;
    Ok(None)
}

/// Gives their names. With only one of the two directories it does nothing.
fn move_entries(from: Option<&OwnedFd>, to: Option<&OwnedFd>) -> io::Result<Vec<OsString>> {
    let (Some(from), Some(to)) = (from, to) else { return Ok(Vec::new()) };
    let names = tree::entries(from)?;
    names.iter().try_for_each(|name| rustix::fs::renameat(from, name, to, name))?;
    Ok(names)
}

/// The options for an overlay in `home`, or `None` if it could not mark directories there.
fn overlay_features(home: &OwnedFd) -> Option<&'static str> {
    let can_set = |name| rustix::fs::fsetxattr(home, name, b"", XattrFlags::empty()).is_ok();
    if can_set("trusted.unladen") {
        // So that directories can be renamed, hard links hold, and chown copies no data.
        Some("redirect_dir=on,index=on,metacopy=on")
    } else {
        can_set("user.unladen").then_some("userxattr")
    }
}

impl Overlay {
    fn prepare(region: &Region, home: &OwnedFd, name: &str) -> io::Result<Self> {
        let upper = tree::make_directory(home, name)?;
        Copier::default().copy_metadata(region.real.as_fd(), upper.as_fd())?;
        Ok(Self {
            upper: Rc::new(upper),
            work: tree::make_directory(home, format!("{name}-work"))?,
        })
    }

    /// Marks as deleted the stores that are inside the real directory, ours or other runs'.
    fn hide_stores(&self, region: &Region) -> io::Result<()> {
        if rustix::fs::statat(&region.real, INNER_PARENT, AtFlags::SYMLINK_NOFOLLOW).is_ok() {
            rustix::fs::mknodat(
                &self.upper,
                INNER_PARENT,
                FileType::CharacterDevice,
                Mode::empty(),
                0,
            )?;
            rustix::fs::futimens(&self.upper, &copy::times(&rustix::fs::fstat(&region.real)?))?;
        }
        Ok(())
    }

    fn index(&self) -> io::Result<OwnedFd> {
        tree::open_directory(&self.work, "index")
    }

    /// Without `xino`, files would seem to be on another device than their directory, and the likes
    /// of `tar --one-file-system` would skip them.
    fn mount(&self, region: &Region, lower: &OwnedFd, features: &str) -> io::Result<()> {
        let options = CString::new(format!(
            "lowerdir={},upperdir={},workdir={},volatile,xino=on,{features}",
            handle(lower).display(),
            handle(&self.upper).display(),
            handle(&self.work).display(),
        ))?;
        mount(SCRATCH_SOURCE, &region.path, "overlay", region.restrictions()?, &*options)?;
        // If it cannot use the work directory, the kernel quietly mounts read-only.
        if rustix::fs::statvfs(&region.path)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
            unmount(&region.path, UnmountFlags::DETACH)?;
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        Ok(())
    }
}

/// Covers a file that is mounted by itself, such as a chroot's `resolv.conf`, with a copy.
fn cover_file(region: &Region, home: &OwnedFd) -> io::Result<()> {
    let copy = copy::create_file(Entry { directory: home.as_fd(), name: OsStr::new("file") })?;
    copy::copy_data(&region.real.try_clone()?.into(), &copy)?;
    Copier::default().copy_metadata(region.real.as_fd(), copy.as_fd())?;
    Ok(mount_bind(handle(&copy), &region.path)?)
}
