//! How much of the wall clock an interval accounts for when other processes are active too.
//!
//! A second that two busy processes share is half a second of each one's.

use super::period::{Interval, length};

pub(super) struct Shares(Vec<Step>);

struct Step {
    time: f64,
    /// One process's share of all the time before.
    before: f64,
    /// Its share of each second from here to the next step.
    rate: f64,
}

impl Shares {
    /// Each interval comes with the number of processes that it keeps active, or a fraction.
    pub fn new(activity: impl Iterator<Item = (Interval, f64)>) -> Self {
        let mut changes: Vec<_> = activity
            .filter(|(span, weight)| !span.is_empty() && *weight > 0.0)
            .flat_map(|(span, weight)| [(span.start, weight), (span.end, -weight)])
            .collect();
        changes.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut steps = Vec::<Step>::with_capacity(changes.len());
        let mut active = 0.0;
        for (time, change) in changes {
            active += change;
            let before = steps.last().map_or(0.0, |last| last.until(time));
            steps.push(Step { time, before, rate: 1.0 / f64::max(active, 1.0) });
        }
        Self(steps)
    }

    /// A fraction of 1.
    pub fn of(&self, span: &Interval) -> f64 {
        let until = |time| {
            let passed = self.0.partition_point(|step| step.time <= time);
            self.0[..passed].last().map_or(0.0, |step| step.until(time))
        };
        if span.is_empty() { 1.0 } else { (until(span.end) - until(span.start)) / length(span) }
    }
}

impl Step {
    fn until(&self, time: f64) -> f64 {
        self.before + (time - self.time) * self.rate
    }
}
