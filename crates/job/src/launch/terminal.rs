//! Passing the terminal between unladen's process group and the job's.
//!
//! Without unladen the two would be one group, and both could use the terminal. Only one group can
//! be in the foreground, so we give that place to whichever was last stopped for want of it.

use std::fs::File;
use std::time::{Duration, Instant};

use rustix::fs::{FileType, fstat};
use rustix::io::Errno;
use rustix::process::{Pid, getpid, test_kill_process_group};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use unladen_sys::{process, signal};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// How long after we have continued our group it is continued again.
const REPEATS: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(1000)];

pub(super) struct Terminal {
    device: File,
    our_group: Pid,
    job: Pid,
    /// Whether the job is to have the terminal whenever our group is given it.
    is_the_jobs: bool,
    /// When those are due.
    repeats: Vec<Instant>,
}

impl Terminal {
    /// `None` without a terminal.
    pub fn open(job: Pid) -> Option<Self> {
        let device = open()?;
        let our_group = process::own_group()?;
        // The rest of a pipeline is in our group, and Ctrl-C should reach that too. Under a
        // session's leader the kernel would stop nobody, so nobody could ask for the terminal.
        let is_the_jobs = our_group == getpid()
            && (!is_in_pipeline() || process::own_session() == Some(our_group));
        let terminal = Self { device, our_group, job, is_the_jobs, repeats: Vec::new() };
        terminal.hand_on();
        Some(terminal)
    }

    fn hand_on(&self) -> bool {
        self.is_the_jobs
            && process::leads_group(self.job)
            && tcgetpgrp(&self.device) == Ok(self.our_group)
            && tcsetpgrp(&self.device, self.job).is_ok()
    }

    /// Hands the terminal on if a shell has given it to us, as `fg` does. Says whether it did.
    pub fn follow_job(&self) -> bool {
        let is_handed_on = self.hand_on();
        // Some of the job may have been stopped for using the terminal meanwhile.
        if is_handed_on && !signal::is_pending(libc::SIGCONT) {
            let _ = signal::send_to_group(self.job, libc::SIGCONT);
        }
        is_handed_on
    }

    /// Nothing announces a change of the foreground.
    pub fn next_look(&self) -> Option<Duration> {
        (self.is_the_jobs || !self.repeats.is_empty()).then_some(LOOK_EVERY)
    }

    /// The job was stopped for using the terminal. Says whether it now has it, and goes on.
    pub fn give_to_job(&mut self) -> bool {
        self.is_the_jobs = process::leads_group(self.job);
        self.follow_job()
    }

    /// The same for a member of our own group.
    pub fn give_to_our_group(&mut self) -> bool {
        let is_taken_back = self.take_back();
        if is_taken_back {
            self.is_the_jobs = false;
            let _ = signal::send_to_group(self.our_group, libc::SIGCONT);
            self.repeats = REPEATS.map(|delay| Instant::now() + delay).into();
        }
        is_taken_back
    }

    /// A child whose fork spans a group's SIGTTIN and its SIGCONT gets only the first from the kernel.
    pub fn continue_latecomers(&mut self) {
        let is_due = self.repeats.extract_if(.., |due| *due <= Instant::now()).count() > 0;
        if is_due
            && tcgetpgrp(&self.device) == Ok(self.our_group)
            && !signal::is_pending(libc::SIGTSTP)
        {
            let _ = signal::send_to_group(self.our_group, libc::SIGCONT);
        }
    }

    /// Whoever is stopped from now on is meant to be.
    pub fn note_suspension(&mut self) {
        self.repeats.clear();
    }

    /// Sends our group the signal of a key that reached only the job's, which had the terminal.
    pub fn repeat_key(&self, number: i32) {
        if tcgetpgrp(&self.device) == Ok(self.job) {
            let _ = signal::send_to_group(self.our_group, number);
        }
    }

    /// Takes the terminal from the job's group, or from one that is gone. Says whether it did.
    pub fn take_back(&self) -> bool {
        tcgetpgrp(&self.device).is_ok_and(|holder| {
            (holder == self.job || test_kill_process_group(holder) == Err(Errno::SRCH))
                && tcsetpgrp(&self.device, self.our_group).is_ok()
        })
    }
}

pub(super) fn is_in_pipeline() -> bool {
    [stdin(), stdout(), stderr()].into_iter().any(|stream| {
        fstat(stream).is_ok_and(|status| FileType::from_raw_mode(status.st_mode).is_fifo())
    })
}

/// Our controlling terminal.
pub(super) fn open() -> Option<File> {
    File::open("/dev/tty").ok()
}
