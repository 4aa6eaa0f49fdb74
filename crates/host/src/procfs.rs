//! A `/proc` whose process ids are the ones that this process uses.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags, openat, readlinkat};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use rustix::process::Pid;

pub struct Procfs(OwnedFd);

impl Procfs {
    /// Uses `/proc`, or a private instance if that is missing or shows another PID namespace.
    pub fn open() -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        if let Ok(mounted) = rustix::fs::open("/proc", flags, Mode::empty()).map(Self)
            && let Ok(status) = mounted.status("self")
            && status.numbers("NSpid").count() <= 1
        {
            return Ok(mounted);
        }
        let context = fsopen("proc", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&context)?;
        Ok(Self(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?))
    }

    pub fn file(&self, path: &str, access: OFlags) -> io::Result<File> {
        Ok(openat(&self.0, path, access | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    /// At most the first `most` bytes of a file.
    pub fn read(&self, path: &str, most: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        self.file(path, OFlags::RDONLY)?.take(most).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn link(&self, path: &str) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(readlinkat(&self.0, path, Vec::new())?.into_bytes()).into())
    }

    pub fn status(&self, process: impl std::fmt::Display) -> io::Result<Status> {
        self.table(&format!("{process}/status"))
    }

    /// Any file whose lines are `KEY: VALUE`.
    pub fn table(&self, path: &str) -> io::Result<Status> {
        let bytes = self.read(path, u64::MAX)?;
        Ok(Status(String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// The soft and hard open-files limits of `thread`.
    pub fn open_files_limits(&self, thread: Pid) -> io::Result<(u64, u64)> {
        if let Ok(limits) = unladen_sys::process::open_files_limits(thread) {
            return Ok(limits);
        }
        // For another user's process that takes a capability, and this slower way does not.
        let table = self.read(&format!("{thread}/limits"), u64::MAX)?;
        let table = String::from_utf8_lossy(&table);
        let row = table.lines().find_map(|line| line.strip_prefix("Max open files"));
        let mut numbers = row.unwrap_or_default().split_whitespace().map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(soft)), Some(Ok(hard))) => Ok((soft, hard)),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    pub fn process_ids(&self) -> io::Result<Vec<u64>> {
        let entries = rustix::fs::Dir::new(self.file(".", OFlags::RDONLY)?)?.flatten();
        Ok(entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect())
    }
}

impl AsFd for Procfs {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The text of `/proc/PID/status`.
pub struct Status(String);

impl Status {
    pub fn text(&self, key: &str) -> &str {
        let mut lines = self.0.lines();
        lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap_or_default().trim()
    }

    /// A set of signals, with signal 1 as its lowest bit.
    pub fn signals(&self, key: &str) -> u64 {
        u64::from_str_radix(self.text(key), 16).unwrap_or(0)
    }

    pub fn numbers(&self, key: &str) -> impl Iterator<Item = u64> {
        self.text(key).split_whitespace().filter_map(|number| number.parse().ok())
    }
}
