//! A process that does one task for us and reports on it, and that does not outlive us.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal, waitpid};
use serde::Serialize;
use serde::de::DeserializeOwned;
use unladen_host::channel::{Channel, fork_with_channel, wait_for_input};
use unladen_host::{Context, Result};
use unladen_sys::signal::{self, Queue};

/// It is killed when this is dropped, unless it has ended.
pub(super) struct Child<Message> {
    pid: Pid,
    pub channel: Channel<(), Message>,
    has_ended: bool,
}

impl<Message: Serialize + DeserializeOwned> Child<Message> {
    pub fn start(task: impl FnOnce(&Channel<Message, ()>)) -> Result<Self> {
        let (pid, channel) = fork_with_channel(|parent| {
            let _ = set_parent_process_death_signal(Some(Signal::KILL));
            task(&parent);
        })
        .context("cannot start a process")?;
        Ok(Self { pid, channel, has_ended: false })
    }

    /// Waits until it has spoken or ended, and says so, or until the `deadline` or any of `others`.
    pub fn wait(&self, others: &[BorrowedFd<'_>], deadline: Option<Instant>) -> bool {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        wait_for_input(&[&[self.channel.as_fd()], others].concat(), left);
        self.channel.is_ready(Default::default())
    }

    /// `None` if it has ended.
    pub fn receive(&mut self) -> Option<Message> {
        let message = self.channel.receive();
        self.has_ended = message.is_none();
        message
    }

    pub fn signal(&self, number: i32) {
        let _ = signal::send(self.pid, number);
    }
}

impl<Message> Drop for Child<Message> {
    fn drop(&mut self) {
        if !self.has_ended {
            let _ = signal::send(self.pid, libc::SIGKILL);
        }
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

/// The signals by which a caller ends us, but for any that it has us ignore.
pub(super) fn ending_signals() -> Vec<i32> {
    let all = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];
    all.into_iter().filter(|&number| !signal::is_ignored(number)).collect()
}

/// Only blocked signals arrive in it.
pub(super) fn watch_ending_signals() -> Result<Queue> {
    Queue::of(&ending_signals()).context("cannot watch for signals")
}
