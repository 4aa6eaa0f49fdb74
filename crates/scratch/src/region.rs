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

use crate::option::Scratch;
use crate::tree::handle;

/// A scratch directory, or a mount or channel beneath one, which an overlay there would hide.
pub(crate) struct Region {
    pub path: PathBuf,
    pub real: Rc<OwnedFd>,
    /// The index of the scratch whose store takes the writes.
    pub scratch: usize,
    pub is_whole_scratch: bool,
    /// It is shown as it is, because nothing stored can be changed through it.
    pub passes_through: bool,
    pub kind: FileType,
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
        let channels: Vec<_> = std::env::vars_os().filter_map(named_channel).collect();
        let mut paths: Vec<_> = beneath.map(|mount| &mount.point).chain(&channels).collect();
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
