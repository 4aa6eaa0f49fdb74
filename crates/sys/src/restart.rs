//! Using ptrace on one thread, to have the kernel repeat a call that a signal has interrupted.
//!
//! An interrupted call ends with the kernel's own code `ERESTARTSYS`. That becomes `EINTR` only
//! when the signal's handler is set up, and a tracer can change it before then.

use std::io;

use rustix::process::Pid;

use crate::seccomp::Call;
use crate::trace::{self, Stop, decode, request};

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
    match trace::wait(Some(thread), libc::WEXITED | libc::WNOWAIT | libc::WNOHANG)? {
        Some((_, libc::CLD_TRAPPED, status)) => Ok(Some(decode(status))),
        Some(_) => Err(io::ErrorKind::NotFound.into()),
        None => Ok(None),
    }
}

/// Why a traced thread stopped, from the status that `wait` gave.
pub fn stop_of(wait_status: i32) -> Stop {
    decode(wait_status >> 8)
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
        crate::check(libc::ptrace(libc::PTRACE_GETREGS, id, 0, &raw mut registers)).ok()?;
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
