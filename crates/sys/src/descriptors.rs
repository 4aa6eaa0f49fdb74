//! Descriptors known only by number. Nothing here loops up to the open-files limit.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Mutex;

use crate::check;
use crate::process::exit_now;

/// What systemd tells a service about its sockets, which the service's commands must not inherit.
pub const ACTIVATION_VARIABLES: [&str; 5] =
    ["LISTEN_PID", "LISTEN_PIDFDID", "LISTEN_FDS", "LISTEN_FDNAMES", "NOTIFY_SOCKET"];

/// The descriptors above the standard streams that this process was started with. Needs `/proc`.
///
/// They are told from our own by lacking close-on-exec, which std and this workspace always set.
pub fn inherited() -> io::Result<Vec<RawFd>> {
    Ok(open()?.into_iter().filter(|&number| is_inherited(number)).collect())
}

fn is_inherited(number: RawFd) -> bool {
    // SAFETY: F_GETFD takes no pointer and changes nothing.
    number > 2 && unsafe { libc::fcntl(number, libc::F_GETFD) } == 0
}

static ADOPTING: Mutex<()> = Mutex::new(());

/// Takes ownership of the sockets that systemd, or a client, started this process with.
pub fn activated() -> io::Result<Vec<OwnedFd>> {
    let _alone = ADOPTING.lock();
    let inherited = (3..).take_while(|&number| is_inherited(number)).count();
    let numbers = sd_notify::listen_fds()?;
    if numbers.len() > inherited {
        return Err(io::Error::from_raw_os_error(libc::EBADF));
    }
    // SAFETY: they count from 3, so each was inherited, and nothing in this process owns such a
    // descriptor. `listen_fds` has set close-on-exec, so none will pass for one again.
    Ok(numbers.map(|number| unsafe { OwnedFd::from_raw_fd(number) }).collect())
}

/// Takes ownership of an inherited descriptor, which only one caller can.
pub fn adopt(number: RawFd) -> io::Result<OwnedFd> {
    let _alone = ADOPTING.lock();
    if !is_inherited(number) {
        return Err(io::Error::from_raw_os_error(libc::EBADF));
    }
    // SAFETY: nothing in this process owns an inherited descriptor, and with close-on-exec set it
    // will not pass for one again.
    unsafe {
        check(libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(number))
    }
}

/// Asks for the flags of any descriptor number, which is one step of a typical sweep.
pub fn is_open(number: RawFd) -> bool {
    // SAFETY: F_GETFD takes no pointer and changes nothing.
    unsafe { libc::fcntl(number, libc::F_GETFD) != -1 }
}

fn open() -> io::Result<Vec<RawFd>> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// Closes every descriptor that [`inherited`] lists, but those `spared`.
pub fn close_inherited_except(spared: &[RawFd]) -> io::Result<()> {
    for number in inherited()?.into_iter().filter(|number| !spared.contains(number)) {
        // SAFETY: nothing in this process owns an inherited descriptor.
        unsafe { libc::close(number) };
    }
    Ok(())
}

/// Makes an inherited descriptor refer to what `new` refers to.
pub fn replace_inherited(number: RawFd, new: BorrowedFd<'_>) -> io::Result<()> {
    if !is_inherited(number) {
        return Err(io::Error::from_raw_os_error(libc::EBADF));
    }
    // SAFETY: nothing in this process owns an inherited descriptor.
    check(unsafe { libc::dup2(new.as_raw_fd(), number) }).map(drop)
}

/// Has the next `exec` close every descriptor above the standard streams but those `spared`.
pub fn close_on_exec_except(spared: &[RawFd]) -> io::Result<()> {
    // SAFETY: this flag closes nothing, so owned descriptors stay valid.
    unsafe { apply_except(spared, libc::CLOSE_RANGE_CLOEXEC) }
}

/// Lets go of the standard streams and every descriptor but those `kept`, runs `rest`, and exits.
///
/// For a forked helper, which must not hold open the pipes and locks of the process it came from.
/// `rest` may use no older descriptor than those `kept`.
pub fn shed_and_finish(kept: &[RawFd], rest: impl FnOnce()) -> ! {
    for stream in 0..=2 {
        let _ = release_stream(stream);
    }
    // SAFETY: the owners of the closed descriptors are in frames that are never returned to, so
    // they neither use nor close them again.
    let _ = unsafe { apply_except(kept, 0) };
    rest();
    exit_now(0)
}

/// Lets go of all that this process inherited, the standard streams too, and keeps what it opened.
pub fn release_inherited() {
    let _ = close_inherited_except(&[]);
    let _ = (0..=2).try_for_each(release_stream);
}

/// Lets go of standard stream 0, 1 or 2, leaving its number taken.
pub fn release_stream(stream: RawFd) -> io::Result<()> {
    assert!((0..=2).contains(&stream));
    // A pipe with no writer stands in for /dev/null, which a chroot may lack.
    let (placeholder, _) = io::pipe()?;
    // SAFETY: the stream's number stays valid throughout, as std requires.
    check(unsafe { libc::dup2(placeholder.as_raw_fd(), stream) }).map(drop)
}

/// Calls `close_range` on everything above the standard streams but `spared`.
///
/// # Safety
/// With no `flags` the descriptors are closed, so no owner may use one of them again.
unsafe fn apply_except(spared: &[RawFd], flags: u32) -> io::Result<()> {
    let ranges = ranges_around(spared).into_iter().try_for_each(|(first, last)| {
        // SAFETY: no pointers are passed, and the caller answers for what is closed.
        check(unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) }).map(drop)
    });
    if ranges.is_err() {
        // Kernels before 5.11 and some container profiles refuse the call or its flag.
        for number in open()?.into_iter().filter(|n| *n > 2 && !spared.contains(n)) {
            // SAFETY: as above.
            unsafe {
                match flags {
                    0 => libc::close(number),
                    _ => libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC),
                }
            };
        }
    }
    Ok(())
}

fn ranges_around(spared: &[RawFd]) -> Vec<(u32, u32)> {
    let mut spared: Vec<u32> = spared.iter().filter_map(|&n| n.try_into().ok()).collect();
    spared.sort_unstable();
    let mut ranges = Vec::new();
    let mut first = 3;
    for number in spared {
        if number > first {
            ranges.push((first, number - 1));
        }
        first = first.max(number + 1);
    }
    ranges.push((first, u32::MAX));
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_leave_out_exactly_the_spared() {
        assert_eq!(ranges_around(&[]), [(3, u32::MAX)]);
        assert_eq!(ranges_around(&[9, 3, -1, 1, 9, 10, 5]), [(4, 4), (6, 8), (11, u32::MAX)]);
    }
}
