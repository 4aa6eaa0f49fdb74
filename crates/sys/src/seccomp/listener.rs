//! Receiving and answering trapped calls.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;

use super::calls::{Call, Width, identify};
use crate::check;

const SYNC_WAKE_UP: libc::c_ulong = 1;

/// A call that waits for its [`Answer`].
#[derive(Clone, Copy, Debug)]
pub struct Trapped {
    id: u64,
    /// The calling thread.
    pub thread: Pid,
    /// The call.
    pub call: Call,
    /// The caller's word size.
    pub width: Width,
    /// The six argument registers.
    pub arguments: [u64; 6],
}

/// How a trapped call ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The kernel carries it out as if it had not been trapped.
    Proceed,
    /// It returns this value and does nothing.
    Return(i64),
    /// It fails with this error number and does nothing.
    Fail(i32),
}

/// What a [`Listener`] woke for.
#[derive(Clone, Copy, Debug)]
pub enum Notification {
    /// A call.
    Trapped(Trapped),
    /// A signal took a caller away before we got to it. The kernel does not say who that was.
    Withdrawn,
    /// No process is left under the filter.
    Deserted,
}

/// The receiving end of a filter. Once it is closed, trapped calls fail with `ENOSYS`.
pub struct Listener(OwnedFd);

impl Listener {
    /// Takes the descriptor that [`Filter::install`](super::Filter::install) returned.
    pub fn new(descriptor: OwnedFd) -> Self {
        // From 6.6 the caller can hand its CPU straight to us, which is several times quicker.
        // SAFETY: this request takes an integer.
        unsafe {
            libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        Self(descriptor)
    }

    /// Waits for a call. Several threads may wait at once.
    pub fn receive(&self) -> io::Result<Notification> {
        loop {
            // SAFETY: the structure holds only integers, and the kernel wants it zeroed.
            let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: this request fills in one `seccomp_notif`.
            let status = unsafe {
                libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice)
            };
            if let Err(error) = check(status) {
                match error.raw_os_error() {
                    Some(libc::ENOENT) if self.is_deserted() => return Ok(Notification::Deserted),
                    Some(libc::ENOENT) => return Ok(Notification::Withdrawn),
                    Some(libc::EINTR) => continue,
                    _ => return Err(error),
                }
            }
            let known = identify(notice.data.arch, notice.data.nr as u32);
            let (Some((call, width)), Some(thread)) = (known, Pid::from_raw(notice.pid as i32))
            else {
                self.send(notice.id, Answer::Proceed)?;
                continue;
            };
            let arguments = notice.data.args.map(|register| width.narrow(register));
            let trapped = Trapped { id: notice.id, thread, call, width, arguments };
            return Ok(Notification::Trapped(trapped));
        }
    }

    fn is_deserted(&self) -> bool {
        let mut events = [PollFd::new(&self.0, PollFlags::IN)];
        poll(&mut events, Some(&Timespec::default())).is_ok()
            && events[0].revents().contains(PollFlags::HUP)
    }

    /// Whether the caller still waits, which shows that its thread id has not been reused.
    pub fn is_waiting(&self, trapped: &Trapped) -> bool {
        // SAFETY: this request reads one `u64`.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &trapped.id) == 0
        }
    }

    /// Lets the caller go on, and says whether it was still waiting.
    pub fn answer(&self, trapped: &Trapped, answer: Answer) -> io::Result<bool> {
        self.send(trapped.id, answer)
    }

    fn send(&self, id: u64, answer: Answer) -> io::Result<bool> {
        let mut response = libc::seccomp_notif_resp { id, val: 0, error: 0, flags: 0 };
        match answer {
            Answer::Proceed => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Answer::Return(value) => response.val = value,
            Answer::Fail(number) => response.error = -number,
        }
        loop {
            // SAFETY: this request reads one `seccomp_notif_resp`.
            let status = unsafe {
                libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response)
            };
            match check(status) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
                sent => return sent.map(|_| true),
            }
        }
    }
}
