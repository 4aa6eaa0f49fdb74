//! Making, replacing, naming and ending processes.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::ptr::null;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};

use crate::check;

/// Runs `child` in a copy of this process, which then exits.
///
/// Fails if this process has more than one thread.
pub fn fork(child: impl FnOnce()) -> io::Result<Pid> {
    if !is_single_threaded() {
        return Err(io::Error::other("cannot show that this process has only one thread"));
    }
    // SAFETY: with one thread no lock can be held by another, so the copy may run any code.
    match Pid::from_raw(check(unsafe { libc::fork() })?) {
        Some(pid) => Ok(pid),
        // A panic must not unwind into the parent's frames.
        None => exit_now(catch_unwind(AssertUnwindSafe(child)).map_or(125, |()| 0)),
    }
}

fn is_single_threaded() -> bool {
    match rustix::fs::stat("/proc/self/task") {
        Ok(tasks) => tasks.st_nlink == 3,
        // SAFETY: this flag changes nothing; the kernel accepts it only from a lone thread.
        Err(_) => unsafe { libc::unshare(libc::CLONE_THREAD) == 0 },
    }
}

/// Exits without running destructors or flushing buffers.
pub(crate) fn exit_now(status: u8) -> ! {
    // SAFETY: no pointers are passed.
    unsafe { libc::_exit(status.into()) }
}

/// Replaces this process as a shell would, searching `PATH`. Returns only the reason for failure.
///
/// Unlike [`Command`], it leaves signal dispositions alone. `environment` holds `NAME=value`
/// words; with `None` ours is passed on untouched.
pub fn exec(command: &[OsString], environment: Option<&[OsString]>) -> io::Error {
    let (Ok(words), Ok(variables)) = (c_strings(command), c_strings(environment.unwrap_or(&[])))
    else {
        return io::Error::new(io::ErrorKind::InvalidInput, "a word holds a NUL byte");
    };
    let Some(program) = words.first() else { return io::ErrorKind::NotFound.into() };
    let argv = pointers(&words);
    let envp = pointers(&variables);
    // SAFETY: both arrays end in null and point to strings that outlive the call.
    unsafe {
        match environment {
            Some(_) => libc::execvpe(program.as_ptr(), argv.as_ptr(), envp.as_ptr()),
            None => libc::execvp(program.as_ptr(), argv.as_ptr()),
        }
    };
    io::Error::last_os_error()
}

fn c_strings(words: &[OsString]) -> Result<Vec<CString>, std::ffi::NulError> {
    words.iter().map(|word| CString::new(word.as_bytes())).collect()
}

fn pointers(words: &[CString]) -> Vec<*const libc::c_char> {
    words.iter().map(|word| word.as_ptr()).chain([null()]).collect()
}

/// Changes the name and the command line that `ps` and `pkill` see, as far as the host allows.
pub fn rename(name: &CStr) {
    let _ = rustix::thread::set_name(name);
    let Some((start, length)) = command_line_memory().filter(|_| is_single_threaded()) else {
        return;
    };
    let name = &name.to_bytes()[..name.count_bytes().min(length - 1)];
    // SAFETY: the kernel placed the arguments in this writable range of the stack. No other thread
    // exists to read them, std keeps only raw pointers to them, and each still ends in NUL.
    unsafe {
        let start = std::ptr::with_exposed_provenance_mut::<u8>(start);
        start.write_bytes(0, length);
        start.copy_from_nonoverlapping(name.as_ptr(), name.len());
    }
}

fn command_line_memory() -> Option<(usize, usize)> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // Fields 48 and 49 of proc_pid_stat(5); the name before them may hold spaces.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ').skip(45).map(str::parse::<usize>);
    let start = fields.next()?.ok()?;
    let end = fields.next()?.ok()?;
    (start != 0 && end > start).then(|| (start, end - start))
}

/// Replaces the environment. Fails if this process has more than one thread.
pub fn set_environment(variables: &[(&OsStr, &OsStr)]) -> io::Result<()> {
    if !is_single_threaded() {
        return Err(io::Error::other("cannot show that this process has only one thread"));
    }
    // SAFETY: no other thread exists to read the environment, and std keeps no pointer into it.
    unsafe {
        libc::clearenv();
        variables.iter().for_each(|(name, value)| std::env::set_var(name, value));
    }
    Ok(())
}

/// Has the kernel send SIGTERM to the command's process when the spawning thread ends.
pub fn end_with_parent(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) }
}

/// Gives the command's process these limits.
pub fn set_limits(command: &mut Command, limits: Vec<(Resource, Rlimit)>) -> &mut Command {
    let set =
        move || Ok(limits.iter().try_for_each(|&(resource, limit)| setrlimit(resource, limit))?);
    // SAFETY: the closure makes system calls on a list that it owns, and neither allocates nor locks.
    unsafe { command.pre_exec(set) }
}

/// Gives this thread a root and a working directory of its own, without which it cannot enter another
/// mount namespace.
pub fn unshare_directories() -> io::Result<()> {
    // SAFETY: this flag splits neither the descriptor table nor the memory.
    check(unsafe { libc::unshare(libc::CLONE_FS) }).map(drop)
}

/// A kind of namespace.
#[derive(Clone, Copy, Debug)]
pub enum Namespace {
    /// Users and capabilities.
    User,
    /// Mounts.
    Mount,
    /// Interfaces, routes and sockets.
    Network,
}

/// Enters a new namespace.
pub fn unshare(namespace: Namespace) -> io::Result<()> {
    let flag = match namespace {
        Namespace::User => libc::CLONE_NEWUSER,
        Namespace::Mount => libc::CLONE_NEWNS,
        Namespace::Network => libc::CLONE_NEWNET,
    };
    // SAFETY: none of these flags splits the descriptor table or the memory.
    check(unsafe { libc::unshare(flag) }).map(drop)
}

/// This process's group, or `None` if that is outside its PID namespace.
pub fn own_group() -> Option<Pid> {
    // SAFETY: no pointers are passed.
    Pid::from_raw(unsafe { libc::getpgrp() })
}

/// This process's session, or `None` if that is outside its PID namespace.
pub fn own_session() -> Option<Pid> {
    // SAFETY: no pointers are passed.
    Pid::from_raw(unsafe { libc::getsid(0) })
}

/// Another process's session, or `None` if either is outside our PID namespace.
pub fn session_of(process: Pid) -> Option<Pid> {
    // SAFETY: no pointers are passed.
    Pid::from_raw(unsafe { libc::getsid(process.as_raw_pid()) }.max(0))
}

/// The user time and the minor page faults of the descendants that have been waited for.
pub fn usage_of_children() -> (Duration, u64) {
    // SAFETY: the structure holds only integers, and the call fills it in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let user_time =
        Duration::new(usage.ru_utime.tv_sec as u64, usage.ru_utime.tv_usec as u32 * 1000);
    (user_time, usage.ru_minflt as u64)
}

/// Whether `process` is the leader of its process group.
pub fn leads_group(process: Pid) -> bool {
    // SAFETY: no pointers are passed.
    unsafe { libc::getpgid(process.as_raw_pid()) == process.as_raw_pid() }
}

/// The soft and hard open-files limits of another process.
pub fn open_files_limits(process: Pid) -> io::Result<(u64, u64)> {
    let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: with no new limits the call only fills in the live structure.
    check(unsafe {
        libc::prlimit(process.as_raw_pid(), libc::RLIMIT_NOFILE, null(), &mut limits)
    })?;
    Ok((limits.rlim_cur, limits.rlim_max))
}
