//! Showing a store's writes over one real directory.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{FileType, Stat, XattrFlags};
use rustix::mount::{mount, mount_bind};

use super::copy::{self, Copier, Entry};
use super::region::Region;
use super::store::Store;
use super::tree::{self, handle};
use crate::error::{Context, Result};
use crate::mounts::SCRATCH_SOURCE;
use crate::plan::{self, Scratch};

pub(super) struct Layer {
    pub region: Region,
    /// What the job sees.
    pub view: OwnedFd,
    /// See [`Copier::withholds_privilege`].
    pub is_distrusted: bool,
    /// Set where an overlay reads through to the real files.
    overlay: Option<Overlay>,
}

struct Overlay {
    upper: Rc<OwnedFd>,
    work: OwnedFd,
}

impl Layer {
    pub fn mount(region: Region, scratch: &Scratch, store: &Store, number: usize) -> Result<Self> {
        let attempt = format!("cannot put a scratch over {}", region.path.display());
        let home = tree::make_directory(store.root(), number.to_string()).context(&attempt)?;
        let prepared = store.prepared.as_ref().filter(|_| region.is_whole_scratch);
        let overlay = match region.kind.is_dir() {
            true => cover_directory(&region, &home, scratch, prepared, &attempt)?,
            false => cover_file(&region, &home).map(|()| None).context(&attempt)?,
        };
        let view = File::open(&region.path).context(&attempt)?.into();
        Ok(Self { region, view, is_distrusted: scratch.is_distrusted(), overlay })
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
            // A renamed directory shows other real files than those at its own path.
            if rustix::fs::fgetxattr(&directory, "trusted.overlay.redirect", &mut [0; 4096]).is_ok()
            {
                return false;
            }
        }
        false
    }
}

/// Uses an overlay on the real files where the kernel allows one, and otherwise a copy of them.
/// The files in `prepared` are shown over them.
fn cover_directory(
    region: &Region,
    home: &OwnedFd,
    scratch: &Scratch,
    prepared: Option<&OwnedFd>,
    attempt: &str,
) -> Result<Option<Overlay>> {
    let features = overlay_features(home);
    let has_files = !tree::is_empty(&region.real).context(attempt)?;
    if has_files
        && !scratch.copy
        && let Some(features) = features
    {
        let overlay = Overlay::prepare(region, home, "over").context(attempt)?;
        move_entries(prepared, Some(&overlay.upper)).context(attempt)?;
        if overlay.mount(region, &region.real, features).is_ok() {
            return Ok(Some(overlay));
        }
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
            format_args!("{attempt} by copying its files, as copy=true or this kernel demands"),
            "make them readable, or raise size=",
        )?;
    }
    copier.copy_metadata(region.real.as_fd(), overlay.upper.as_fd()).context(attempt)?;
    if scratch.store == plan::Store::Memory {
        mount_bind(handle(&overlay.upper), &region.path).context(attempt)?;
    } else {
        // On a disk, only a volatile overlay makes flushes free.
        let nothing = tree::make_directory(home, "empty").context(attempt)?;
        overlay
            .mount(region, &nothing, features.unwrap_or("index=off"))
            .advise(attempt, "use store=memory, or dir= on ext4, XFS or btrfs")?;
    }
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
        Ok(mount(SCRATCH_SOURCE, &region.path, "overlay", region.restrictions()?, &*options)?)
    }
}

/// Covers a file that is mounted by itself, such as a chroot's `resolv.conf`, with a copy.
fn cover_file(region: &Region, home: &OwnedFd) -> io::Result<()> {
    let copy = copy::create_file(Entry { directory: home.as_fd(), name: OsStr::new("file") })?;
    copy::copy_data(&region.real.try_clone()?.into(), &copy)?;
    Copier::default().copy_metadata(region.real.as_fd(), copy.as_fd())?;
    Ok(mount_bind(handle(&copy), &region.path)?)
}
