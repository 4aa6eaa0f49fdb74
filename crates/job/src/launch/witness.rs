//! Telling a signal sent to unladen from one sent to its whole process group.
//!
//! The job shares that group, so it already has the second kind. A signal's details do not show
//! which kind it is, but an idle member of the group receives only the second. The kernel signals
//! a group's newest members first, so the witness has its copy before the front wakes.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, waitid, waitpid};
use unladen_sys::{descriptors, process, signal};

use super::channel::{Channel, fork_with_channel};

pub(super) struct Witness {
    pid: Pid,
    channel: Channel<i32, bool>,
}

impl Witness {
    /// Every signal must be blocked already.
    pub fn start() -> io::Result<Self> {
        let (pid, channel) = fork_with_channel(|front| {
            // Under our own name, pkill would pass for a signal to the group.
            process::rename(c"job-witness");
            let _ = std::env::set_current_dir("/");
            descriptors::shed_and_finish(&[front.as_raw_fd()], || {
                while let Some(number) = front.receive() {
                    front.send(&signal::take_pending(number));
                }
            })
        })?;
        Ok(Self { pid, channel })
    }

    /// Whether the witness received this signal too. Asking uses its copy up.
    pub fn saw(&self, number: i32) -> bool {
        self.channel.send(&number);
        let mut revived = false;
        while !self.channel.is_ready(Duration::from_millis(50)) {
            // The group was stopped, and only the front has been continued.
            let stopped = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
            if let Ok(Some(_)) = waitid(WaitId::Pid(self.pid), stopped) {
                revived = signal::send(self.pid, libc::SIGCONT).is_ok();
            }
        }
        let saw = self.channel.receive().unwrap_or(false);
        match (revived, number) {
            (true, libc::SIGCONT) => false,
            (true, _) => {
                self.saw(libc::SIGCONT);
                saw
            }
            (false, _) => saw,
        }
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
