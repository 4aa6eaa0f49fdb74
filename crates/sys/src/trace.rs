//! ptrace, for following a process tree that stops only where a seccomp filter says.
//!
//! A task can be killed at any moment, so a request about one may fail with nothing being wrong.

use std::io;
use std::mem::{size_of, zeroed};
use std::time::Duration;

use libc::{c_long, c_uint};
use rustix::process::Pid;

use crate::check;
use crate::seccomp::{Call, TRACE_MARK, Width, identify};
use crate::signal::set_of;

/// Why a task waits for its tracer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It is at a system call, which [`system_call`] describes.
    Call,
    /// It has made a process or a thread, which [`other_task`] names.
    Forked,
    /// It has become a new program. [`other_task`] names the thread that it was.
    Executed,
    /// This signal is about to be delivered, if it is passed to [`resume`].
    Signal(i32),
    /// Job control has stopped it, and it must be [left stopped](leave_stopped).
    JobControl,
    /// It is new, or has been continued.
    Woken,
}

/// What has happened to a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It waits to be resumed.
    Stopped(Stop),
    /// It is dead, and is reported again until it is [released](release).
    Ended {
        /// Whether a signal killed it.
        by_signal: bool,
    },
}

/// Where a task is in a system call.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// One of our filter's rules has matched.
    Filtered(Invocation),
    /// Another program's filter has asked for a tracer. See [`refuse`].
    FilteredByOther,
    /// It is about to make this call, or one that [`Call`] does not list.
    Entering(Option<Invocation>),
    /// The call has ended with this result, or with a negated error number.
    Returned(i64),
}

/// A system call and its arguments.
#[derive(Clone, Copy, Debug)]
pub struct Invocation {
    /// The call.
    pub call: Call,
    /// The caller's word size.
    pub width: Width,
    /// The six argument registers.
    pub arguments: [u64; 6],
}

/// Makes a request whose last two arguments are numbers.
pub(crate) fn request(request: c_uint, task: Pid, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: with the callers' requests the kernel touches no memory of this process.
    check(unsafe { libc::ptrace(request, task.as_raw_pid(), address, data) }).map(drop)
}

/// Starts to trace `process` and all that it starts. They are killed if this process ends.
pub fn seize(process: Pid) -> io::Result<()> {
    let options = libc::PTRACE_O_TRACESECCOMP
        | libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_EXITKILL;
    request(libc::PTRACE_SEIZE, process, 0, options as usize)
}

/// Lets a task go on, delivering `signal` if it is not 0. With `step` it stops again on entering
/// or leaving any system call.
pub fn resume(task: Pid, step: bool, signal: i32) {
    let how = if step { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
    let _ = request(how, task, 0, signal as usize);
}

/// Leaves a task to wait for SIGCONT, as it would if it were not traced.
pub fn leave_stopped(task: Pid) {
    let _ = request(libc::PTRACE_LISTEN, task, 0, 0);
}

/// Stops tracing a task, and lets it go on without the signal that it stopped for.
pub fn detach(task: Pid) {
    let _ = request(libc::PTRACE_DETACH, task, 0, 0);
}

/// Whether a [`Stop::Signal`] is for an instruction that will fail again if it is tried again.
pub fn is_fault(task: Pid, signal: i32) -> bool {
    // SAFETY: the structure holds only integers, and this request fills it in.
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE].contains(&signal)
        && unsafe {
            let mut info: libc::siginfo_t = zeroed();
            libc::ptrace(libc::PTRACE_GETSIGINFO, task.as_raw_pid(), 0, &raw mut info);
            info.si_code > 0
        }
}

pub(crate) fn wait(task: Option<Pid>, options: i32) -> io::Result<Option<(Pid, i32, i32)>> {
    let (which, id) = task.map_or((libc::P_ALL, 0), |task| (libc::P_PID, task.as_raw_pid() as u32));
    // SAFETY: the structure holds only integers, and `waitid` fills in the fields that are read.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        check(libc::waitid(which, id, &mut info, options | libc::__WALL))?;
        Ok(Pid::from_raw(info.si_pid()).map(|task| (task, info.si_code, info.si_status())))
    }
}

/// Waits for the SIGCHLD, which must be blocked, that comes with a change, and returns the task that
/// it names. The signals of changes that come close together merge.
pub fn await_event(timeout: Duration) -> Option<Pid> {
    let timeout =
        libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: the structure holds only integers, and all three pointers are to live values.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        check(libc::sigtimedwait(&set_of(Some(libc::SIGCHLD)), &mut info, &timeout)).ok()?;
        Pid::from_raw(info.si_pid().max(0))
    }
}

const LOOK: i32 = libc::WEXITED | libc::WNOWAIT | libc::WNOHANG;

/// What has happened to one task, or to any, without waiting.
pub fn take_change(among: Option<Pid>) -> Option<(Pid, Change)> {
    loop {
        let (task, code, _) = wait(among, LOOK).ok()??;
        if code != libc::CLD_TRAPPED {
            return Some((task, Change::Ended { by_signal: code != libc::CLD_EXITED }));
        }
        // Only looked at so far. This finds nothing if the task has been killed meanwhile.
        if let Ok(Some((_, _, status))) = wait(Some(task), libc::WSTOPPED | libc::WNOHANG) {
            return Some((task, Change::Stopped(decode(status))));
        }
    }
}

/// Whether this process still traces a task, or has a child.
pub fn is_any_left() -> bool {
    wait(None, LOOK).is_ok()
}

pub(crate) fn decode(status: i32) -> Stop {
    match (status >> 8, status & 0xff) {
        (libc::PTRACE_EVENT_SECCOMP, _) => Stop::Call,
        (libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE, _) => {
            Stop::Forked
        }
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Woken,
        (libc::PTRACE_EVENT_STOP, _) => Stop::JobControl,
        (_, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Call,
        (_, signal) => Stop::Signal(signal),
    }
}

/// Hands a dead task to its parent. Until then `/proc` still describes it.
pub fn release(task: Pid) {
    let _ = wait(Some(task), libc::WEXITED | libc::WNOHANG);
}

/// The task that a [`Stop::Forked`] or [`Stop::Executed`] is about.
pub fn other_task(task: Pid) -> Option<Pid> {
    let mut id: libc::c_ulong = 0;
    // SAFETY: this request fills in one `unsigned long`.
    check(unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, task.as_raw_pid(), 0, &raw mut id) })
        .ok()?;
    Pid::from_raw(i32::try_from(id).ok()?)
}

/// Whether `task` is a thread of another task's process.
pub fn is_thread(task: Pid) -> bool {
    let id = task.as_raw_pid();
    // SAFETY: no pointers are passed, and signal 0 is not sent.
    let found = check(unsafe { libc::syscall(libc::SYS_tgkill, id, id, 0) });
    found.is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}

/// Describes a [`Stop::Call`].
pub fn system_call(task: Pid) -> Option<Progress> {
    // SAFETY: the structure holds only integers, so every member of its union may be read, and the
    // kernel writes at most the size given.
    let (kind, architecture, entry, result) = unsafe {
        let mut info: libc::ptrace_syscall_info = zeroed();
        let id = task.as_raw_pid();
        let size = size_of::<libc::ptrace_syscall_info>();
        check(libc::ptrace(libc::PTRACE_GET_SYSCALL_INFO, id, size, &raw mut info)).ok()?;
        (info.op, info.arch, info.u.seccomp, info.u.exit.sval)
    };
    let invocation = identify(architecture, entry.nr as u32).map(|(call, width)| Invocation {
        call,
        width,
        arguments: entry.args.map(|register| width.narrow(register)),
    });
    match kind {
        libc::PTRACE_SYSCALL_INFO_ENTRY => Some(Progress::Entering(invocation)),
        libc::PTRACE_SYSCALL_INFO_EXIT => Some(Progress::Returned(result)),
        libc::PTRACE_SYSCALL_INFO_SECCOMP => {
            let ours = invocation.filter(|_| entry.ret_data == TRACE_MARK);
            Some(ours.map_or(Progress::FilteredByOther, Progress::Filtered))
        }
        _ => None,
    }
}

/// Makes a filtered call fail with `ENOSYS`, as it would with no tracer.
#[cfg(target_arch = "x86_64")]
pub fn refuse(task: Pid) {
    // The result register already holds that error.
    let number = std::mem::offset_of!(libc::user_regs_struct, orig_rax);
    let _ = request(libc::PTRACE_POKEUSER, task, number, usize::MAX);
}

/// Makes a filtered call fail with `ENOSYS`, as it would with no tracer.
#[cfg(target_arch = "aarch64")]
pub fn refuse(task: Pid) {
    const NT_ARM_SYSTEM_CALL: usize = 0x404;
    let mut unassigned: i32 = 0xeffff;
    let set = libc::iovec { iov_base: (&raw mut unassigned).cast(), iov_len: size_of::<i32>() };
    // SAFETY: the kernel only reads the live integer that `set` describes.
    unsafe {
        libc::ptrace(libc::PTRACE_SETREGSET, task.as_raw_pid(), NT_ARM_SYSTEM_CALL, &raw const set)
    };
}

/// Eight bytes of a stopped task's memory.
pub fn peek(task: Pid, address: u64) -> Option<u64> {
    let mut word = 0u64;
    let read = c_long::from(libc::PTRACE_PEEKDATA);
    let id = c_long::from(task.as_raw_pid());
    // SAFETY: unlike the C function, the system call stores the one word that it reads in `word`.
    check(unsafe { libc::syscall(libc::SYS_ptrace, read, id, address, &raw mut word) }).ok()?;
    Some(word)
}
