//! Lines for the operator, at a rate that clients cannot drive up.

use std::fmt::Display;
use std::os::unix::net::UnixDatagram;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use unladen_host::sync::Lock;

use crate::config::Destination;

const PERIOD: Duration = Duration::from_secs(60);
const MOST_IN_A_PERIOD: u64 = 30;

pub struct Notices {
    print: fn(&str),
    chosen: Option<Destination>,
    has_lost_stderr: AtomicBool,
    /// When the period began, and how many lines have been asked for in it.
    period: Mutex<(Instant, u64)>,
}

impl Notices {
    pub fn new(print: fn(&str), chosen: Option<Destination>) -> Self {
        Self {
            print,
            chosen,
            has_lost_stderr: false.into(),
            period: Mutex::new((Instant::now(), 0)),
        }
    }

    pub fn always(&self, text: impl Display) {
        let usual = if self.has_lost_stderr.load(Relaxed) {
            Destination::Syslog
        } else {
            Destination::Stderr
        };
        match self.chosen.unwrap_or(usual) {
            Destination::Stderr => (self.print)(&text.to_string()),
            Destination::Syslog => Self::to_syslog(text),
            Destination::Nowhere => {}
        }
    }

    fn to_syslog(text: impl Display) {
        // A daemon's warning.
        let line =
            format!("<28>unladen[{}]: {}", std::process::id(), text.to_string().escape_debug());
        let _ = UnixDatagram::unbound().and_then(|socket| {
            socket.set_nonblocking(true)?;
            socket.send_to(line.as_bytes(), "/dev/log")
        });
    }

    pub fn note_loss_of_stderr(&self) {
        self.has_lost_stderr.store(true, Relaxed);
    }

    /// For what a client can cause at will.
    pub fn sparingly(&self, text: impl Display) {
        let mut period = self.period.locked();
        if period.0.elapsed() >= PERIOD {
            *period = (Instant::now(), 0);
        }
        period.1 += 1;
        let count = period.1;
        drop(period);
        if count < MOST_IN_A_PERIOD {
            self.always(text);
        } else if count == MOST_IN_A_PERIOD {
            self.always(format_args!("{text} (the rest of this minute's notices are left out)"));
        }
    }
}
