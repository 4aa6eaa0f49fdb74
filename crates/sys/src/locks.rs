//! Shared locks on single bytes of a file or directory, held by an open file description.
//!
//! Unlike `flock` they cannot collide with a lock that a script takes on the same directory, and
//! one directory can carry many. The kernel drops them when their holder dies.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::check;

/// Takes a shared lock on the byte at offset `key`. That never waits.
pub fn share(file: BorrowedFd<'_>, key: u64) -> io::Result<()> {
    request(file, libc::F_OFD_SETLK, libc::F_RDLCK, key).map(drop)
}

/// Undoes [`share`].
pub fn release(file: BorrowedFd<'_>, key: u64) {
    let _ = request(file, libc::F_OFD_SETLK, libc::F_UNLCK, key);
}

/// Whether another open file description holds a lock for `key`.
pub fn is_held_by_another(file: BorrowedFd<'_>, key: u64) -> io::Result<bool> {
    Ok(request(file, libc::F_OFD_GETLK, libc::F_WRLCK, key)? != libc::F_UNLCK)
}

/// Returns the kind of lock that the kernel leaves in the request.
fn request(file: BorrowedFd<'_>, command: i32, kind: i32, key: u64) -> io::Result<i32> {
    let mut lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        // An offset is signed, and one past it must fit too.
        l_start: (key % (1 << 62)) as i64,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: these commands read and write one live `flock`.
    check(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) })?;
    Ok(lock.l_type.into())
}
