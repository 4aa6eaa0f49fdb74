//! Telling a sweep from the sentinels that a thread probes, and working out what it cost.

use serde::{Deserialize, Serialize};
use unladen_job::{AUTO_LIMITS, SMALLEST_TOLD};

use super::period::Interval;
use crate::event::{Calibration, Probe, SweepCall};
use crate::sentinel;

/// Slower than a shell's loop, so the probes were no loop at all.
const SLOWEST_CALL: f64 = 200e-6;
/// Quicker than any system call, so the numbers between the probes were skipped.
const QUICKEST_CALL: f64 = 10e-9;

/// What a sweep runs up to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Bound {
    /// A limit that the program asked the kernel for.
    Asked,
    /// A limit that it learnt in some other way.
    Heard,
    /// A number of its own.
    Fixed,
}

/// Probes of neighbouring sentinels, all in one direction.
pub(super) struct Run {
    first: Probe,
    latest: u64,
    span: Interval,
    /// The stops from the first sentinel to the latest.
    stops: u32,
    /// Further probes of the latest, as when `fcntl` is followed by `close`.
    repeats: u32,
}

pub(super) struct Sweep {
    pub bound: Bound,
    pub call: SweepCall,
    pub is_downward: bool,
    pub descriptors: u64,
    pub span: Interval,
    pub seconds: f64,
    pub removable: f64,
}

/// What is known of the sweeping process.
#[derive(Clone, Copy)]
pub(super) struct Sweeper {
    pub asked_limit: bool,
    /// It was killed, or the job ended, so it may not have reached its bound.
    pub is_interrupted: bool,
}

impl Run {
    pub fn new(probe: Probe, time: f64) -> Self {
        Self { first: probe, latest: probe.descriptor, span: time..time, stops: 0, repeats: 0 }
    }

    pub fn latest_time(&self) -> f64 {
        self.span.end
    }

    /// Takes `probe` in, if it carries the run on.
    pub fn extend(&mut self, probe: &Probe, time: f64) -> bool {
        let first = self.first.descriptor;
        let latest = self.latest;
        let next = probe.descriptor;
        if next == latest && self.repeats < 3 && time - self.span.end < 511.0 * SLOWEST_CALL {
            self.repeats += 1;
            return true;
        }
        let rises = first <= latest && sentinel::after(latest) == next;
        let falls = first >= latest && sentinel::after(next) == latest;
        let is_steady = time - self.span.end < latest.abs_diff(next) as f64 * SLOWEST_CALL;
        if !(rises || falls) || !is_steady {
            return false;
        }
        self.stops += 1 + std::mem::take(&mut self.repeats);
        (self.latest, self.span.end) = (next, time);
        true
    }

    pub fn finish(self, sweeper: Sweeper, calibration: &Calibration) -> Option<Sweep> {
        let is_downward = self.first.descriptor > self.latest;
        let lowest = self.first.descriptor.min(self.latest);
        let highest = self.first.descriptor.max(self.latest);
        let seen = (highest - lowest) as f64;
        let elapsed = self.span.end - self.span.start;
        let traced_call = (elapsed - f64::from(self.stops) * calibration.probe) / seen;
        // Over a few hundred calls, the error in the cost of a stop can be all of their time.
        if seen == 0.0 || (seen > 4096.0 && traced_call < QUICKEST_CALL) {
            return None;
        }
        let call_seconds = (traced_call - calibration.filter).max(calibration.call);

        let (soft, hard) = self.first.limits;
        let explains = |limit: u64| (highest..=sentinel::after(highest)).contains(&limit);
        let limit = [soft, hard].into_iter().find(|&limit| explains(limit));
        let bound = match limit {
            _ if sweeper.asked_limit && (limit.is_some() || sweeper.is_interrupted) => Bound::Asked,
            // The traditional limit is as likely to be written into the program.
            Some(limit) if limit > SMALLEST_TOLD => Bound::Heard,
            None if sweeper.is_interrupted => Bound::Heard,
            _ => Bound::Fixed,
        };
        let top = limit.unwrap_or(0).max(highest + 1);
        let bottom = match sentinel::before(lowest) {
            _ if is_downward && sweeper.is_interrupted => lowest,
            unmet => unmet.map_or(0, |unmet| unmet + 1),
        };
        let left_by_remedy = match bound {
            // The sentinels below the lowest were open, and a short sweep covers those.
            Bound::Asked => SMALLEST_TOLD.max(lowest + 1),
            Bound::Heard if top <= soft + 1 => AUTO_LIMITS.soft,
            Bound::Heard => AUTO_LIMITS.hard,
            Bound::Fixed => 0,
        };

        let below = (lowest - bottom) as f64;
        let above = (top - highest) as f64;
        let (before, after) = if is_downward { (above, below) } else { (below, above) };
        let pace = traced_call.max(call_seconds);
        Some(Sweep {
            bound,
            call: self.first.call,
            is_downward,
            descriptors: top - bottom,
            span: self.span.start - before * pace..self.span.end + after * pace,
            seconds: (top - bottom) as f64 * call_seconds,
            removable: top.saturating_sub(left_by_remedy.max(bottom)) as f64 * call_seconds,
        })
    }
}
