//! The job's process group, and getting each signal to it once.
//!
//! If the caller made unladen a group's leader, the job would have been one, and may count on
//! `kill -- -$$`. It has another id, so it gets a group of its own, which stands for unladen's.
//! Otherwise it shares unladen's group, as it would have shared the caller's.

use std::collections::HashSet;
use std::io;
use std::os::fd::RawFd;

use rustix::io::Errno;
use rustix::process::{Pid, getpid, getppid, setpgid, setsid};
use unladen_sys::{process, signal};

use super::terminal;
use super::witness::{Reach, Witness};

#[derive(Clone, Copy)]
pub(super) struct Grouping {
    pub job_leads: bool,
    /// The kernel withholds job control from a group unless a member's parent is in its session.
    /// As the job's parent, the keeper must neither take that from the job nor give it.
    keeper_stays_in_session: bool,
    /// The front leads a shell's pipeline, whose other commands would have been in the job's group.
    has_peers: bool,
}

impl Grouping {
    /// To be called in the front. With `own_group` the job leads a group even if the front does not.
    pub fn choose(own_group: bool) -> Self {
        let session = process::own_session();
        if process::leads_group(getpid()) {
            let callers_session = getppid().and_then(process::session_of);
            let is_under_job_control = session != Some(getpid()) && session == callers_session;
            return Self {
                job_leads: true,
                keeper_stays_in_session: is_under_job_control,
                has_peers: is_under_job_control && terminal::is_in_pipeline(),
            };
        }
        // A group that the job is given has to be stopped in order to ask for the terminal.
        let may_be_stopped = own_group || process::own_group() != session;
        Self {
            job_leads: own_group,
            keeper_stays_in_session: may_be_stopped && terminal::open().is_some(),
            has_peers: false,
        }
    }

    /// Takes the keeper out of the front's group.
    pub fn leave(self) -> Result<(), Errno> {
        if self.keeper_stays_in_session { setpgid(None, None) } else { setsid().map(drop) }
    }
}

/// Passes the front's signals on to the job.
pub(super) struct Relay {
    pub witness: Witness,
    /// One in the job's own group, if the front has peers to pass that group's signals to.
    job_witness: Option<Witness>,
    job: Pid,
    job_leads: bool,
    /// Whether the job was asked to end, after which even status 0 may not mean that it finished.
    pub was_cancelled: bool,
    /// Until then the job has every signal blocked, and may have missed one to the group.
    has_started: bool,
    /// The keeper is outside the group, so whoever signals it too is going from process to process,
    /// as `kill $(pidof unladen)` does, and may well have left the job out.
    sent_to_keeper: HashSet<i32>,
    has_stopped_group: bool,
}

impl Relay {
    pub fn new(witness: Witness, job: Pid, grouping: Grouping) -> io::Result<Self> {
        let job_witness = grouping.has_peers.then(Witness::start).transpose()?;
        job_witness.as_ref().map(|witness| setpgid(Some(witness.pid), Some(job))).transpose()?;
        Ok(Self {
            witness,
            job_witness,
            was_cancelled: false,
            job,
            job_leads: grouping.job_leads,
            has_started: false,
            sent_to_keeper: HashSet::new(),
            has_stopped_group: false,
        })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.job_witness.iter().chain([&self.witness]).map(Witness::descriptor)
    }

    /// Returns the signals that the front's peers have missed, such as that of `kill 0` in the job.
    pub fn finish(mut self) -> Vec<i32> {
        let ending = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM].into_iter();
        ending.filter(|&number| self.job_group_had(number)).collect()
    }

    /// Asking uses the witness's copy up.
    fn job_group_had(&mut self, number: i32) -> bool {
        self.job_witness.as_mut().is_some_and(|witness| {
            // We do not follow this one's stops, so if it is slow to answer it is continued.
            witness.is_stopped = true;
            witness.reach_of(number) == Some(Reach::Group)
        })
    }

    pub fn job_started(&mut self) {
        self.has_started = true;
        self.sent_to_keeper.clear();
    }

    pub fn keeper_received(&mut self, number: i32) {
        self.sent_to_keeper.insert(number);
    }

    pub fn front_received(&mut self, number: i32, from_terminal: bool) {
        let reach = self.witness.reach_of(number);
        if reach == Some(Reach::Overtaken) {
            return;
        }
        self.was_cancelled |= matches!(number, libc::SIGINT | libc::SIGTERM);
        let went_to_each = self.sent_to_keeper.remove(&number) && !from_terminal;
        let went_to_group = (reach == Some(Reach::Group) || from_terminal) && !went_to_each;
        let continues_group =
            number == libc::SIGCONT && std::mem::take(&mut self.has_stopped_group);
        if !self.has_started || !(went_to_group || continues_group) {
            let _ = signal::send(self.job, number);
        } else if self.job_leads {
            self.signal_group(number);
            // The peers have had this one.
            self.job_group_had(number);
        } else if process::leads_group(self.job) && !from_terminal {
            // A job that left the group has missed it. `timeout` signals the front and then the
            // group, and the two can merge, so it is due all the same.
            let _ = signal::send(self.job, number);
        }
    }

    /// Only SIGSTOP stops the witness, and the front cannot pass that on.
    pub fn witness_stopped(&mut self) {
        self.witness.is_stopped = true;
        if self.job_leads {
            self.has_stopped_group = true;
            self.signal_group(libc::SIGSTOP);
        }
    }

    /// Without unladen that would have been the job's fate, and its group's if the witness went too.
    pub fn front_killed(&mut self) {
        if self.job_leads && self.witness.reach_of(libc::SIGKILL).is_none() {
            self.signal_group(libc::SIGKILL);
        } else {
            let _ = signal::send(self.job, libc::SIGKILL);
        }
    }

    fn signal_group(&self, number: i32) {
        if signal::send_to_group(self.job, number).is_err() {
            let _ = signal::send(self.job, number);
        }
    }
}
