//! The process that the caller started, standing in for the job while it runs.

use std::os::fd::AsFd;
use std::time::Duration;

use rustix::process::{Pid, WaitOptions, getpid, getppid, wait, waitpid};
use unladen_sys::descriptors;
use unladen_sys::process::{self, Namespace};
use unladen_sys::signal::{self, Origin, Queue, Received};

use super::channel::{Channel, fork_with_channel, wait_for_input};
use super::inherited;
use super::keeper::{self, ATTEMPT, Ending, Event, Order, Surroundings};
use super::start::Job;
use super::terminal::{self, Terminal};
use super::witness::Witness;
use crate::error::{Context, Error, Result};
use crate::scratch::Scratches;

struct Front {
    keeper: Channel<Order, Event>,
    signals: Queue,
    witness: Witness,
    terminal: Option<Terminal>,
}

/// Starts the job and returns when its main process has ended. Signals stay blocked.
pub(super) fn attend(job: &Job<'_>, scratches: Option<&mut Scratches>) -> Result<Ending> {
    let inherited_signals = signal::block_all();
    let witness = Witness::start().context(ATTEMPT)?;
    let signals = Queue::open().context(ATTEMPT)?;
    if scratches.is_some() {
        process::unshare(Namespace::Pid)
            .advise("cannot make a PID namespace for --scratch", "allow one, or leave it out")?;
    }
    let surroundings = Surroundings {
        view: scratches.as_deref().map(Scratches::view),
        signals: inherited_signals,
        under_job_control: terminal::is_under_job_control(),
        front_leads_group: process::leads_group(getpid()),
    };
    let (keeper_pid, keeper) =
        fork_with_channel(|front| keeper::keep(job, surroundings, &front)).context(ATTEMPT)?;

    let mut front = Front { keeper, signals, witness, terminal: None };
    let ending = match front.keeper.receive() {
        Some(Event::Ready) => {
            front.terminal = Terminal::open(keeper_pid);
            front.start();
            front.follow(job, scratches)
        }
        Some(Event::Ended(ending)) => ending,
        _ => Err(keeper_lost()),
    };
    let terminal = front.terminal.take();
    drop(front);
    if !ending.as_ref().is_ok_and(|ending| ending.keeper_stays) {
        // With a scratch this also waits for the end of every process in the job.
        let _ = waitpid(Some(keeper_pid), WaitOptions::empty());
    }
    if let Some(terminal) = terminal {
        terminal.reclaim();
    }
    ending
}

pub(super) fn keeper_lost() -> Error {
    Error::new("the job's supervisor was killed, and the job with it")
        .way_out("if the job does not kill every process, look for the out-of-memory killer")
}

impl Front {
    /// Lets go of what is the job's alone, so that its peers see it when the job closes something.
    fn start(&self) {
        let _ = descriptors::close_inherited_except(&inherited::locked_files());
        let _ = descriptors::release_stream(0).and(descriptors::release_stream(1));
        let _ = std::env::set_current_dir("/");
        while let Some(received) = self.signals.take() {
            self.pass_on(received, false);
        }
        self.keeper.send(&Order::Start);
    }

    fn follow(&self, job: &Job<'_>, mut scratches: Option<&mut Scratches>) -> Result<Ending> {
        let hand_terminal_on = || self.terminal.as_ref().is_some_and(Terminal::follow_job);
        loop {
            hand_terminal_on();
            // The reason is reported when the scratch is finished.
            if scratches.as_mut().is_some_and(|scratches| scratches.check(job.setup).is_err()) {
                self.keeper.send(&Order::Signal(libc::SIGKILL));
                scratches = None;
            }
            let next_looks = [
                self.terminal.as_ref().and_then(Terminal::next_look),
                scratches.as_mut().map(|scratches| scratches.sample()),
            ];
            let patience = next_looks.into_iter().flatten().min();
            wait_for_input(&[self.keeper.as_fd(), self.signals.as_fd()], patience);
            while let Some(received) = self.signals.take() {
                self.pass_on(received, true);
            }
            if !self.keeper.is_ready(Duration::ZERO) {
                continue;
            }
            match self.keeper.receive().ok_or_else(keeper_lost)? {
                Event::Stopped(libc::SIGTTIN | libc::SIGTTOU) if hand_terminal_on() => {}
                Event::Stopped(number) => {
                    let _ = signal::stop_until_readable(number, self.keeper.as_fd());
                }
                Event::Ready | Event::Wake => {}
                Event::SignalledParent(number) => {
                    let _ = getppid().map(|parent| signal::send(parent, number));
                }
                Event::Ended(ending) => return ending,
            }
        }
    }

    /// Before the job has `started` it may have missed a signal to the group. It has them all
    /// blocked then, so a second copy merges with the first.
    fn pass_on(&self, received: Received, started: bool) {
        let number = received.number;
        if number == libc::SIGCHLD {
            // As PID 1 we inherit every orphan that is not the job's.
            while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        }
        if is_for_the_job(received, getpid()) {
            let from_terminal = is_from_terminal(received);
            let to_group = (self.witness.saw(number) || from_terminal) && started;
            if !is_overtaken(number) {
                self.keeper.send(&match to_group {
                    true => Order::GroupSignal { number, from_terminal },
                    false => Order::Signal(number),
                });
            }
        }
    }
}

/// Leaves out what is about the front itself: its children, its descriptors and its broken pipes.
fn is_for_the_job(received: Received, front: Pid) -> bool {
    match received.origin {
        Origin::Process(sender) => sender != Some(front),
        Origin::Kernel => true,
        Origin::Event => false,
    }
}

/// A stop signal cancels a pending SIGCONT, the witness's copy too, and the other way round.
fn is_overtaken(number: i32) -> bool {
    const STOPS: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
    match number {
        libc::SIGCONT => STOPS.into_iter().any(signal::is_pending),
        _ => STOPS.contains(&number) && signal::is_pending(libc::SIGCONT),
    }
}

/// A hang-up is not among these, since it goes to a session's leader alone.
fn is_from_terminal(received: Received) -> bool {
    use libc::{SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH};
    received.origin == Origin::Kernel
        && matches!(received.number, SIGINT | SIGQUIT | SIGTSTP | SIGTTIN | SIGTTOU | SIGWINCH)
}
