//! Carrying out what a filter has allowed.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, Uid, geteuid, pidfd_open, pidfd_send_signal};
use unladen_sys::reason;
use unladen_sys::users::{self, Account};

use crate::filter::{ROOT, Target};
use crate::host::{Host, ThisHost, variable};
use crate::policy::Allowed;
use crate::program::{FAILED, Refusal};

/// In the order of their numbers.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
    CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH POLL PWR SYS";

/// How a command ended, and whatever of its output was collected.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Minus the signal's number if it was killed.
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Outcome {
    pub fn of(status: ExitStatus) -> Self {
        let status = status.code().unwrap_or_else(|| -status.signal().unwrap_or(libc::SIGKILL));
        Self { status, ..Self::default() }
    }

    pub fn complaint(status: u8, stderr: impl Into<Vec<u8>>) -> Self {
        Self { status: status.into(), stderr: stderr.into(), ..Self::default() }
    }

    /// As a shell would report it.
    pub fn exit_status(&self) -> u8 {
        if self.status < 0 { 128 - self.status } else { self.status }.try_into().unwrap_or(FAILED)
    }
}

pub enum Work {
    /// It needed no process.
    Done(Outcome),
    Start(Box<Command>),
}

pub fn cannot_run(allowed: &Allowed, why: impl std::fmt::Display) -> Refusal {
    let program = allowed.argv()[0].display();
    let filter = allowed.filter();
    Refusal::new(FAILED, format!("cannot run {program}: {} (filter match = {filter})", reason(why)))
}

pub fn begin(allowed: &Allowed) -> Result<Work, Refusal> {
    let attempt = || {
        let account = other_account(allowed.user())?;
        if let Some(target) = &allowed.target
            && let Some(outcome) = kill(allowed, target, account.as_ref())
        {
            return Ok(Work::Done(outcome));
        }
        let mut command = command(allowed, allowed.argv());
        if let Some(account) = account {
            users::run_as(&mut command, &account)?;
        }
        Ok(Work::Start(command.into()))
    };
    attempt().map_err(|error: io::Error| cannot_run(allowed, error))
}

/// `argv` in the environment that `allowed` gets.
pub fn command(allowed: &Allowed, argv: &[OsString]) -> Command {
    let mut command = Command::new(&argv[0]);
    // Python does this for itself under a C locale, and the original's commands inherit it.
    let locale = variable("LC_CTYPE").or_else(|| variable("LANG"));
    if variable("LC_ALL").is_none() && locale.is_none_or(|name| name == "C" || name == "POSIX") {
        command.env("LC_CTYPE", "C.UTF-8");
    }
    command.args(&argv[1..]).envs(allowed.environment().iter().cloned());
    command
}

/// `None` if the command runs as we do.
fn other_account(user: &str) -> io::Result<Option<Account>> {
    if user == ROOT {
        return Ok(None);
    }
    let unknown = || io::Error::other(format!("there is no user {user:?}"));
    let account = Account::by_name(user)?.ok_or_else(unknown)?;
    Ok(Some(account).filter(|account| geteuid().is_root() || geteuid().as_raw() != account.uid))
}

/// Signals the very process that was checked, even if its id is being reused. `None` leaves it to
/// `/bin/kill`: the signal is not one that we know, or there is no pidfd, as for a thread.
fn kill(allowed: &Allowed, target: &Target, account: Option<&Account>) -> Option<Outcome> {
    let signal = match allowed.argv() {
        [_, word, _] => signal_number(word.to_str()?.strip_prefix('-')?)?,
        _ => libc::SIGTERM,
    };
    let signal = Signal::from_named_raw(signal)?;
    let pid = Pid::from_raw(target.pid as i32)?;
    let sent = match pidfd_open(pid, PidfdFlags::empty()) {
        Ok(process) if ThisHost.program_of(target.pid).as_ref() == Some(&target.program) => {
            // Each thread has a user of its own, so the kernel applies the filter's user's rights.
            on_spare_thread(|| {
                let uid = account.map(|account| Uid::from_raw(account.uid));
                uid.map_or(Ok(()), rustix::thread::set_thread_uid)?;
                Ok(pidfd_send_signal(process, signal)?)
            })
        }
        Ok(_) | Err(Errno::SRCH) => Err(Errno::SRCH.into()),
        Err(_) => return None,
    };
    let complain = |error| format!("/bin/kill: ({}): {}\n", target.pid, reason(error));
    Some(sent.map_or_else(|error| Outcome::complaint(1, complain(error)), |()| Outcome::default()))
}

fn signal_number(name: &str) -> Option<i32> {
    let bare = name.strip_prefix("SIG").unwrap_or(name);
    let mut known = (1..).zip(SIGNALS.split(' '));
    known.find(|&(number, known)| known == bare || number.to_string() == name).map(|found| found.0)
}

/// Whatever `work` changes about its thread ends with it.
pub fn on_spare_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
