//! Running a measurement that may hang, and timing things.

use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Signal, WaitOptions, set_parent_process_death_signal, setsid, waitpid};
use serde::Serialize;
use serde::de::DeserializeOwned;
use unladen_host::channel::fork_with_channel;
use unladen_host::{Context, Error};
use unladen_sys::{descriptors, process, signal};

/// As [`try_within`], where taking too long is an error.
pub(crate) fn within<T: Serialize + DeserializeOwned>(
    seconds: f64,
    attempt: &str,
    measure: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    try_within(seconds, attempt, measure)?
        .ok_or(format!("it took over {seconds} s"))
        .context(attempt)
}

/// Runs `measure` in a child. `None` if that took too long, and was killed with all that it started.
pub(crate) fn try_within<T: Serialize + DeserializeOwned>(
    seconds: f64,
    attempt: &str,
    measure: impl FnOnce() -> Result<T, Error>,
) -> Result<Option<T>, Error> {
    let (pid, child) = fork_with_channel::<(), _>(|doctor| {
        let _ = setsid();
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        // One that is stuck on a disk must not hold the caller's pipes open.
        descriptors::shed_and_finish(&[doctor.as_raw_fd()], || doctor.send(&measure()))
    })
    .context(attempt)?;
    if !child.is_ready(Duration::from_secs_f64(seconds)) {
        let _ =
            signal::send_to_group(pid, libc::SIGKILL).or_else(|_| signal::send(pid, libc::SIGKILL));
        return Ok(None);
    }
    let outcome: Option<Result<T, Error>> = child.receive();
    let ending = waitpid(Some(pid), WaitOptions::empty()).ok().flatten();
    let signal = ending.and_then(|(_, status)| status.terminating_signal()).unwrap_or_default();
    outcome.ok_or(format!("the probe was killed by signal {signal}")).context(attempt)?.map(Some)
}

/// The times that `step` reports: `most` of them, or as many as start within `seconds`.
pub(crate) fn repeat<E>(
    most: usize,
    seconds: f64,
    mut step: impl FnMut() -> Result<f64, E>,
) -> Result<Vec<f64>, E> {
    let started = Instant::now();
    let has_time = |&done: &usize| done == 0 || started.elapsed().as_secs_f64() < seconds;
    (0..most).take_while(has_time).map(|_| step()).collect()
}

pub(crate) fn time<T, E>(action: impl FnOnce() -> Result<T, E>) -> Result<f64, E> {
    let started = Instant::now();
    action().map(|_| started.elapsed().as_secs_f64())
}

pub(crate) fn silent(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    process::end_with_parent(&mut command).env("PYTHONDONTWRITEBYTECODE", "1");
    command
}
