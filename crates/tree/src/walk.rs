//! Walking directory trees by descriptor, following no symbolic link and crossing no mount.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, RawDir, Stat, fchmod, fstat, openat, statat, unlinkat,
};
use rustix::io::Errno;
use unladen_host::mounts::identify;

/// Each level costs two descriptors and a stack frame.
pub const DEEPEST: usize = 400;
/// Holds the stores that are inside the scratch directory itself. The job is not shown it.
pub const INNER_PARENT: &str = ".unladen-stores";

/// An entry of an open directory.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub directory: BorrowedFd<'a>,
    pub name: &'a OsStr,
}

impl Entry<'_> {
    pub fn status(self) -> io::Result<Stat> {
        Ok(statat(self.directory, self.name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Opens a regular file to read, and does not wait if it has become a FIFO.
    pub fn open(self) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(openat(self.directory, self.name, flags, Mode::empty())?.into())
    }

    /// For the calls that take no directory.
    pub fn path(self) -> PathBuf {
        handle(self.directory).join(self.name)
    }
}

pub fn is_directory(status: &Stat) -> bool {
    FileType::from_raw_mode(status.st_mode).is_dir()
}

/// When its data or its metadata last changed.
pub fn changed_at(status: &Stat) -> SystemTime {
    SystemTime::UNIX_EPOCH
        + Duration::new(status.st_ctime.max(0) as u64, status.st_ctime_nsec as u32)
}

/// Whether it is an overlay's record of a deletion.
pub fn is_whiteout(status: &Stat) -> bool {
    FileType::from_raw_mode(status.st_mode).is_char_device() && status.st_rdev == 0
}

pub fn make_whiteout(at: Entry<'_>) -> io::Result<()> {
    Ok(rustix::fs::mknodat(at.directory, at.name, FileType::CharacterDevice, Mode::empty(), 0)?)
}

/// A path by which the kernel finds exactly this open file, even once a mount hides it.
pub fn handle(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

pub fn open_directory(parent: impl AsFd, name: impl AsRef<Path>) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(parent, name.as_ref(), flags, Mode::empty())?)
}

pub fn make_directory(parent: impl AsFd, name: impl AsRef<Path>) -> io::Result<OwnedFd> {
    rustix::fs::mkdirat(&parent, name.as_ref(), Mode::RWXU)?;
    open_directory(parent, name)
}

/// Unlike `readdir`, this fails on a directory that was removed, or whose lower half was.
pub fn first_entries(directory: impl AsFd, most: usize) -> io::Result<Vec<OsString>> {
    let mut buffer = Vec::with_capacity(32 << 10);
    let mut entries = RawDir::new(open_directory(directory, ".")?, buffer.spare_capacity_mut());
    let mut names = Vec::new();
    while names.len() < most
        && let Some(entry) = entries.next()
    {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(OsStr::from_bytes(name).into()),
        }
    }
    Ok(names)
}

pub fn entries(directory: impl AsFd) -> io::Result<Vec<OsString>> {
    first_entries(directory, usize::MAX)
}

fn is_empty(directory: impl AsFd) -> io::Result<bool> {
    Ok(first_entries(directory, 1)?.is_empty())
}

pub fn is_same_mount(one: impl AsFd, other: impl AsFd) -> io::Result<bool> {
    Ok(identify(one, "".as_ref())?.stx_mnt_id == identify(other, "".as_ref())?.stx_mnt_id)
}

pub fn too_deep() -> io::Error {
    io::Error::other(format!("it is more than {DEEPEST} directories deep"))
}

/// Names the file at fault, or as much of its path as a reader can use.
pub fn blame(path: &Path, cause: io::Error) -> io::Error {
    let path = path.to_string_lossy();
    io::Error::new(cause.kind(), format!("{path:.300}: {}", unladen_sys::reason(&cause)))
}

/// Removes a file or a tree of any depth, read-only directories included.
pub fn remove(parent: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
    match unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => {}
        Err(Errno::NOENT) => return Ok(()),
        outcome => return Ok(outcome?),
    }
    let top = open_to_empty(parent, name)?;
    while !is_empty(&top)? {
        clear(top.as_fd(), top.as_fd(), 0)?;
    }
    Ok(unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}

/// Empties `directory`. What lies too deep is moved up into `top`, for the next pass.
fn clear(directory: BorrowedFd<'_>, top: BorrowedFd<'_>, depth: usize) -> io::Result<()> {
    for name in entries(directory)? {
        match unlinkat(directory, &name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {}
            Ok(()) | Err(Errno::NOENT) => continue,
            Err(error) => return Err(error.into()),
        }
        let inner = open_to_empty(directory, &name)?;
        if depth == DEEPEST {
            rustix::fs::renameat(directory, &name, top, unique_name("deep"))?;
        } else {
            clear(inner.as_fd(), top, depth + 1)?;
            unlinkat(directory, &name, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(())
}

fn open_to_empty(parent: BorrowedFd<'_>, name: &OsStr) -> io::Result<OwnedFd> {
    let directory = open_directory(parent, name).or_else(|_| {
        // Through a descriptor, since `chmod` would follow a link put there.
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let unreadable = openat(parent, name, flags, Mode::empty())?;
        let _ = rustix::fs::chmod(handle(&unreadable), Mode::RWXU);
        open_directory(unreadable, ".")
    })?;
    if !is_same_mount(parent, &directory)? {
        return Err(Errno::XDEV.into());
    }
    if !Mode::from_raw_mode(fstat(&directory)?.st_mode).contains(Mode::RWXU) {
        // If it is someone else's, removing its entries will say so.
        let _ = fchmod(&directory, Mode::RWXU);
    }
    Ok(directory)
}

pub fn unique_name(prefix: &str) -> OsString {
    format!("{prefix}-{:016x}", fastrand::u64(..)).into()
}

/// Shows `visitor` the file at `path` and all beneath it, except what cannot be read.
pub fn visit(parent: BorrowedFd<'_>, path: &Path, visitor: &mut impl FnMut(&Stat)) {
    visit_at(parent, path, visitor, 0);
}

fn visit_at(parent: BorrowedFd<'_>, path: &Path, visitor: &mut impl FnMut(&Stat), depth: usize) {
    let Ok(status) = statat(parent, path, AtFlags::SYMLINK_NOFOLLOW) else { return };
    visitor(&status);
    if is_directory(&status)
        && depth < DEEPEST
        && let Ok(directory) = open_directory(parent, path)
    {
        for name in entries(&directory).unwrap_or_default() {
            visit_at(directory.as_fd(), name.as_ref(), visitor, depth + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removal_has_no_depth_limit_and_follows_no_link() {
        let temporary = tempfile::tempdir().unwrap();
        let parent = open_directory(rustix::fs::CWD, temporary.path()).unwrap();
        std::fs::write(temporary.path().join("bystander"), "").unwrap();
        let mut level = make_directory(&parent, "tree").unwrap();
        for _ in 0..3 * DEEPEST {
            let next = make_directory(&level, "d").unwrap();
            rustix::fs::symlinkat(temporary.path(), &level, "link").unwrap();
            fchmod(&level, Mode::RUSR | Mode::XUSR).unwrap();
            level = next;
        }
        fchmod(&level, Mode::empty()).unwrap();
        remove(parent.as_fd(), "tree".as_ref()).unwrap();
        assert_eq!(entries(&parent).unwrap(), ["bystander"]);
    }
}
