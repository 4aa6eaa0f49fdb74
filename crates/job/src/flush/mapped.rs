//! Finding the file that an `msync` is for.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{OFlags, Statx};
use rustix::io::Errno;
use unladen_host::mounts::{Device, identify};
use unladen_sys::mappings::{self, Mapping};
use unladen_sys::seccomp::Trapped;

use crate::inspector::Inspector;

/// A write through a mapping moves the file's time only if it finds its page clean, and it is the
/// flush that cleans pages. So a skipped `msync` is made up for this soon...
pub(super) const DELAY: Duration = Duration::from_millis(5);
/// ...and one is skipped only while the file's time is no older than this.
const OLDEST_TIME: Duration = Duration::from_millis(100);

pub(super) struct MappedFile {
    pub status: Statx,
    /// Absolute, or relative to `/proc`.
    pub route: PathBuf,
    pub path: PathBuf,
}

/// `None` unless the call would succeed, and skipping it would change nothing but the disk.
pub(super) fn file(trapped: &Trapped, inspector: &Inspector) -> io::Result<Option<MappedFile>> {
    let [address, length, flags, ..] = trapped.arguments;
    let procfs = inspector.procfs();
    let thread = trapped.thread;
    if !address.is_multiple_of(rustix::param::page_size() as u64) {
        return Ok(None);
    }
    // With this flag a locked page gives EBUSY.
    if flags as i32 & libc::MS_INVALIDATE != 0
        && procfs.status(thread)?.numbers("VmLck").next() != Some(0)
    {
        return Ok(None);
    }
    let maps = format!("{thread}/maps");
    let mut maps = inspector.with_access(thread, || procfs.file(&maps, OFlags::RDONLY))?;
    let mapping = match mappings::query(maps.as_fd(), address) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NOTTY) => {
            let mut table = Vec::new();
            maps.read_to_end(&mut table)?;
            table.split(|&byte| byte == b'\n').find_map(|line| covering(line, address))
        }
        mapping => mapping.ok(),
    };
    // A range that goes further may have a gap, which gives ENOMEM.
    let Some(mapping) = mapping.filter(|m| m.is_shared && length <= m.end - address) else {
        return Ok(None);
    };
    // The path is from our root if the file can be reached from there, and otherwise from theirs.
    let mut from_their_root = OsString::from(format!("{thread}/root"));
    from_their_root.push(&mapping.path);
    let routes = [mapping.path.clone(), from_their_root.into()];
    Ok(routes.into_iter().find_map(|route| {
        let status = inspector.with_access(thread, || identify(procfs, &route)).ok()?;
        let found = is_file_of(&status, &mapping) && has_recent_time(&status);
        found.then(|| MappedFile { status, route, path: mapping.path.clone() })
    }))
}

fn is_file_of(status: &Statx, mapping: &Mapping) -> bool {
    let device = Device(mapping.device.0, mapping.device.1);
    // On btrfs and overlayfs a file's own device is made up, and `maps` shows its filesystem's.
    status.stx_ino == mapping.inode && (Device::of(status) == device || status.stx_dev_major == 0)
}

fn has_recent_time(status: &Statx) -> bool {
    let since_epoch =
        Duration::new(status.stx_mtime.tv_sec.max(0) as u64, status.stx_mtime.tv_nsec);
    let age = SystemTime::UNIX_EPOCH.checked_add(since_epoch).and_then(|time| time.elapsed().ok());
    age.is_some_and(|age| age <= OLDEST_TIME)
}

/// Reads a line of `/proc/PID/maps`, if it is the one for `address`.
fn covering(line: &[u8], address: u64) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    let end = hex(end)?;
    if !(hex(start)?..end).contains(&address) {
        return None;
    }
    let is_shared = text()?.ends_with('s');
    let _offset = text()?;
    let (major, minor) = text()?.split_once(':')?;
    let inode = text()?.parse().ok()?;
    let path = Path::new(OsStr::from_bytes(fields.next()?.trim_ascii_start())).into();
    Some(Mapping { end, is_shared, device: (hex(major)? as u32, hex(minor)? as u32), inode, path })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_line_covers_its_own_range_alone(
            start in 0..1u64 << 47, pages in 1..99u64, inode: u64, path in "/[a-z é]{0,9}[a-z]"
        ) {
            let end = start + pages * 4096;
            let line = format!("{start:08x}-{end:08x} rw-s 00001000 fe:1a {inode}      {path}");
            let whole = Mapping { end, is_shared: true, device: (254, 26), inode, path: path.into() };
            prop_assert_eq!(covering(line.as_bytes(), start), Some(whole));
            prop_assert_eq!(covering(line.as_bytes(), end), None);
            prop_assert_eq!(covering(line.as_bytes(), start.wrapping_sub(1)), None);
        }
    }
}
