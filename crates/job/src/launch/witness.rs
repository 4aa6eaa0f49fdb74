//! Telling a signal sent to unladen from one sent to its whole process group.
//!
//! The second kind is for the job's whole group, or has reached the job already if it shares
//! unladen's. A signal's details do not show which kind it is, but an idle member of the group
//! receives only the second. The kernel signals a group's newest members first, so the witness has
//! its copy before the front wakes.
//!
//! The witness is the keeper's child, so the keeper also sees the two signals that cannot be caught.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, waitid, waitpid};
use serde::{Deserialize, Serialize};
use unladen_host::channel::{Channel, fork_with_channel};
use unladen_sys::{descriptors, process, signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Reach {
    Front,
    Group,
    /// The group has since had a signal that cancels it, and that one will be asked about next.
    Overtaken,
}

pub(super) struct Witness {
    pub pid: Pid,
    /// Kept up to date by whoever waits for it.
    pub is_stopped: bool,
    channel: Channel<i32, Reach>,
}

impl Witness {
    /// Every signal must be blocked already.
    pub fn start() -> io::Result<Self> {
        let (pid, channel) = fork_with_channel(|keeper| {
            // Under our own name, pkill would pass for a signal to the group.
            process::rename(c"job-witness");
            let _ = std::env::set_current_dir("/");
            descriptors::shed_and_finish(&[keeper.as_raw_fd()], || {
                while let Some(number) = keeper.receive() {
                    keeper.send(&take(number));
                }
            })
        })?;
        Ok(Self { pid, is_stopped: false, channel })
    }

    pub fn descriptor(&self) -> RawFd {
        self.channel.as_raw_fd()
    }

    /// How far a signal that the front received has gone. Asking uses the witness's copy up.
    ///
    /// `None` if the witness has been killed.
    pub fn reach_of(&mut self, number: i32) -> Option<Reach> {
        self.channel.send(&number);
        let mut revived = false;
        while !self.channel.is_ready(Duration::from_millis(50)) {
            // The group was stopped, and only the front has been continued.
            let stopped = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
            if self.is_stopped || matches!(waitid(WaitId::Pid(self.pid), stopped), Ok(Some(_))) {
                revived = signal::send(self.pid, libc::SIGCONT).is_ok();
                self.is_stopped = false;
            }
        }
        let reach = self.channel.receive()?;
        match (revived, number) {
            (true, libc::SIGCONT) => Some(Reach::Front),
            (true, _) => {
                self.reach_of(libc::SIGCONT);
                Some(if reach == Reach::Overtaken { Reach::Group } else { reach })
            }
            (false, _) => Some(reach),
        }
    }
}

/// A stop signal cancels a pending SIGCONT, and the other way round.
fn take(number: i32) -> Reach {
    const STOPS: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
    match number {
        _ if signal::take_pending(number) => Reach::Group,
        libc::SIGCONT if STOPS.into_iter().any(signal::is_pending) => Reach::Overtaken,
        _ if STOPS.contains(&number) && signal::is_pending(libc::SIGCONT) => Reach::Overtaken,
        _ => Reach::Front,
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // While its end of the channel is open it lives, so the id is still its own.
        if !self.channel.is_ready(Duration::ZERO) && signal::send(self.pid, libc::SIGKILL).is_ok() {
            let _ = waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}
