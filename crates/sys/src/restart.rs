//! Using ptrace on one thread, to have the kernel repeat a call that a signal has interrupted.
//!
//! An interrupted call ends with the kernel's own code `ERESTARTSYS`. That becomes `EINTR` only
//! when the signal's handler is set up, and a tracer can change it before then.

use std::io;

use rustix::process::Pid;

use crate::check;
use crate::seccomp::Call;

/// Why a thread waits for its tracer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// This signal is about to be delivered.
    Signal(i32),
    /// It is new, has forked or executed a program, or was stopped by us or by job control.
    Other,
}

/// Whether [`interrupted_call`] can find anything. AArch64 keeps the code out of a tracer's reach.
pub const IS_SUPPORTED: bool = cfg!(target_arch = "x86_64");

/// Starts to trace `thread` alone, without stopping it. It then stops for each signal and exec.
///
/// With `stops_at_fork` it stops for that too, and so does its new child, which is then traced.
pub fn attach(thread: Pid, stops_at_fork: bool) -> io::Result<()> {
    let forks =
        if stops_at_fork { libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK } else { 0 };
    request(libc::PTRACE_SEIZE, thread, 0, (libc::PTRACE_O_TRACEEXEC | forks) as usize)
}

/// Has a traced thread stop before it handles any signal.
pub fn interrupt(thread: Pid) -> io::Result<()> {
    request(libc::PTRACE_INTERRUPT, thread, 0, 0)
}

/// Why a traced thread has stopped, if it has. Fails if it has died, and leaves it for others to reap.
pub fn peek_stop(thread: Pid) -> io::Result<Option<Stop>> {
    let options = libc::WEXITED | libc::WNOWAIT | libc::WNOHANG | libc::__WALL;
    // SAFETY: the structure holds only integers, and `waitid` fills in the fields that are read.
    let (changed, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        check(libc::waitid(libc::P_PID, thread.as_raw_pid() as u32, &mut info, options))?;
        (info.si_pid(), info.si_code, info.si_status())
    };
    match (changed, code) {
        (0, _) => Ok(None),
        (_, libc::CLD_TRAPPED) => Ok(Some(decode(status))),
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}

/// Why a traced thread stopped, from the status that `wait` gave.
pub fn stop_of(wait_status: i32) -> Stop {
    decode(wait_status >> 8)
}

fn decode(status: i32) -> Stop {
    if status >> 8 == 0 { Stop::Signal(status) } else { Stop::Other }
}

/// Makes a request whose last two arguments are numbers.
fn request(request: libc::c_uint, thread: Pid, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: with the callers' requests the kernel touches no memory of this process.
    check(unsafe { libc::ptrace(request, thread.as_raw_pid(), address, data) }).map(drop)
}

/// Lets a stopped thread go on, still traced, and delivers `signal`.
pub fn resume(thread: Pid, signal: i32) {
    let _ = request(libc::PTRACE_CONT, thread, 0, signal as usize);
}

/// Stops tracing a stopped thread, which gets the signal that it stopped for.
pub fn detach(thread: Pid, stop: Stop) {
    let signal = if let Stop::Signal(signal) = stop { signal } else { 0 };
    let _ = request(libc::PTRACE_DETACH, thread, 0, signal as usize);
}

/// The call that a stopped thread is leaving, if a signal interrupted it.
#[cfg(target_arch = "x86_64")]
pub fn interrupted_call(thread: Pid) -> Option<Call> {
    const ERESTARTSYS: i32 = 512;
    const CODE_SEGMENT_32_BIT: u64 = 0x23;
    // SAFETY: the structure holds only integers, and this request fills it in.
    let registers = unsafe {
        let mut registers: libc::user_regs_struct = std::mem::zeroed();
        let id = thread.as_raw_pid();
        check(libc::ptrace(libc::PTRACE_GETREGS, id, 0, &raw mut registers)).ok()?;
        registers
    };
    let abi = &crate::seccomp::ABIS[usize::from(registers.cs == CODE_SEGMENT_32_BIT)];
    let (call, _) = crate::seccomp::identify(abi.architecture, registers.orig_rax as u32)?;
    (registers.rax as i32 == -ERESTARTSYS).then_some(call)
}

/// Has the [`interrupted_call`] made again after the handler, whatever the handler's flags.
#[cfg(target_arch = "x86_64")]
pub fn repeat_call(thread: Pid) -> io::Result<()> {
    const ERESTARTNOINTR: isize = 513;
    let result = std::mem::offset_of!(libc::user_regs_struct, rax);
    request(libc::PTRACE_POKEUSER, thread, result, -ERESTARTNOINTR as usize)
}

/// See [`IS_SUPPORTED`].
#[cfg(not(target_arch = "x86_64"))]
pub fn interrupted_call(_: Pid) -> Option<Call> {
    None
}

/// See [`IS_SUPPORTED`].
#[cfg(not(target_arch = "x86_64"))]
pub fn repeat_call(_: Pid) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
