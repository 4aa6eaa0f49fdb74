//! The two cases in which the terminal's foreground group needs our help.
//!
//! A shell makes the front a group leader. `timeout` and its like make a group for themselves,
//! which for a leader would change nothing, but takes our job out of the foreground.
//!
//! And a job that is a shell gives the terminal back to the group that started it, which from
//! inside a scratch's PID namespace has no number.

use std::fs::File;
use std::time::Duration;

use rustix::fs::{FileType, fstat};
use rustix::io::Errno;
use rustix::process::{Pid, getpid, test_kill_process_group};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use unladen_sys::{process, signal};

use crate::procfs::Procfs;

pub(super) struct Terminal {
    device: File,
    our_group: Pid,
    /// The job's main process, if the terminal is to follow it into a group of its own.
    job: Option<Pid>,
}

impl Terminal {
    /// `None` without a terminal. To be called while the job is the keeper's only child.
    pub fn open(keeper: Pid) -> Option<Self> {
        let (device, our_group) = (File::open("/dev/tty").ok()?, process::own_group()?);
        // The rest of a pipeline is in our group, and may need the terminal itself.
        let in_pipeline = [stdin(), stdout(), stderr()].into_iter().any(|stream| {
            fstat(stream).is_ok_and(|status| FileType::from_raw_mode(status.st_mode).is_fifo())
        });
        let job = (our_group == getpid() && !in_pipeline).then(|| only_child(keeper)).flatten();
        Some(Self { device, our_group, job })
    }

    /// Hands the terminal on if we have it and the job has left our group. Says whether it did.
    pub fn follow_job(&self) -> bool {
        self.job.is_some_and(|job| {
            process::leads_group(job)
                && tcgetpgrp(&self.device) == Ok(self.our_group)
                && tcsetpgrp(&self.device, job).is_ok()
                // Some of it may have been stopped for using the terminal meanwhile.
                && signal::send_to_group(job, libc::SIGCONT).is_ok()
        })
    }

    /// Nothing announces a change of group.
    pub fn next_look(&self) -> Option<Duration> {
        self.job.map(|_| Duration::from_millis(50))
    }

    /// Takes the terminal back from the job's group, or from one that is gone.
    pub fn reclaim(self) {
        if let Ok(holder) = tcgetpgrp(&self.device)
            && (Some(holder) == self.job || test_kill_process_group(holder) == Err(Errno::SRCH))
        {
            let _ = tcsetpgrp(&self.device, self.our_group);
        }
    }
}

/// Whether there is a terminal, and a shell that could continue us if we were stopped on it.
pub(super) fn is_under_job_control() -> bool {
    File::open("/dev/tty").is_ok() && process::own_group() != process::own_session()
}

fn only_child(parent: Pid) -> Option<Pid> {
    let list = Procfs::open().ok()?.read(&format!("{parent}/task/{parent}/children"), 64).ok()?;
    Pid::from_raw(str::from_utf8(&list).ok()?.trim().parse().ok()?)
}
