//! The real places that a scratch hides, found and opened before anything is mounted.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{CWD, FileType, Mode, OFlags, StatVfsMountFlags};
use rustix::mount::{MountFlags, mount_bind_recursive};
use unladen_host::mounts::{Medium, Mounts, identify};
use unladen_host::{Context, Result};

use crate::root;
use crate::settings::Settings;
use unladen_tree::handle;

/// A scratch directory, or a mount or channel beneath one, which an overlay there would hide.
#[derive(Clone)]
pub(crate) struct Region {
    pub path: PathBuf,
    /// Where to mount on it. That is `path`, except under `--scratch /`.
    pub point: PathBuf,
    pub real: Rc<OwnedFd>,
    /// The index of the scratch whose store takes the writes.
    pub scratch: usize,
    pub is_whole_scratch: bool,
    /// It is shown as it is, because it stays real or nothing stored can be changed through it.
    pub passes_through: bool,
    pub kind: FileType,
}

impl Region {
    /// Opens every region. A region comes before those inside it.
    pub fn survey(settings: &Settings, mounts: &Mounts) -> Result<Vec<Self>> {
        let is_covered = |path: &Path| settings.scratch_of(path).is_some();
        let beneath = mounts.iter().filter(|mount| is_covered(&mount.point) && mount.is_visible());
        let channels: Vec<_> = std::env::vars_os().filter_map(named_channel).collect();
        let mut paths: Vec<_> = beneath.map(|mount| &mount.point).collect();
        paths.extend(channels.iter().filter(|path| is_covered(path)));
        paths.extend(settings.scratch.iter().map(|scratch| &scratch.path));
        let real = settings.real.iter().chain(&settings.layer_store);
        paths.extend(real.filter(|path| path.parent().is_some_and(is_covered)));
        paths.sort();
        paths.dedup();
        let open = |path: &PathBuf| {
            Self::open(path, settings, mounts)
                .context(format_args!("cannot open {} for --scratch", path.display()))
        };
        paths.into_iter().map(open).collect()
    }

    fn open(path: &Path, settings: &Settings, mounts: &Mounts) -> io::Result<Self> {
        let kind = FileType::from_raw_mode(identify(CWD, path)?.stx_mode.into());
        let scratch = settings.scratch.iter().rposition(|scratch| path.starts_with(&scratch.path));
        let scratch = scratch.ok_or(io::ErrorKind::NotFound)?;
        let is_whole_scratch = settings.scratch[scratch].path == *path;
        let mount = mounts.containing(path);
        let is_inert = mount.is_some_and(|m| m.read_only || m.medium() == Medium::Virtual);
        let passes_through = !is_whole_scratch
            && (is_inert
                || settings.scratch_of(path).is_none()
                || !(kind.is_dir() || kind.is_file()));
        // Nobody named the mounts in /tmp or on the whole machine, so they may well be unreadable.
        let is_read = is_whole_scratch && !settings.is_temporary(&settings.scratch[scratch]);
        let open = |access| rustix::fs::open(path, access | OFlags::CLOEXEC, Mode::empty());
        let real = match passes_through {
            true => open(OFlags::PATH),
            false if is_read => open(OFlags::RDONLY),
            false => open(OFlags::RDONLY).or_else(|_| open(OFlags::PATH)),
        };
        Ok(Self {
            real: Rc::new(real?),
            point: if settings.covers_root() { root::staged(path) } else { path.into() },
            path: path.into(),
            scratch,
            is_whole_scratch,
            passes_through,
            kind,
        })
    }

    pub fn pass_through(&self) -> Result<()> {
        mount_bind_recursive(handle(&self.real), &self.point).context(format_args!(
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

/// The places beneath a scratch that are shown as they are, and hold no scratch themselves.
pub fn passed_through(settings: &Settings) -> Result<Vec<PathBuf>> {
    let regions = Region::survey(settings, &Mounts::ours_if_readable())?;
    let paths = regions.into_iter().filter(|it| it.passes_through).map(|region| region.path);
    Ok(paths.filter(|path| !settings.scratch.iter().any(|it| it.path.starts_with(path))).collect())
}

/// The socket or FIFO that a variable names, such as ssh-agent's or make 4.4's jobserver.
///
/// Seen through an overlay it would be another one, with nobody at its far end.
fn named_channel((_, value): (OsString, OsString)) -> Option<PathBuf> {
    let jobserver = value.to_str().and_then(|flags| {
        flags.split(' ').find_map(|flag| flag.strip_prefix("--jobserver-auth=fifo:"))
    });
    let path = jobserver.map_or(Path::new(&value), Path::new);
    let status = identify(CWD, Some(path).filter(|path| path.is_absolute())?).ok()?;
    let kind = FileType::from_raw_mode(status.stx_mode.into());
    path.canonicalize().ok().filter(|_| kind.is_socket() || kind.is_fifo())
}
