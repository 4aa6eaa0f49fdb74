//! `sync` and `syncfs` with a mark in an argument that the kernel ignores and a filter can see.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use crate::check;

/// The second argument of a flush that unladen's filters let through.
pub const REAL: u64 = u64::from_be_bytes(*b"unladen!");
/// The second argument of a `syncfs` that is a question to an enclosing supervisor.
pub const QUESTION: u64 = u64::from_be_bytes(*b"unladen?");

/// Above the largest `fs.nr_open`, so never open.
const IMPOSSIBLE: RawFd = RawFd::MAX;

fn marked(call: libc::c_long, descriptor: RawFd, mark: u64) -> io::Result<()> {
    // SAFETY: the callers' flushes take no pointers and change no descriptor.
    check(unsafe { libc::syscall(call, descriptor, mark) }).map(drop)
}

/// Flushes the filesystem that `file` is on, even under an enclosing unladen.
pub fn filesystem(file: BorrowedFd<'_>) -> io::Result<()> {
    marked(libc::SYS_syncfs, file.as_raw_fd(), REAL)
}

/// Flushes every filesystem and block device, even under an enclosing unladen.
pub fn everything() {
    // The kernel reports no errors from `sync`.
    let _ = marked(libc::SYS_sync, 0, REAL);
}

/// Whether a filter answers this process's ordinary flushes without looking at them.
pub fn ordinary_ones_are_dropped() -> bool {
    marked(libc::SYS_fsync, IMPOSSIBLE, 0).is_ok()
}

/// Whether some other program's filter drops even the flushes of this module.
pub fn real_ones_are_dropped() -> bool {
    marked(libc::SYS_syncfs, IMPOSSIBLE, REAL).is_ok()
}

/// Has an enclosing supervisor describe itself in `buffer`. `None` if there is none.
pub fn ask_supervisor(buffer: &mut [u8]) -> Option<&[u8]> {
    // SAFETY: the kernel ignores the pointer, and a supervisor writes at most the length given.
    let length =
        unsafe { libc::syscall(libc::SYS_syncfs, -1, QUESTION, buffer.as_mut_ptr(), buffer.len()) };
    buffer.get(..usize::try_from(length).ok()?).filter(|answer| !answer.is_empty())
}

/// Has an ext4 or XFS filesystem stop at once, so that unmounting it writes nothing.
pub fn abandon(filesystem: BorrowedFd<'_>) -> io::Result<()> {
    const SHUT_DOWN: u32 = 0x8004_587d;
    const WITHOUT_FLUSHING: u32 = 2;
    // SAFETY: this request reads one 32-bit number.
    check(unsafe { libc::ioctl(filesystem.as_raw_fd(), SHUT_DOWN as _, &WITHOUT_FLUSHING) })
        .map(drop)
}
