//! The process that a service manager sees, in front of the one that serves.
//!
//! A restart waits for the old service's end, and a monitor can run for weeks. So the front exits soon
//! after it is told to, while the other takes no more calls and stays for its commands.

use std::io;
use std::time::{Duration, Instant};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal, WaitOptions, getpid, getppid, set_parent_process_death_signal};
use unladen_sys::signal::{self, Queue};

use super::supervise::wait;
use crate::program::FAILED;

const SIGNALS: [i32; 4] = [SIGTERM, SIGINT, SIGHUP, SIGCHLD];
/// How long a stop waits for the commands that are running.
const PARTING: Duration = Duration::from_millis(500);

/// Has another process `serve`, and gives the status to exit with. `serve` calls its argument once it
/// handles signals.
pub fn stand_before(serve: impl FnOnce(&dyn Fn()) -> u8) -> io::Result<u8> {
    let front = getpid();
    let inherited = signal::block(&SIGNALS);
    let server = unladen_sys::process::fork(move || {
        let _ = set_parent_process_death_signal(Some(Signal::TERM));
        if getppid() == Some(front) {
            std::process::exit(serve(&|| inherited.restore()).into());
        }
    })?;
    // The end of a container's first process would kill the commands.
    pass_signals_on(server, (!front.is_init()).then_some(PARTING))
}

fn pass_signals_on(server: Pid, parting: Option<Duration>) -> io::Result<u8> {
    let signals = Queue::of(&SIGNALS)?;
    let mut deadline: Option<Instant> = None;
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        // A container's first process inherits every orphan.
        while let Some((child, status)) = rustix::process::wait(WaitOptions::NOHANG)? {
            if child == server {
                return Ok(status.exit_status().map_or(FAILED, |status| status as u8));
            }
        }
        if left == Some(Duration::ZERO) {
            return Ok(0);
        }
        wait(&mut [PollFd::new(&signals, PollFlags::IN)], left)?;
        let Some(received) = signals.take().filter(|received| received.number != SIGCHLD) else {
            continue;
        };
        signal::send(server, received.number)?;
        if received.number != SIGHUP {
            deadline = deadline.or(parting.map(|parting| Instant::now() + parting));
        }
    }
}
