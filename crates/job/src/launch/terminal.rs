//! Taking the terminal back from a job that could not return it.
//!
//! A shell gives the terminal back to the group that started it. From inside a scratch job's PID
//! namespace that group has no number, so the terminal would be left with a group that is gone.

use std::fs::File;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process_group};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

pub(super) struct Foreground(Pid);

impl Foreground {
    /// `None` unless our process group has the terminal.
    pub fn note() -> Option<Self> {
        let group = unladen_sys::process::own_group()?;
        (tcgetpgrp(File::open("/dev/tty").ok()?) == Ok(group)).then_some(Self(group))
    }

    pub fn reclaim(self) {
        if let Ok(terminal) = File::open("/dev/tty")
            && let Ok(holder) = tcgetpgrp(&terminal)
            && test_kill_process_group(holder) == Err(Errno::SRCH)
        {
            let _ = tcsetpgrp(&terminal, self.0);
        }
    }
}
