//! Lines for the operator, at a rate that clients cannot drive up.

use std::fmt::Display;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::sync::Lock;

const PERIOD: Duration = Duration::from_secs(60);
const MOST_IN_A_PERIOD: u64 = 30;

pub struct Notices {
    print: fn(&str),
    /// When the period began, and how many lines have been asked for in it.
    period: Mutex<(Instant, u64)>,
}

impl Notices {
    pub fn new(print: fn(&str)) -> Self {
        Self { print, period: Mutex::new((Instant::now(), 0)) }
    }

    pub fn always(&self, text: impl Display) {
        (self.print)(&text.to_string());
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
