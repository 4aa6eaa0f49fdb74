//! The process that the caller started, standing in for the job while it runs.

use std::os::fd::AsFd;
use std::time::Duration;

use rustix::process::{Pid, WaitOptions, getpid, getppid, wait, waitpid};
use unladen_sys::descriptors;
use unladen_sys::process::{self, Namespace};
use unladen_sys::signal::{self, Origin, Queue, Received};

use super::channel::{Channel, fork_with_channel, wait_for_input};
use super::keeper::{self, Ending, Event, Order};
use super::start::Job;
use super::witness::Witness;
use crate::error::{Context, Error, Result};
use crate::scratch::Scratches;

struct Front {
    keeper: Channel<Order, Event>,
    signals: Queue,
    witness: Witness,
    leads_group: bool,
}

/// Starts the job and returns when its main process has ended. Signals stay blocked.
pub(super) fn attend(job: &Job<'_>, mut scratches: Option<&mut Scratches>) -> Result<Ending> {
    const ATTEMPT: &str = "cannot start the job";
    let inherited_signals = signal::block_all();
    let witness = Witness::start().context(ATTEMPT)?;
    let signals = Queue::open().context(ATTEMPT)?;
    if scratches.is_some() {
        process::unshare(Namespace::Pid)
            .advise("cannot make a PID namespace for --scratch", "allow one, or leave it out")?;
    }
    let view = scratches.as_deref().map(Scratches::view);
    let (keeper_pid, keeper) =
        fork_with_channel(|front| keeper::keep(job, view, inherited_signals, &front))
            .context(ATTEMPT)?;

    let leads_group = process::own_group() == Some(getpid());
    let front = Front { keeper, signals, witness, leads_group };
    let ending = front.follow(|| scratches.as_mut().map(|scratches| scratches.sample()));
    drop(front);
    if !ending.as_ref().is_ok_and(|ending| ending.keeper_stays) {
        // With a scratch this also waits for the end of every process in the job.
        let _ = waitpid(Some(keeper_pid), WaitOptions::empty());
    }
    ending
}

impl Front {
    /// `sample` is called now and then, and says how soon it wants to be called again.
    fn follow(&self, mut sample: impl FnMut() -> Option<Duration>) -> Result<Ending> {
        let mut started = false;
        loop {
            if started {
                wait_for_input(&[self.keeper.as_fd(), self.signals.as_fd()], sample());
                while let Some(received) = self.signals.take() {
                    self.pass_on(received, true);
                }
                if !self.keeper.is_ready(Duration::ZERO) {
                    continue;
                }
            }
            match self.keeper.receive() {
                Some(Event::Ready) => {
                    self.start();
                    started = true;
                }
                Some(Event::Stopped(number)) => {
                    let _ = signal::stop_until_readable(number, self.keeper.as_fd());
                }
                Some(Event::Wake) => {}
                Some(Event::SignalledParent(number)) => {
                    let _ = getppid().map(|parent| signal::send(parent, number));
                }
                Some(Event::Ended(ending)) => return ending,
                None => {
                    return Err(Error::new("the job's supervisor was killed, and the job with it")
                        .way_out("see the kernel's log for the out-of-memory killer"));
                }
            }
        }
    }

    /// Lets go of what is the job's alone, so that its peers see it when the job closes something.
    fn start(&self) {
        let _ = descriptors::close_inherited();
        let _ = descriptors::release_stream(0).and(descriptors::release_stream(1));
        let _ = std::env::set_current_dir("/");
        while let Some(received) = self.signals.take() {
            self.pass_on(received, false);
        }
        self.keeper.send(&Order::Start);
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
            let to_group = self.witness.saw(number) || is_from_terminal(received);
            if !to_group || !started {
                self.keeper.send(&Order::Signal(number));
            } else if self.leads_group {
                self.keeper.send(&Order::SignalOwnGroup(number));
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

/// A hang-up is not among these, since it goes to a session's leader alone.
fn is_from_terminal(received: Received) -> bool {
    use libc::{SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH};
    received.origin == Origin::Kernel
        && matches!(received.number, SIGINT | SIGQUIT | SIGTSTP | SIGTTIN | SIGTTOU | SIGWINCH)
}
