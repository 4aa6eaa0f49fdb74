//! The process that the caller started, standing in for the job while it runs.

use std::os::fd::AsFd;
use std::time::Duration;

use rustix::process::{Pid, WaitOptions, getpid, getppid, set_child_subreaper, wait, waitpid};
use unladen_host::channel::{Channel, fork_with_channel, wait_for_input};
use unladen_host::{Context, Error};
use unladen_scratch::Scratches;
use unladen_sys::descriptors;
use unladen_sys::signal::{self, Origin, Queue, Received};

use super::group::Grouping;
use super::keeper::{self, ATTEMPT, Ending, Event, Inheritance, Request};
use super::start::Job;
use super::terminal::Terminal;
use super::{descendants, inherited};

/// Why there is no [`Ending`].
pub(super) enum Failure {
    NotStarted(Error),
    /// It was killed, and took with it the job and its record of what was skipped.
    KeeperLost,
}

struct Front {
    keeper: Channel<Request, Event>,
    signals: Queue,
    terminal: Option<Terminal>,
}

/// Starts the job and returns when its main process has ended. Signals stay blocked.
pub(super) fn attend(
    job: &Job<'_>,
    scratches: Option<&mut Scratches>,
    scratch_settings: &unladen_scratch::Settings,
) -> Result<Box<Ending>, Failure> {
    let inherited_signals = signal::block_all();
    let signals = Queue::open().context(ATTEMPT).map_err(Failure::NotStarted)?;
    // If the keeper is killed the job's processes become ours, and must not outlive their scratch.
    let own_children = scratches.is_some().then(|| {
        let _ = set_child_subreaper(Some(getpid()));
        descendants::children()
    });
    let inheritance = Inheritance {
        view: scratches.as_deref().map(Scratches::view),
        signals: inherited_signals,
        grouping: Grouping::choose(job.settings.own_group),
    };
    let (keeper_pid, keeper) = fork_with_channel(|front| keeper::keep(job, inheritance, &front))
        .context(ATTEMPT)
        .map_err(Failure::NotStarted)?;

    let mut front = Front { keeper, signals, terminal: None };
    let ending = match front.keeper.receive() {
        Some(Event::Ready { job: pid }) => {
            front.terminal = Pid::from_raw(pid).and_then(Terminal::open);
            let observed = job.observer.zip(Pid::from_raw(pid)).map(|(observe, pid)| observe(pid));
            if let Some(Err(error)) = observed {
                front.keeper.send(&Request::Kill);
                front.follow(job, scratches, scratch_settings).and(Err(Failure::NotStarted(error)))
            } else {
                front.start();
                front.follow(job, scratches, scratch_settings)
            }
        }
        Some(Event::Ended(ending)) => ending.map_err(Failure::NotStarted),
        _ => Err(Failure::KeeperLost),
    };
    if let Some(terminal) = &front.terminal {
        if let Ok(Some(key @ (libc::SIGINT | libc::SIGQUIT))) =
            ending.as_ref().map(|e| e.exit.signal)
        {
            terminal.repeat_key(key);
        }
        terminal.take_back();
    }
    for &number in ending.iter().flat_map(|ending| &ending.group_signals) {
        let _ = signal::send_to_group(getpid(), number);
    }
    drop(front);
    if !ending.as_ref().is_ok_and(|ending| ending.keeper_stays) {
        let _ = waitpid(Some(keeper_pid), WaitOptions::empty());
    }
    if let (Err(Failure::KeeperLost), Some(own_children)) = (&ending, own_children) {
        descendants::kill_all_but(&own_children);
    }
    ending
}

impl Front {
    /// Lets go of what is the job's alone, so that its peers see it when the job closes something.
    fn start(&mut self) {
        let _ = descriptors::close_inherited_except(&inherited::locked_files());
        let _ = descriptors::release_stream(0).and(descriptors::release_stream(1));
        let _ = std::env::set_current_dir("/");
        self.pass_on_signals();
        self.keeper.send(&Request::Start);
    }

    fn follow(
        &mut self,
        job: &Job<'_>,
        mut scratches: Option<&mut Scratches>,
        scratch_settings: &unladen_scratch::Settings,
    ) -> Result<Box<Ending>, Failure> {
        loop {
            self.terminal.as_ref().map(Terminal::follow_job);
            // The reason is reported when the scratch is finished.
            if scratches
                .as_mut()
                .is_some_and(|scratches| scratches.check(scratch_settings).is_err())
            {
                self.keeper.send(&Request::Kill);
                scratches = None;
            }
            if let (Some(scratches), Some(tell)) = (&mut scratches, job.settings.tell) {
                scratches.take_notices().iter().for_each(|notice| tell(notice));
            }
            let next_looks = [
                self.terminal.as_ref().and_then(Terminal::next_look),
                scratches.as_mut().map(|scratches| scratches.sample()),
            ];
            let timeout = next_looks.into_iter().flatten().min();
            wait_for_input(&[self.keeper.as_fd(), self.signals.as_fd()], timeout);
            self.pass_on_signals();
            self.terminal.as_mut().map(Terminal::continue_latecomers);
            if !self.keeper.is_ready(Duration::ZERO) {
                continue;
            }
            match self.keeper.receive().ok_or(Failure::KeeperLost)? {
                Event::Stopped(number) => self.stop_with_job(number),
                Event::Ready { .. } | Event::Wake => {}
                Event::SignalledParent(number) => {
                    let _ = getppid().map(|parent| signal::send(parent, number));
                }
                Event::Ended(ending) => return ending.map_err(Failure::NotStarted),
            }
        }
    }

    fn stop_with_job(&mut self, number: i32) {
        if let Some(terminal) = &mut self.terminal {
            match number {
                libc::SIGTTIN | libc::SIGTTOU if terminal.give_to_job() => return,
                libc::SIGTSTP => {
                    terminal.repeat_key(number);
                    self.pass_on_signals();
                }
                _ => {}
            }
        }
        let _ = signal::stop_until_readable(number, self.keeper.as_fd());
    }

    fn pass_on_signals(&mut self) {
        while let Some(Received { number, origin }) = self.signals.take() {
            if number == libc::SIGCHLD {
                // As PID 1 we inherit every orphan that is not the job's.
                while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
            }
            if number == libc::SIGTSTP {
                self.terminal.as_mut().map(Terminal::note_suspension);
            }
            let from_terminal = is_from_terminal(number, origin);
            let wants_terminal = from_terminal && matches!(number, libc::SIGTTIN | libc::SIGTTOU);
            match origin {
                // These are about the front itself: its children and its descriptors.
                Origin::Event => {}
                // The SIGCONT that this sends cancels the witness's copy.
                _ if wants_terminal
                    && self.terminal.as_mut().is_some_and(Terminal::give_to_our_group) => {}
                Origin::Process(sender) if sender == Some(getpid()) => {
                    self.keeper.send(&Request::Disregard(number));
                }
                _ => self.keeper.send(&Request::Signal { number, from_terminal }),
            }
        }
    }
}

/// A hang-up is not among these, since it goes to a session's leader alone.
fn is_from_terminal(number: i32, origin: Origin) -> bool {
    use libc::{SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH};
    origin == Origin::Kernel
        && matches!(number, SIGINT | SIGQUIT | SIGTSTP | SIGTTIN | SIGTTOU | SIGWINCH)
}
