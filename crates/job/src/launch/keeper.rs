//! The job's parent.
//!
//! It is an ancestor of the whole job, which Yama demands of a process that looks into another. It
//! leaves the caller's process group, so that neither Ctrl-Z nor a kill of that group takes the
//! supervisor away from the job's daemons. With a scratch it is PID 1 of the job's namespace.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, set_child_subreaper, set_parent_process_death_signal,
    setpgid, setsid, wait,
};
use serde::{Deserialize, Serialize};
use unladen_sys::signal::{self, Inherited, Origin, Queue, Received};
use unladen_sys::{descriptors, process};

use super::channel::{Channel, fork_with_channel, wait_for_input};
use super::start::Job;
use super::survivors;
use crate::error::{Context, Result};
use crate::report::{Exit, Survivor};
use crate::scratch::View;
use crate::supervisor::{self, Ledger, Tally};

pub(super) const ATTEMPT: &str = "cannot start the job";

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Start,
    Signal(i32),
    /// The witness got this signal too, or a terminal sent it.
    GroupSignal {
        number: i32,
        from_terminal: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Event {
    Ready,
    Stopped(i32),
    /// Any message continues a front that stopped along with the job.
    Wake,
    SignalledParent(i32),
    Ended(Result<Ending>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ending {
    pub exit: Exit,
    pub tally: Tally,
    pub has_survivors: bool,
    pub survivors: Vec<Survivor>,
    pub keeper_stays: bool,
}

struct Keeper<'a> {
    front: &'a Channel<Event, Order>,
    /// Carries the job's filter listener, the word to start, and any failure to start.
    child: Channel<(), Result<()>>,
    pid: Pid,
    ledger: Ledger,
    listens: bool,
    /// Everything in our PID namespace ends with us.
    is_init: bool,
    /// Without unladen the job would lead that group, so one that it makes stands for the same.
    front_leads_group: bool,
}

/// What the front finds out for the keeper, which may be in other namespaces.
pub(super) struct Surroundings {
    pub view: Option<View>,
    pub signals: Inherited,
    pub under_job_control: bool,
    pub front_leads_group: bool,
}

pub(super) fn keep(job: &Job<'_>, surroundings: Surroundings, front: &Channel<Event, Order>) {
    let (is_init, front_leads_group) =
        (surroundings.view.is_some(), surroundings.front_leads_group);
    let (pid, child, listener) = match fork_job(job, surroundings) {
        Ok(forked) => forked,
        Err(error) => return front.send(&Event::Ended(Err(error))),
    };
    process::rename(c"job-keeper");
    let _ = std::env::set_current_dir("/");
    let mut kept = vec![front.as_raw_fd(), child.as_raw_fd()];
    kept.extend(listener.as_ref().map(AsRawFd::as_raw_fd));
    let listens = listener.is_some();
    let keeper =
        Keeper { front, child, pid, ledger: Ledger::open(), listens, is_init, front_leads_group };
    descriptors::shed_and_finish(&kept, || {
        let serve = |listener| supervisor::start(listener, job.setup, keeper.ledger.clone());
        match listener.map_or(Ok(()), serve).and_then(|()| Queue::open()) {
            Ok(signals) => keeper.attend(&signals),
            Err(cause) => front.send(&Event::Ended(Err(cause).context("cannot supervise the job"))),
        }
    })
}

type Forked = (Pid, Channel<(), Result<()>>, Option<OwnedFd>);

/// Forks the job's main process, which installs its filter and waits for the word to start.
fn fork_job(job: &Job<'_>, surroundings: Surroundings) -> Result<Forked> {
    let Surroundings { view, signals, under_job_control, .. } = surroundings;
    if let Some(view) = view {
        set_parent_process_death_signal(Some(Signal::KILL)).context(ATTEMPT)?;
        view.enter()?;
    }
    set_child_subreaper(Some(getpid())).context(ATTEMPT)?;
    let (pid, child) = fork_with_channel(|keeper| keeper.send(&become_job(job, signals, &keeper)))
        .context(ATTEMPT)?;
    leave_group(under_job_control).context(ATTEMPT)?;
    let (installed, listener) = child.receive_with().ok_or("it was killed").context(ATTEMPT)?;
    installed.map(|()| (pid, child, listener))
}

/// The kernel withholds job control from a group unless a member's parent is in its session.
/// As the job's parent we must neither take that from the job nor give it.
fn leave_group(under_job_control: bool) -> Result<(), Errno> {
    if under_job_control { setpgid(None, None) } else { setsid().map(drop) }
}

fn become_job(job: &Job<'_>, signals: Inherited, keeper: &Channel<Result<()>, ()>) -> Result<()> {
    let listener = job.install_filter()?;
    keeper.send_with(&Ok(()), listener.as_ref().map(AsFd::as_fd)).context(ATTEMPT)?;
    drop(listener);
    if keeper.receive().is_none() {
        return Ok(());
    }
    job.take_on_plan()?;
    // Set after any change of user, which clears it.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    signals.restore();
    job.command.map_or(Ok(()), |command| Err(job.exec(command)))
}

impl Keeper<'_> {
    fn attend(&self, signals: &Queue) {
        self.front.send(&Event::Ready);
        match self.follow_job(signals) {
            Some(exit) => self.report(exit),
            // The front was killed, which without unladen would have been the job's fate.
            None => self.signal_as_group(libc::SIGKILL),
        }
        self.ledger.close();
        if self.stays_for_survivors() {
            while matches!(wait(any_child()), Ok(_) | Err(Errno::INTR)) {}
        }
    }

    /// Without a listener the filtered calls of the job's daemons would fail.
    fn stays_for_survivors(&self) -> bool {
        self.listens && !self.is_init
    }

    /// Returns how the job ended, or `None` if the front ended first.
    fn follow_job(&self, signals: &Queue) -> Option<Exit> {
        // We are outside the group, so whoever signals us too is going from process to process,
        // as `kill $(pidof unladen)` does, and may well have left the job out.
        let mut received_too = HashSet::new();
        loop {
            wait_for_input(&[self.front.as_fd(), signals.as_fd()], None);
            let order = self.front.is_ready(Duration::ZERO).then(|| self.front.receive());
            while let Some(Received { number, origin }) = signals.take() {
                match (number, origin) {
                    // Some servers tell their parent in this way that they are ready.
                    (libc::SIGUSR1 | libc::SIGUSR2, _)
                        if origin == Origin::Process(Some(self.pid)) =>
                    {
                        self.front.send(&Event::SignalledParent(number));
                    }
                    (_, Origin::Process(_)) => drop(received_too.insert(number)),
                    _ => {}
                }
            }
            if let Some(exit) = self.reap() {
                return Some(exit);
            }
            let Some(order) = order else { continue };
            match order? {
                Order::Start => {
                    received_too.clear();
                    self.child.send(&());
                }
                Order::GroupSignal { number, from_terminal }
                    if from_terminal || !received_too.contains(&number) =>
                {
                    // A job that left the group has missed it. `timeout` signals the front and
                    // then the group, and the two can merge, so it is due even if we lead none.
                    if process::leads_group(self.pid) && (self.front_leads_group || !from_terminal)
                    {
                        self.signal_as_group(number);
                    }
                }
                Order::Signal(number) | Order::GroupSignal { number, .. } => {
                    received_too.remove(&number);
                    let _ = signal::send(self.pid, number);
                }
            }
        }
    }

    /// Signals the job's own group where that stands for the front's, and otherwise the job.
    fn signal_as_group(&self, number: i32) {
        if !self.front_leads_group || signal::send_to_group(self.pid, number).is_err() {
            let _ = signal::send(self.pid, number);
        }
    }

    fn reap(&self) -> Option<Exit> {
        let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Ok(Some((pid, status))) = wait(any_child() | changes) {
            match status.stopping_signal() {
                _ if pid != self.pid => {}
                Some(number) => self.front.send(&Event::Stopped(number)),
                None if status.continued() => self.front.send(&Event::Wake),
                None => {
                    return Some(Exit {
                        code: status.exit_status(),
                        signal: status.terminating_signal(),
                    });
                }
            }
        }
        None
    }

    fn report(&self, exit: Exit) {
        let last_word = self.child.is_ready(Duration::ZERO).then(|| self.child.receive()).flatten();
        let has_survivors = !self.is_init && has_children();
        self.front.send(&Event::Ended(last_word.unwrap_or(Ok(())).map(|()| Ending {
            exit,
            tally: self.ledger.close(),
            has_survivors,
            survivors: if has_survivors {
                survivors::list().unwrap_or_default()
            } else {
                Vec::new()
            },
            keeper_stays: has_survivors && self.stays_for_survivors(),
        })));
        // The front hangs up once it has read this. It may have stopped just after it arrived.
        loop {
            if !self.front.is_ready(Duration::from_millis(200)) {
                self.front.send(&Event::Wake);
            } else if self.front.receive().is_none() {
                return;
            }
        }
    }
}

/// Includes children that were made with `clone` and an unusual exit signal.
fn any_child() -> WaitOptions {
    WaitOptions::from_bits_retain(libc::__WALL as u32)
}

fn has_children() -> bool {
    loop {
        match wait(any_child() | WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}
