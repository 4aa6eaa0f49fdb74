//! A child of the client that stands for the command, which is the service's child.
//!
//! To watch or stop a command that keeps running, Neutron looks among its helper's descendants for a
//! process with that command line, and kills it. So the client has one, and its death ends the command.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::supervise::{is_ready, wait};

/// All its words are the command's, so this is how the program knows that it is one.
const VARIABLE: &str = "UNLADEN_ROOTWRAP_STAND_IN";
/// A shorter command is spared the cost. Through sudo a command takes longer than this to appear.
const NEEDED_AFTER: Duration = Duration::from_millis(10);

/// If this process is one, returns `true` once its client has gone.
pub fn play_part() -> bool {
    let is_one = std::env::var_os(VARIABLE).is_some();
    if is_one {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
    }
    is_one
}

/// Keeps one until the service answers, or has been asked to end the command.
pub fn keep(mut service: &UnixStream, words: &[OsString]) -> io::Result<()> {
    if is_ready(service.as_fd(), PollFlags::IN, NEEDED_AFTER) {
        return Ok(());
    }
    // ip replaces itself with the command.
    let words = match words {
        [ip, netns, exec, _, inner @ ..]
            if [ip, netns, exec] == ["ip", "netns", "exec"] && !inner.is_empty() =>
        {
            inner
        }
        words => words,
    };
    let mut command = Command::new("/proc/self/exe");
    command.arg0(&words[0]).args(&words[1..]).env(VARIABLE, "1");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let life = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut events = [PollFd::new(service, PollFlags::IN), PollFd::new(&life, PollFlags::IN)];
    wait(&mut events, None)?;
    let is_answered = !events[0].revents().is_empty();
    if is_answered {
        child.kill()?;
    }
    match child.wait()?.signal() {
        Some(signal) if !is_answered => service.write_all(&[signal as u8]),
        _ => Ok(()),
    }
}
