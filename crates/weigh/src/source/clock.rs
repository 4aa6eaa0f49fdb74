//! The time, and how much of it the watcher may spend.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The parts of one core that sampling, and all that the watcher does, may take in the long run.
const SAMPLING_SHARE: f64 = 0.02;
const WHOLE_SHARE: f64 = 0.035;
/// What it may take at once, so that a short job or a brief burst is seen in full.
const BURST_SECONDS: f64 = 0.04;

/// Samples start close together, for the sake of short jobs, and draw apart.
const SHORTEST_INTERVAL: f64 = 250e-6;
const USUAL_INTERVAL: f64 = 0.01;
const INTERVALS_IN_AGE: f64 = 150.0;

/// Counts from the start of a watch, on the clock of perf's records.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    origin: u64,
}

impl Clock {
    pub fn start() -> Self {
        Self { origin: Self::nanoseconds() }
    }

    pub fn nanoseconds() -> u64 {
        read(ClockId::Monotonic).as_nanos() as u64
    }

    pub fn at(self, nanoseconds: u64) -> f64 {
        nanoseconds.saturating_sub(self.origin) as f64 / 1e9
    }

    pub fn now(self) -> f64 {
        self.at(Self::nanoseconds())
    }
}

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// The CPU time of the calling thread.
pub(super) fn cpu_seconds() -> f64 {
    read(ClockId::ThreadCPUTime).as_secs_f64()
}

/// Decides when to sample, and whether a record is worth waking for.
pub(super) struct Budget {
    credit: f64,
    time: f64,
    spent: f64,
    /// A running mean, so that one costly sample leaves no long gap.
    sample_cost: f64,
    random: fastrand::Rng,
}

impl Budget {
    pub fn new() -> Self {
        let random = fastrand::Rng::with_seed(Clock::nanoseconds());
        Self { credit: BURST_SECONDS, time: 0.0, spent: 0.0, sample_cost: 0.0, random }
    }

    /// `spent` is all of the watcher's CPU time until `now`.
    pub fn settle(&mut self, now: f64, spent: f64) {
        let earned = (now - self.time) * WHOLE_SHARE - (spent - self.spent);
        self.credit = (self.credit + earned).clamp(-BURST_SECONDS, BURST_SECONDS);
        self.time = now;
        self.spent = spent;
    }

    pub fn has_credit(&self) -> bool {
        self.credit > 0.0
    }

    /// How long to wait after a sample that took `cost`.
    pub fn interval(&mut self, cost: f64) -> f64 {
        self.sample_cost += (cost - self.sample_cost) / 4.0;
        let wanted = (self.time / INTERVALS_IN_AGE).clamp(SHORTEST_INTERVAL, USUAL_INTERVAL);
        let has_plenty = self.credit > BURST_SECONDS / 2.0;
        let affordable = self.sample_cost / if has_plenty { 0.25 } else { SAMPLING_SHARE };
        // Uneven, so as not to keep step with a job that has a rhythm of its own.
        wanted.max(affordable) * (0.5 + self.random.f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costly_samples_are_taken_seldom() {
        for cost in [20e-6, 1e-3, 0.02] {
            let mut budget = Budget::new();
            let mut now = 0.0;
            let mut spent = 0.0;
            while now < 60.0 {
                spent += cost;
                budget.settle(now, spent);
                now += cost + budget.interval(cost);
            }
            assert!(spent / now < 0.04, "{cost} s a sample took {spent} s in all");
        }
    }
}
