//! Showing a store's writes over one real directory.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{CWD, FileType, Mode, OFlags, StatVfsMountFlags, XattrFlags};
use rustix::mount::{MountFlags, mount, mount_bind, mount_bind_recursive};

use super::copy::{self, Copier, Entry};
use super::store::Store;
use super::tree::{self, handle};
use crate::error::{Context, Result};
use crate::mounts::{Medium, Mounts, SCRATCH_SOURCE, identify};
use crate::plan::Scratch;

/// A scratch directory, or a mount beneath one, which an overlay on that directory would hide.
pub(super) struct Region {
    pub path: PathBuf,
    pub real: Rc<OwnedFd>,
    /// The index of the scratch whose store takes the writes.
    pub scratch: usize,
    pub is_whole_scratch: bool,
    /// It is shown as it is, because nothing stored can be changed through it.
    pub passes_through: bool,
    pub is_proc: bool,
    /// Whether the real filesystem is one that `syncfs` puts on disk.
    pub is_on_disk: bool,
    kind: FileType,
}

impl Region {
    /// Opens every region. A region comes before those inside it.
    pub fn survey(scratches: &[Scratch], mounts: &Mounts) -> Result<Vec<Self>> {
        let owner =
            |path: &Path| scratches.iter().rposition(|scratch| path.starts_with(&scratch.path));
        let is_visible =
            |id, point: &Path| identify(CWD, point).is_ok_and(|at| at.stx_mnt_id == id);
        let beneath =
            mounts.iter().filter(|m| owner(&m.point).is_some() && is_visible(m.id, &m.point));
        let mut paths: Vec<_> = beneath.map(|mount| &mount.point).collect();
        paths.extend(scratches.iter().map(|scratch| &scratch.path));
        paths.sort();
        paths.dedup();

        let open = |(path, scratch): (&PathBuf, usize)| -> io::Result<Self> {
            let kind = FileType::from_raw_mode(identify(CWD, path)?.stx_mode.into());
            let mount = mounts.containing(path);
            let is_whole_scratch = scratches[scratch].path == *path;
            let is_inert = mount.is_some_and(|m| m.read_only || m.medium() == Medium::Virtual);
            let passes_through =
                !is_whole_scratch && (is_inert || !(kind.is_dir() || kind.is_file()));
            let access = if passes_through { OFlags::PATH } else { OFlags::RDONLY };
            Ok(Self {
                real: Rc::new(rustix::fs::open(path, access | OFlags::CLOEXEC, Mode::empty())?),
                is_proc: mount.is_some_and(|m| m.kind == "proc" && m.root == Path::new("/")),
                is_on_disk: mount.is_some_and(|mount| mount.medium() == Medium::Disk),
                path: path.clone(),
                scratch,
                is_whole_scratch,
                passes_through,
                kind,
            })
        };
        let owned = paths.into_iter().filter_map(|path| Some((path, owner(path)?)));
        owned
            .map(|at| {
                open(at).context(format_args!("cannot open {} for --scratch", at.0.display()))
            })
            .collect()
    }

    pub fn pass_through(&self) -> Result<()> {
        mount_bind_recursive(handle(&self.real), &self.path).context(format_args!(
            "cannot show the mount at {} on the scratch",
            self.path.display()
        ))
    }

    /// The real mount's restrictions, which a scratch must not lift.
    pub fn restrictions(&self) -> io::Result<MountFlags> {
        let real = rustix::fs::fstatvfs(&self.real)?.f_flag;
        let mut flags = MountFlags::empty();
        flags.set(MountFlags::NOSUID, real.contains(StatVfsMountFlags::NOSUID));
        flags.set(MountFlags::NODEV, real.contains(StatVfsMountFlags::NODEV));
        flags.set(MountFlags::NOEXEC, real.contains(StatVfsMountFlags::NOEXEC));
        Ok(flags)
    }
}

pub(super) struct Layer {
    pub region: Region,
    /// What the job sees.
    pub view: OwnedFd,
    /// Set where an overlay reads through to the real files.
    overlay: Option<Overlay>,
}

struct Overlay {
    upper: Rc<OwnedFd>,
    work: OwnedFd,
}

impl Layer {
    pub fn mount(region: Region, store: &Store, number: usize) -> Result<Self> {
        let attempt = format!("cannot put a scratch over {}", region.path.display());
        let home = tree::make_directory(store.root(), number.to_string()).context(&attempt)?;
        let overlay = match region.kind.is_dir() {
            true => cover_directory(&region, &home, store.is_memory(), &attempt)?,
            false => cover_file(&region, &home).map(|()| None).context(&attempt)?,
        };
        let view = File::open(&region.path).context(&attempt)?.into();
        Ok(Self { region, view, overlay })
    }

    /// See [`Copier::unindexed_upper`].
    pub fn unindexed_upper(&self) -> Option<(PathBuf, Rc<OwnedFd>)> {
        let overlay = self.overlay.as_ref().filter(|overlay| overlay.index().is_err())?;
        Some((self.region.path.clone(), overlay.upper.clone()))
    }

    /// Whether it is certain that the job changed nothing at or beneath `relative`.
    pub fn is_untouched(&self, relative: &Path) -> bool {
        let Some(overlay) = &self.overlay else { return false };
        // A file with several names can be changed through any of them, and is then indexed.
        // Names with a `#` are the overlay's temporary files.
        let indexed = overlay.index().and_then(tree::entries).unwrap_or_default();
        if indexed.iter().any(|name| !name.as_encoded_bytes().starts_with(b"#")) {
            return false;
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
fn cover_directory(
    region: &Region,
    home: &OwnedFd,
    in_memory: bool,
    attempt: &str,
) -> Result<Option<Overlay>> {
    let features = overlay_features(home);
    let has_files = !tree::is_empty(&region.real).context(attempt)?;
    if has_files && let Some(features) = features {
        let overlay = Overlay::prepare(region, home, "over").context(attempt)?;
        if overlay.mount(region, &region.real, features).is_ok() {
            return Ok(Some(overlay));
        }
    }

    let overlay = Overlay::prepare(region, home, "copy").context(attempt)?;
    let mut copier = Copier::default();
    for name in &tree::entries(&region.real).context(attempt)? {
        let from = Entry { directory: region.real.as_fd(), name };
        copier.copy(from, &region.path.join(name), &overlay.upper, name).advise(
            format_args!("{attempt}: no overlay is possible there, so its files are copied"),
            "make them readable, or raise size=",
        )?;
    }
    copier.copy_metadata(region.real.as_fd(), overlay.upper.as_fd()).context(attempt)?;
    if in_memory {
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

    fn mount(&self, region: &Region, lower: &OwnedFd, features: &str) -> io::Result<()> {
        let options = CString::new(format!(
            "lowerdir={},upperdir={},workdir={},volatile,xino=auto,{features}",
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
