//! Copying a tree with its modes, owners, times, attributes, links and holes.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{
    self, AtFlags, FileType, Gid, Mode, OFlags, SeekFrom, Stat, Timespec, Timestamps, Uid,
    XattrFlags,
};
use rustix::io::Errno;
use unladen_host::{Context, Result, batch_flush};

use crate::metadata::{attributes_of, is_overlay_mark, read_attributes};
use crate::walk::{self, DEEPEST, Entry, INNER_PARENT};

const CAPABILITY: &str = "security.capability";

#[derive(Default)]
pub struct Copier {
    /// A copy is on disk by the time that [`copy`](Self::copy) returns.
    pub flushes: bool,
    unflushed: Vec<OwnedFd>,
    /// The source is an overlay's upper directory, whose own marks are left out.
    pub reads_upper: bool,
    /// How many files could not be given their owner or an extended attribute.
    pub inexact: u64,
    /// Leave out set-id bits, file capabilities and device nodes, which a server could have forged.
    pub withholds_privilege: bool,
    /// How many files that affected.
    pub withheld: u64,
    /// The source's mount point and upper directory, if it is an overlay with no index. That gives
    /// a copied-up file and a later link to it different inode numbers.
    pub unindexed_upper: Option<(PathBuf, Rc<OwnedFd>)>,
    /// For each source inode with several names, where the first one was copied to.
    linked: HashMap<(u64, u64), (Rc<OwnedFd>, PathBuf)>,
}

/// How far a copy has got.
struct Progress {
    /// The directory that the copy goes into, and the path from there.
    base: Rc<OwnedFd>,
    below: PathBuf,
    /// The source, as the user knows it.
    shown: PathBuf,
    depth: usize,
}

impl Copier {
    /// Copies `from`, known to the user as `shown`, to the new entry `name` of `into`.
    pub fn copy(
        &mut self,
        from: Entry<'_>,
        shown: &Path,
        into: &Rc<OwnedFd>,
        name: &OsStr,
    ) -> Result<()> {
        let mut progress =
            Progress { base: into.clone(), below: name.into(), shown: shown.into(), depth: 0 };
        // Nodes get their mode as they are made, since `chmod` would follow a link put there.
        let umask = rustix::process::umask(Mode::empty());
        let copied = self.copy_entry(from, Entry { directory: into.as_fd(), name }, &mut progress);
        rustix::process::umask(umask);
        let flushed = self.flush();
        copied.context(format_args!("cannot copy {}", progress.shown.display()))?;
        flushed.context("cannot flush the copy")
    }

    fn flush(&mut self) -> io::Result<()> {
        let copies = std::mem::take(&mut self.unflushed);
        let failures = batch_flush::flush_all(&Vec::from_iter(copies.iter().map(AsFd::as_fd)));
        failures.into_iter().next().map_or(Ok(()), |(_, cause)| Err(cause))
    }

    /// On failure `progress` is left at the file at fault.
    fn copy_entry(
        &mut self,
        from: Entry<'_>,
        to: Entry<'_>,
        progress: &mut Progress,
    ) -> io::Result<()> {
        let status = fs::statat(from.directory, from.name, AtFlags::SYMLINK_NOFOLLOW)?;
        let kind = FileType::from_raw_mode(status.st_mode);
        if from.name == INNER_PARENT || (self.reads_upper && has_no_content(from, &status)) {
            return Ok(());
        }
        if !kind.is_dir() && status.st_nlink > 1 && self.link(&status, to, progress)? {
            return Ok(());
        }
        let (source, copy) = match kind {
            FileType::Directory => self.copy_directory(from, to, progress)?,
            FileType::RegularFile => copy_file(from, to)?,
            FileType::BlockDevice | FileType::CharacterDevice if self.withholds_privilege => {
                self.withheld += 1;
                return Ok(());
            }
            _ => return self.copy_node(from, to, &status),
        };
        self.copy_metadata(source.as_fd(), copy.as_fd())?;
        self.unflushed.extend(self.flushes.then_some(copy));
        if self.unflushed.len() >= flushed_together() {
            self.flush()?;
        }
        Ok(())
    }

    fn copy_directory(
        &mut self,
        from: Entry<'_>,
        to: Entry<'_>,
        progress: &mut Progress,
    ) -> io::Result<(OwnedFd, OwnedFd)> {
        if progress.depth == DEEPEST {
            progress.shown = progress.shown.ancestors().nth(DEEPEST).unwrap_or("/".as_ref()).into();
            return Err(walk::too_deep());
        }
        let source = walk::open_directory(from.directory, from.name)?;
        let copy = walk::make_directory(to.directory, to.name)?;
        if walk::is_same_mount(from.directory, &source)? {
            progress.depth += 1;
            for name in &walk::entries(&source)? {
                progress.below.push(name);
                progress.shown.push(name);
                let from = source.as_fd();
                let to = copy.as_fd();
                let from = Entry { directory: from, name };
                let to = Entry { directory: to, name };
                self.copy_entry(from, to, progress)?;
                progress.below.pop();
                progress.shown.pop();
            }
            progress.depth -= 1;
        }
        Ok((source, copy))
    }

    /// Links `to` to an earlier copy of the same inode, and says whether there was one.
    fn link(&mut self, status: &Stat, to: Entry<'_>, progress: &Progress) -> io::Result<bool> {
        let in_upper = self.unindexed_upper.as_ref().and_then(|(point, upper)| {
            fs::statat(upper, progress.shown.strip_prefix(point).ok()?, AtFlags::SYMLINK_NOFOLLOW)
                .ok()
        });
        let status = in_upper.as_ref().unwrap_or(status);
        let inode = (status.st_dev, status.st_ino);
        if let Some((base, first)) = self.linked.get(&inode) {
            match fs::linkat(base, first, to.directory, to.name, AtFlags::empty()) {
                Ok(()) => return Ok(true),
                // The first copy is on another filesystem, out of reach, or was abandoned.
                Err(Errno::XDEV | Errno::NAMETOOLONG | Errno::MLINK | Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.linked.insert(inode, (progress.base.clone(), progress.below.clone()));
        Ok(false)
    }

    /// Copies what cannot be opened: a symbolic link, FIFO, socket or device.
    fn copy_node(&mut self, from: Entry<'_>, to: Entry<'_>, status: &Stat) -> io::Result<()> {
        match FileType::from_raw_mode(status.st_mode) {
            FileType::Symlink => {
                let target = fs::readlinkat(from.directory, from.name, Vec::new())?;
                fs::symlinkat(&target, to.directory, to.name)?;
            }
            kind => {
                let mode = Mode::from_raw_mode(status.st_mode);
                fs::mknodat(to.directory, to.name, kind, mode, status.st_rdev)?;
            }
        }
        let flags = AtFlags::SYMLINK_NOFOLLOW;
        let owned =
            give_owner(status, |uid, gid| fs::chownat(to.directory, to.name, uid, gid, flags))?;
        let set = |(name, value): &(OsString, Vec<u8>)| {
            (self.reads_upper && is_overlay_mark(name))
                || fs::lsetxattr(to.path(), name, value, XattrFlags::empty()).is_ok()
        };
        let attributed =
            attributes_of(from)?.iter().filter(|attribute| !set(attribute)).count() == 0;
        self.inexact += u64::from(!(owned && attributed));
        Ok(fs::utimensat(to.directory, to.name, &times(status), flags)?)
    }

    /// The order matters: a change of owner clears set-id bits and file capabilities.
    pub fn copy_metadata(&mut self, from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> io::Result<()> {
        let status = fs::fstat(from)?;
        let owned = give_owner(&status, |uid, gid| fs::fchown(to, uid, gid))?;
        let is_plain =
            self.withholds_privilege && !FileType::from_raw_mode(status.st_mode).is_dir();
        let attributed = copy_attributes(from, to, |name| {
            (is_plain && name == CAPABILITY) || (self.reads_upper && is_overlay_mark(name))
        })?;
        let mut mode = Mode::from_raw_mode(status.st_mode);
        if is_plain {
            let is_capable = fs::fgetxattr(from, CAPABILITY, &mut [0u8; 0]).is_ok();
            self.withheld += u64::from(is_capable || mode.intersects(Mode::SUID | Mode::SGID));
            mode -= Mode::SUID | Mode::SGID;
        }
        if !owned {
            // They would lend the rights of the new owner, who never set them.
            mode -= Mode::SUID | Mode::SGID;
        }
        self.inexact += u64::from(!(owned && attributed));
        fs::fchmod(to, mode)?;
        Ok(fs::futimens(to, &times(&status))?)
    }
}

/// Whether an entry of an upper directory only marks a deletion, or a change to a real file's mode.
fn has_no_content(entry: Entry<'_>, status: &Stat) -> bool {
    walk::is_whiteout(status)
        || fs::lgetxattr(entry.path(), "trusted.overlay.metacopy", &mut [0u8; 0]).is_ok()
}

/// How many files are held open, to be flushed together.
pub(crate) fn flushed_together() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.map_or(128, |limit| (limit / 8).min(128)) as usize
}

/// Says whether our rights sufficed.
fn give_owner(
    status: &Stat,
    chown: impl Fn(Option<Uid>, Option<Gid>) -> Result<(), Errno>,
) -> io::Result<bool> {
    let gid = Some(Gid::from_raw_unchecked(status.st_gid));
    match chown(Some(Uid::from_raw_unchecked(status.st_uid)), gid) {
        Ok(()) => Ok(true),
        // The second is for an id that our user namespace does not map.
        Err(Errno::PERM | Errno::INVAL) => {
            let _ = chown(None, gid);
            Ok(false)
        }
        Err(error) => Err(error.into()),
    }
}

/// Says whether the destination took them all.
fn copy_attributes(
    from: BorrowedFd<'_>,
    to: BorrowedFd<'_>,
    is_left_out: impl Fn(&OsStr) -> bool,
) -> io::Result<bool> {
    // The copy may have inherited these from its new directory.
    for acl in ["system.posix_acl_access", "system.posix_acl_default"] {
        let _ = fs::fremovexattr(to, acl);
    }
    let mut complete = true;
    let attributes = read_attributes(
        |names| fs::flistxattr(from, names),
        |name, value| fs::fgetxattr(from, name, value),
    )?;
    for (name, value) in attributes.iter().filter(|(name, _)| !is_left_out(name)) {
        match fs::fsetxattr(to, name, value, XattrFlags::empty()) {
            Err(Errno::NOTSUP | Errno::PERM | Errno::ACCESS | Errno::INVAL) => complete = false,
            outcome => outcome?,
        }
    }
    Ok(complete)
}

pub fn times(status: &Stat) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: status.st_atime, tv_nsec: status.st_atime_nsec as _ },
        last_modification: Timespec { tv_sec: status.st_mtime, tv_nsec: status.st_mtime_nsec as _ },
    }
}

fn copy_file(from: Entry<'_>, to: Entry<'_>) -> io::Result<(OwnedFd, OwnedFd)> {
    let source = from.open()?;
    let copy = create_file(to)?;
    copy_data(&source, &copy)?;
    Ok((source.into(), copy.into()))
}

pub fn create_file(at: Entry<'_>) -> io::Result<File> {
    let creating = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(at.directory, at.name, creating, Mode::RUSR | Mode::WUSR)?.into())
}

pub fn copy_data(mut source: &File, mut copy: &File) -> io::Result<()> {
    for Range { start, end } in extents(source)? {
        source.seek(io::SeekFrom::Start(start))?;
        copy.seek(io::SeekFrom::Start(start))?;
        if io::copy(&mut source.take(end - start), &mut copy)? < end - start {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    copy.set_len(source.metadata()?.len())
}

/// The parts of a file that are no holes.
pub fn extents(file: &File) -> io::Result<Vec<Range<u64>>> {
    let mut extents = Vec::new();
    let mut end = 0;
    loop {
        let start = match fs::seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return Ok(extents),
            start => start?,
        };
        end = fs::seek(file, SeekFrom::Hole(start))?;
        extents.push(start..end);
    }
}
