//! Signals as numbers, read from a descriptor. No handler is ever installed.

use std::io;
use std::mem::{size_of, zeroed};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::{null, null_mut};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::process::{DumpableBehavior, Pid, getpid, set_dumpable_behavior};

use crate::check;

pub(crate) fn set_of(signal: Option<i32>) -> libc::sigset_t {
    // SAFETY: all zeroes is the empty set, and both calls write only to that set.
    unsafe {
        let mut set = zeroed();
        match signal {
            Some(signal) => libc::sigaddset(&mut set, signal),
            None => libc::sigfillset(&mut set),
        };
        set
    }
}

fn change_mask(how: i32, set: &libc::sigset_t) -> libc::sigset_t {
    let mut old = *set;
    // SAFETY: both pointers are to live sets.
    unsafe { libc::sigprocmask(how, set, &mut old) };
    old
}

/// Whether this process ignores `signal`, as it does SIGHUP under nohup.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Ignores `signal`, or gives it its default action.
pub fn set_ignored(signal: i32, ignored: bool) {
    // SAFETY: neither disposition runs code of ours.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// The signal state that [`block_all`] replaced.
#[derive(Clone, Copy)]
pub struct Inherited {
    mask: libc::sigset_t,
    ignored_children: bool,
}

impl Inherited {
    /// Puts the state back. Pending signals are delivered now.
    pub fn restore(&self) {
        set_ignored(libc::SIGCHLD, self.ignored_children);
        change_mask(libc::SIG_SETMASK, &self.mask);
    }

    /// Has the command's process start with this state.
    pub fn pass_to(self, command: &mut Command) -> &mut Command {
        let restore = move || {
            self.restore();
            Ok(())
        };
        // SAFETY: the closure makes two system calls and neither allocates nor locks.
        unsafe { command.pre_exec(restore) }
    }
}

/// Blocks every signal, and makes children waitable even if the caller ignored SIGCHLD.
pub fn block_all() -> Inherited {
    let mask = change_mask(libc::SIG_BLOCK, &set_of(None));
    Inherited { mask, ignored_children: make_children_waitable() }
}

/// Like [`block_all`], for just these signals. Threads that start afterwards block them too.
pub fn block(signals: &[i32]) -> Inherited {
    let inherited = current();
    for &signal in signals {
        change_mask(libc::SIG_BLOCK, &set_of(Some(signal)));
    }
    make_children_waitable();
    inherited
}

/// The present state, to go back to after a later [`block_all`].
pub fn current() -> Inherited {
    let inherited = block_all();
    inherited.restore();
    inherited
}

/// Stops ignoring SIGCHLD, under which exit statuses are lost. Returns whether it was ignored.
pub fn make_children_waitable() -> bool {
    let ignored = is_ignored(libc::SIGCHLD);
    if ignored {
        set_ignored(libc::SIGCHLD, false);
    }
    ignored
}

/// Where a signal came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A process; `None` if it is outside our PID namespace.
    Process(Option<Pid>),
    /// The kernel itself, as for a terminal's keys or a timer.
    Kernel,
    /// An event on a descriptor or a child.
    Event,
}

/// One signal taken from a [`Queue`].
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// The signal's number.
    pub number: i32,
    /// Who sent it.
    pub origin: Origin,
}

/// The blocked signals of this process, as a descriptor to poll.
pub struct Queue(OwnedFd);

impl Queue {
    /// Opens the queue.
    pub fn open() -> io::Result<Self> {
        Self::over(&set_of(None))
    }

    /// Opens a queue of just these signals.
    pub fn of(signals: &[i32]) -> io::Result<Self> {
        let mut set = set_of(signals.first().copied());
        for &signal in signals {
            // SAFETY: the call writes only to the live set.
            unsafe { libc::sigaddset(&mut set, signal) };
        }
        Self::over(&set)
    }

    fn over(set: &libc::sigset_t) -> io::Result<Self> {
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the set is live, and the new descriptor has no other owner.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(check(libc::signalfd(-1, set, flags))?) }))
    }

    /// Takes a pending signal, without waiting.
    pub fn take(&self) -> Option<Received> {
        // SAFETY: the structure holds only integers, and the kernel writes at most its size.
        let info = unsafe {
            let mut info: libc::signalfd_siginfo = zeroed();
            let size = size_of::<libc::signalfd_siginfo>();
            check(libc::read(self.0.as_raw_fd(), (&raw mut info).cast(), size)).ok()?;
            info
        };
        let origin = match info.ssi_code {
            libc::SI_USER | libc::SI_QUEUE | libc::SI_TKILL => {
                Origin::Process(Pid::from_raw(info.ssi_pid as i32))
            }
            libc::SI_KERNEL => Origin::Kernel,
            _ => Origin::Event,
        };
        Some(Received { number: info.ssi_signo as i32, origin })
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Takes one instance of a blocked signal, and says whether there was one.
pub fn take_pending(signal: i32) -> bool {
    let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the set and the time-out are live, and the details may be declined with null.
    unsafe { libc::sigtimedwait(&set_of(Some(signal)), null_mut(), &now) == signal }
}

/// Whether a blocked signal is waiting. It stays so.
pub fn is_pending(signal: i32) -> bool {
    let mut pending = set_of(Some(signal));
    // SAFETY: the pointers are to a live set.
    unsafe { libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal) == 1 }
}

/// Sends any signal, real-time ones included, to one process.
pub fn send(process: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: no pointers are passed.
    check(unsafe { libc::kill(process.as_raw_pid(), signal) }).map(drop)
}

/// Queues a signal for this process. A real-time one fails if too many are pending.
pub fn queue_for_self(signal: i32) -> bool {
    // SAFETY: the value is only carried, and never read as a pointer.
    unsafe { libc::sigqueue(libc::getpid(), signal, libc::sigval { sival_ptr: null_mut() }) == 0 }
}

/// Sends a signal to the process group that `leader` leads. Fails if it leads none.
pub fn send_to_group(leader: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: no pointers are passed.
    check(unsafe { libc::killpg(leader.as_raw_pid(), signal) }).map(drop)
}

/// Stops this process with `signal` until it is continued or `waker` becomes readable.
pub fn stop_until_readable(signal: i32, waker: BorrowedFd<'_>) -> io::Result<()> {
    let choose_signal = linux_raw_sys::general::F_SETSIG as i32;
    // SAFETY: both commands take an integer.
    unsafe {
        check(libc::fcntl(waker.as_raw_fd(), libc::F_SETOWN, libc::getpid()))?;
        check(libc::fcntl(waker.as_raw_fd(), choose_signal, libc::SIGCONT))?;
    }
    let flags = fcntl_getfl(waker)?;
    fcntl_setfl(waker, flags | OFlags::ASYNC)?;
    if poll(&mut [PollFd::new(&waker, PollFlags::IN)], Some(&Timespec::default()))? == 0 {
        act_on(signal);
    }
    Ok(fcntl_setfl(waker, flags)?)
}

/// Ends this process with `signal`, or with 128 plus its number where the kernel spares PID 1.
pub fn die_by(signal: i32) -> ! {
    // A core of ours would overwrite the job's.
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    act_on(signal);
    crate::process::exit_now(128u8.wrapping_add(signal as u8))
}

/// Suffers the default action of `signal`.
fn act_on(signal: i32) {
    set_ignored(signal, false);
    let _ = send(getpid(), signal);
    let mask = change_mask(libc::SIG_UNBLOCK, &set_of(Some(signal)));
    change_mask(libc::SIG_SETMASK, &mask);
}
