//! The job's parent.
//!
//! It is an ancestor of the whole job, which Yama demands of a process that looks into another. It
//! leaves the caller's process group, so that neither Ctrl-Z nor a kill of that group takes the
//! supervisor away from the job's daemons.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, set_child_subreaper,
    set_parent_process_death_signal, setpgid, wait,
};
use serde::{Deserialize, Serialize};
use unladen_host::channel::{Channel, fork_with_channel, wait_for_input};
use unladen_host::{Context, Result};
use unladen_scratch::{Doubt, JobResult, View};
use unladen_sys::signal::{self, Inherited, Origin, Queue, Received};
use unladen_sys::{descriptors, process};

use super::descendants::{self, any_child};
use super::group::{Grouping, Relay};
use super::start::Job;
use super::stragglers::{self, Writers};
use super::witness::Witness;
use crate::report::{Exit, Survivor};
use crate::supervisor::{Summary, Supervisor};
use crate::work::Work;

pub(super) const ATTEMPT: &str = "cannot start the job";

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Start,
    /// The front received this.
    Signal {
        number: i32,
        from_terminal: bool,
    },
    /// The front sent this itself, perhaps to its group.
    Disregard(i32),
    Kill,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Event {
    Ready {
        job: i32,
    },
    Stopped(i32),
    /// Any message continues a front that stopped along with the job.
    Wake,
    SignalledParent(i32),
    Ended(Result<Box<Ending>>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ending {
    pub exit: Exit,
    /// For `--keep`.
    pub result: JobResult,
    pub work: Work,
    /// What the job's group was sent and the front's was not.
    pub group_signals: Vec<i32>,
    pub summary: Summary,
    pub has_survivors: bool,
    pub survivors: Vec<Survivor>,
    pub keeper_stays: bool,
}

/// What the front finds out for the keeper.
pub(super) struct Inheritance {
    pub view: Option<View>,
    pub signals: Inherited,
    pub grouping: Grouping,
}

/// The keeper's two children.
struct Forked {
    relay: Relay,
    job: Pid,
    /// Carries the job's filter listener, the word to start, and any failure to start.
    line: Channel<(), Result<()>>,
    listener: Option<OwnedFd>,
}

struct Keeper<'a> {
    front: &'a Channel<Event, Request>,
    line: Channel<(), Result<()>>,
    job: Pid,
    signals: Queue,
    supervisor: Option<Arc<Supervisor>>,
    /// What the job leaves running would keep its scratch, and could change what is being kept.
    ends_daemons: bool,
    keep: &'a [PathBuf],
}

pub(super) fn keep(job: &Job<'_>, inheritance: Inheritance, front: &Channel<Event, Request>) {
    let ends_daemons = inheritance.view.is_some();
    let Forked { relay, job: pid, line, listener } = match fork_children(job, inheritance) {
        Ok(forked) => forked,
        Err(error) => return front.send(&Event::Ended(Err(error))),
    };
    process::rename(c"job-keeper");
    let _ = std::env::set_current_dir("/");
    let mut kept = vec![front.as_raw_fd(), line.as_raw_fd()];
    kept.extend(relay.descriptors());
    kept.extend(listener.as_ref().map(AsRawFd::as_raw_fd));
    descriptors::shed_and_finish(&kept, || {
        let supervisor =
            listener.map(|listener| Supervisor::start(listener, job.settings)).transpose();
        match supervisor.and_then(|supervisor| Ok((supervisor, Queue::open()?))) {
            Ok((supervisor, signals)) => {
                Keeper {
                    front,
                    line,
                    job: pid,
                    signals,
                    supervisor,
                    ends_daemons,
                    keep: &job.settings.keep,
                }
                .attend(relay);
            }
            Err(cause) => front.send(&Event::Ended(Err(cause).context("cannot supervise the job"))),
        }
    })
}

/// The job's main process installs its filter, and then waits for the word to start.
fn fork_children(job: &Job<'_>, inheritance: Inheritance) -> Result<Forked> {
    let Inheritance { view, signals, grouping } = inheritance;
    view.as_ref().map_or(Ok(()), View::enter)?;
    set_child_subreaper(Some(getpid())).context(ATTEMPT)?;
    let witness = Witness::start().context(ATTEMPT)?;
    let (pid, line) =
        fork_with_channel(|keeper| keeper.send(&become_job(job, signals, grouping, &keeper)))
            .context(ATTEMPT)?;
    grouping.leave().context(ATTEMPT)?;
    let (installed, listener) = line.receive_with().ok_or("it was killed").context(ATTEMPT)?;
    installed?;
    Ok(Forked {
        relay: Relay::new(witness, pid, grouping).context(ATTEMPT)?,
        job: pid,
        line,
        listener,
    })
}

fn become_job(
    job: &Job<'_>,
    signals: Inherited,
    grouping: Grouping,
    keeper: &Channel<Result<()>, ()>,
) -> Result<()> {
    if grouping.job_leads {
        setpgid(None, None).context(ATTEMPT)?;
    }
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
    job.begin()
}

impl Keeper<'_> {
    fn attend(&self, mut relay: Relay) {
        if self.supervisor.is_some() {
            unladen_sys::scheduling::wake_promptly();
        }
        self.front.send(&Event::Ready { job: self.job.as_raw_pid() });
        let ended = self.follow_job(&mut relay);
        if ended.is_none() {
            relay.front_killed();
        }
        let was_cancelled = relay.was_cancelled;
        let group_signals = relay.finish();
        let result = ended.map(|(exit, _)| self.await_result(exit, was_cancelled));
        if self.ends_daemons || self.has_failed() {
            descendants::kill_all_but(&[]);
        }
        let summary = self.supervisor.as_deref().map(Supervisor::finish).unwrap_or_default();
        if let Some(((exit, work), result)) = ended.zip(result) {
            let has_survivors = self.has_children();
            self.report(Ending {
                exit,
                result,
                work,
                group_signals,
                summary,
                has_survivors,
                survivors: if has_survivors { descendants::survivors() } else { Vec::new() },
                keeper_stays: has_survivors && self.supervisor.is_some(),
            });
        }
        // Without a listener the filtered calls of the job's daemons would fail.
        while self.supervisor.is_some() && self.has_children() {
            if self.has_failed() {
                return descendants::kill_all_but(&[]);
            }
            self.await_event(None, None);
            while self.signals.take().is_some() {}
        }
    }

    fn await_result(&self, exit: Exit, was_cancelled: bool) -> JobResult {
        let pause = |timeout| {
            self.has_children() && {
                self.await_event(None, Some(timeout));
                while self.signals.take().is_some() {}
                true
            }
        };
        let waits = !self.keep.is_empty() && !was_cancelled;
        let writers = waits.then(|| stragglers::await_writers(self.keep, pause));
        match (exit.code, writers) {
            (Some(0), _) if was_cancelled => JobResult::Doubtful(Doubt::Cancelled),
            (Some(0), Some(Writers::Unfinished)) => JobResult::Doubtful(Doubt::StillWriting),
            (Some(0), _) => JobResult::Succeeded,
            _ => JobResult::Failed,
        }
    }

    fn has_failed(&self) -> bool {
        self.supervisor.as_deref().is_some_and(Supervisor::has_failed)
    }

    /// Returns how the job ended, or `None` if the front ended first.
    fn follow_job(&self, relay: &mut Relay) -> Option<(Exit, Work)> {
        let mut started = Instant::now();
        loop {
            self.await_event(Some(self.front.as_fd()), None);
            let order = self.front.is_ready(Duration::ZERO).then(|| self.front.receive());
            self.take_own_signals(relay);
            if let Some(exit) = self.follow_children(relay) {
                return Some((exit, Work::of_children(started.elapsed())));
            }
            if self.has_failed() {
                let _ = signal::send(self.job, libc::SIGKILL);
            }
            let Some(order) = order else { continue };
            match order? {
                Request::Start => {
                    relay.job_started();
                    started = Instant::now();
                    self.line.send(&());
                }
                Request::Signal { number, from_terminal } => {
                    relay.front_received(number, from_terminal)
                }
                Request::Disregard(number) => drop(relay.witness.reach_of(number)),
                Request::Kill => drop(signal::send(self.job, libc::SIGKILL)),
            }
        }
    }

    /// Waits for a signal, for the supervisor, or for `other`.
    fn await_event(&self, other: Option<BorrowedFd<'_>>, timeout: Option<Duration>) {
        let tracer = self.supervisor.as_ref().map(|supervisor| &supervisor.interruptions);
        if let Some(tracer) = tracer {
            tracer.update_tracing();
        }
        // The wake-up that announced a failure has just been used up.
        let timeout = if self.has_failed() { Some(Duration::from_millis(10)) } else { timeout };
        let sources = [Some(self.signals.as_fd()), tracer.map(|tracer| tracer.wake_up()), other];
        wait_for_input(&Vec::from_iter(sources.into_iter().flatten()), timeout);
    }

    fn take_own_signals(&self, relay: &mut Relay) {
        while let Some(Received { number, origin }) = self.signals.take() {
            match (number, origin) {
                // Some servers tell their parent in this way that they are ready.
                (libc::SIGUSR1 | libc::SIGUSR2, _) if origin == Origin::Process(Some(self.job)) => {
                    self.front.send(&Event::SignalledParent(number));
                }
                (_, Origin::Process(_)) => relay.keeper_received(number),
                _ => {}
            }
        }
    }

    /// Returns how the job ended, if it has.
    fn follow_children(&self, relay: &mut Relay) -> Option<Exit> {
        while let Ok(Some((pid, status))) = self.next_change() {
            match status.stopping_signal() {
                Some(_) if pid == relay.witness.pid => relay.witness_stopped(),
                None if pid == relay.witness.pid => relay.witness.is_stopped = false,
                _ if pid != self.job => {}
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

    /// Reaps a child or reports its change, without waiting. Fails if there is no child.
    fn next_change(&self) -> rustix::io::Result<Option<(Pid, WaitStatus)>> {
        let tracer = self.supervisor.as_ref().map(|supervisor| &supervisor.interruptions);
        let _alone = tracer.map(|tracer| tracer.exclude_other_waiters());
        let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        loop {
            match wait(any_child() | changes)? {
                Some((pid, status)) if tracer.is_some_and(|t| t.handle_change(pid, status)) => {}
                change => return Ok(change),
            }
        }
    }

    fn has_children(&self) -> bool {
        loop {
            match self.next_change() {
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    fn report(&self, ending: Ending) {
        let last_word = self.line.is_ready(Duration::ZERO).then(|| self.line.receive()).flatten();
        self.front.send(&Event::Ended(last_word.unwrap_or(Ok(())).map(|()| Box::new(ending))));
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
