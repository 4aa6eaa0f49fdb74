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

    /// Waits for a call. `None` means that no process is left under the filter.
    pub fn receive(&self) -> io::Result<Option<Trapped>> {
        loop {
            // SAFETY: the structure holds only integers, and the kernel wants it zeroed.
            let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: this request fills in one `seccomp_notif`.
            let status = unsafe {
                libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice)
            };
            if let Err(error) = check(status) {
                match error.raw_os_error() {
                    Some(libc::ENOENT) if self.is_deserted() => return Ok(None),
                    // A signal took the caller away before we got to it.
                    Some(libc::ENOENT | libc::EINTR) => continue,
                    _ => return Err(error),
                }
            }
            let known = identify(notice.data.arch, notice.data.nr as u32);
            let (Some((call, width)), Some(thread)) = (known, Pid::from_raw(notice.pid as i32))
            else {
                self.send(notice.id, Answer::Proceed);
                continue;
            };
            let arguments = notice.data.args.map(|register| width.narrow(register));
            return Ok(Some(Trapped { id: notice.id, thread, call, width, arguments }));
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

    /// Lets the caller go on. It may have been killed meanwhile, which is no error.
    pub fn answer(&self, trapped: &Trapped, answer: Answer) {
        self.send(trapped.id, answer);
    }

    fn send(&self, id: u64, answer: Answer) {
        let (val, flags) = match answer {
            Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Return(value) => (value, 0),
        };
        let response = libc::seccomp_notif_resp { id, val, error: 0, flags };
        // SAFETY: this request reads one `seccomp_notif_resp`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}
