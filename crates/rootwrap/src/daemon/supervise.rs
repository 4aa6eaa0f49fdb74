//! Seeing a started command through: its input, its output, and its end.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::net::{RecvFlags, recv};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use crate::run::Outcome;

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

/// Until an event or the time limit, whatever signals arrive.
pub fn wait(events: &mut [PollFd<'_>], limit: Option<Duration>) -> io::Result<()> {
    let started = Instant::now();
    loop {
        let left = limit.and_then(|limit| limit.saturating_sub(started.elapsed()).try_into().ok());
        match poll(events, left.as_ref()) {
            Err(Errno::INTR) => {}
            result => return Ok(result.map(drop)?),
        }
    }
}

pub fn is_ready(descriptor: BorrowedFd<'_>, wanted: PollFlags, limit: Duration) -> bool {
    let mut events = [PollFd::from_borrowed_fd(descriptor, wanted)];
    wait(&mut events, Some(limit)).is_ok() && !events[0].revents().is_empty()
}

pub fn has_hung_up(caller: BorrowedFd<'_>) -> bool {
    is_ready(caller, PollFlags::empty(), Duration::ZERO)
}

/// Until the command has exited and its pipes are closed. With a `caller` it must lead a process
/// group, which is ended if the caller hangs up first, or asks for that.
pub fn until_done(
    mut child: Child,
    input: &[u8],
    room: usize,
    caller: Option<BorrowedFd<'_>>,
) -> io::Result<Outcome> {
    let pid = Pid::from_child(&child);
    let exit = caller.and_then(|_| pidfd_open(pid, PidfdFlags::empty()).ok());
    let pipes = [
        child.stdin.take().filter(|_| !input.is_empty()).map(OwnedFd::from),
        child.stdout.take().map(OwnedFd::from),
        child.stderr.take().map(OwnedFd::from),
    ];
    let exit = exit.as_ref().map(OwnedFd::as_fd);
    let output = exchange(pipes.map(|pipe| pipe.map(File::from)), input, room, exit, caller);
    let asked = caller.filter(|_| output.is_err()).and_then(signal_asked_for);
    if let Some(exit) =
        exit.filter(|&exit| output.is_err() && !is_ready(exit, PollFlags::IN, Duration::ZERO))
    {
        // The leader has not been reaped, so the group's id is still its own.
        if asked != Some(libc::SIGKILL) {
            let _ = kill_process_group(pid, Signal::TERM);
            is_ready(exit, PollFlags::IN, GRACE);
        }
        let _ = kill_process_group(pid, Signal::KILL);
    }
    let ending = Outcome::of(child.wait()?);
    let [stdout, stderr] = if asked.is_some() { Default::default() } else { output? };
    Ok(Outcome { stdout, stderr, ..ending })
}

fn signal_asked_for(caller: BorrowedFd<'_>) -> Option<i32> {
    let mut number = [0];
    let (length, _) = recv(caller, &mut number, RecvFlags::DONTWAIT).ok()?;
    (length == 1).then_some(number[0].into())
}

fn exchange(
    mut pipes: [Option<File>; 3],
    mut input: &[u8],
    room: usize,
    mut exit: Option<BorrowedFd<'_>>,
    caller: Option<BorrowedFd<'_>>,
) -> io::Result<[Vec<u8>; 2]> {
    pipes.iter().flatten().try_for_each(|pipe| ioctl_fionbio(pipe, true))?;
    let mut output = [Vec::new(), Vec::new()];
    while exit.is_some() || pipes.iter().any(Option::is_some) {
        let [stdin, stdout, stderr] = pipes.each_ref().map(|pipe| pipe.as_ref().map(File::as_fd));
        let read = PollFlags::IN;
        let write = PollFlags::OUT;
        match ready([(stdin, write), (stdout, read), (stderr, read), (exit, read), (caller, read)])?
        {
            [.., true] => return Err(io::Error::other("its client has gone")),
            [.., true, _] => exit = None,
            _ => {}
        }
        match pipes[0].as_mut().map(|stdin| stdin.write(input)) {
            Some(Ok(written)) if written < input.len() => input = &input[written..],
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            // All is written, or the command wants no more.
            _ => pipes[0] = None,
        }
        for index in 0..2 {
            let left = (room + 1).saturating_sub(output[0].len() + output[1].len()) as u64;
            match pipes[index + 1]
                .as_ref()
                .map(|pipe| pipe.take(left).read_to_end(&mut output[index]))
            {
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
                _ => pipes[index + 1] = None,
            }
        }
        if output[0].len() + output[1].len() > room {
            let limit = super::frames::LARGEST >> 20;
            return Err(io::Error::other(format!(
                "it ran, but one request's output may be only {limit} MiB"
            )));
        }
    }
    Ok(output)
}

/// Waits for any of the descriptors that are there.
fn ready<const N: usize>(
    wanted: [(Option<BorrowedFd<'_>>, PollFlags); N],
) -> io::Result<[bool; N]> {
    let present =
        wanted.iter().filter_map(|&(fd, flags)| Some(PollFd::from_borrowed_fd(fd?, flags)));
    let mut events: Vec<_> = present.collect();
    wait(&mut events, None)?;
    let mut events = events.iter().map(|event| !event.revents().is_empty());
    Ok(wanted.map(|(fd, _)| fd.is_some() && events.next() == Some(true)))
}
