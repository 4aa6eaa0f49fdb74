//! `sync` and `syncfs` with a mark in an argument that the kernel ignores and a filter can see.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use crate::check;

/// The second argument of a flush that unladen's filters let through.
pub const REAL: u64 = u64::from_be_bytes(*b"unladen!");
/// The second argument of a `syncfs` that is a question to an enclosing supervisor.
pub const QUESTION: u64 = u64::from_be_bytes(*b"unladen?");
/// The second argument of a `syncfs` that has an enclosing supervisor flush what it has skipped.
pub const CATCH_UP: u64 = u64::from_be_bytes(*b"unladen.");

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

/// Flushes one file, even under an enclosing unladen.
pub fn file(file: BorrowedFd<'_>) -> io::Result<()> {
    marked(libc::SYS_fsync, file.as_raw_fd(), REAL)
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

/// Waits until an enclosing supervisor has flushed what it skipped, and returns how many of its
/// flushes have ever failed.
pub fn have_supervisor_catch_up() -> io::Result<u64> {
    // SAFETY: no pointers are passed.
    check(unsafe { libc::syscall(libc::SYS_syncfs, -1, CATCH_UP) }).map(|count| count as u64)
}

/// Starts to write a file's data, and does not wait. An overlay ignores this.
pub fn start_writing(file: BorrowedFd<'_>) {
    let _ = whole_range(file, libc::SYNC_FILE_RANGE_WRITE);
}

/// Reports any write to a file that has already failed, and starts none.
pub fn check_written(file: BorrowedFd<'_>) -> io::Result<()> {
    whole_range(file, libc::SYNC_FILE_RANGE_WAIT_BEFORE)
}

/// Has the mark as its fifth argument.
fn whole_range(file: BorrowedFd<'_>, flags: u32) -> io::Result<()> {
    let call = libc::c_long::from(linux_raw_sys::general::__NR_sync_file_range);
    // SAFETY: no pointers are passed.
    check(unsafe { libc::syscall(call, file.as_raw_fd(), 0u64, 0u64, flags, REAL) }).map(drop)
}

/// Has an ext4 or XFS filesystem stop at once, so that unmounting it writes nothing.
pub fn abandon(filesystem: BorrowedFd<'_>) -> io::Result<()> {
    const SHUT_DOWN: u32 = 0x8004_587d;
    const WITHOUT_FLUSHING: u32 = 2;
    // SAFETY: this request reads one 32-bit number.
    check(unsafe { libc::ioctl(filesystem.as_raw_fd(), SHUT_DOWN as _, &WITHOUT_FLUSHING) })
        .map(drop)
}
