//! Telling a sweep from a sample of a thread's calls.

use unladen_job::SMALLEST_TOLD;

use crate::event::{CALL_PERIOD, DescriptorTable};

/// Slower than a shell's loop, so the calls were no loop at all.
const SLOWEST_DESCRIPTOR: f64 = 200e-6;
/// A thread that moves between CPUs can make twice the usual number of calls unseen, and more.
const LONGEST_STEP: u64 = 4 * CALL_PERIOD;
const FEWEST_CALLS: u64 = 4;
/// A loop that ends lower is not worth a word.
const LOWEST_TOP: u64 = 768;

/// Calls on descriptors that go steadily one way.
pub(super) struct Run {
    pub call: &'static str,
    pub table: DescriptorTable,
    first: u64,
    latest: u64,
    started: f64,
    pub ended: f64,
    calls: u64,
}

/// A whole loop, of which the run is the part that was seen.
pub(super) struct Loop {
    pub is_downward: bool,
    /// One more than the highest descriptor.
    pub top: u64,
    /// Whether that is one of the process's limits.
    pub is_to_limit: bool,
    /// As the thread was watched.
    pub seconds_per_descriptor: f64,
    pub calls_per_descriptor: f64,
}

impl Run {
    pub fn new(call: &'static str, descriptor: u64, table: DescriptorTable, time: f64) -> Self {
        Self {
            call,
            table,
            first: descriptor,
            latest: descriptor,
            started: time,
            ended: time,
            calls: 1,
        }
    }

    /// Takes the next call in, if it carries the run on.
    pub fn extend(&mut self, descriptor: u64, table: DescriptorTable, time: f64) -> bool {
        let step = descriptor.abs_diff(self.latest);
        let keeps_direction =
            self.calls == 1 || (descriptor > self.latest) == (self.latest > self.first);
        let is_steady =
            self.calls >= FEWEST_CALLS || time - self.ended < step as f64 * SLOWEST_DESCRIPTOR;
        let carries_on = (1..=LONGEST_STEP).contains(&step) && keeps_direction && is_steady;
        if carries_on {
            self.latest = descriptor;
            self.table = table;
            self.ended = time;
            self.calls += 1;
        }
        carries_on
    }

    pub fn finish(&self) -> Option<Loop> {
        let highest = self.first.max(self.latest);
        // Going through descriptors that are open is work.
        if self.calls < FEWEST_CALLS || highest < self.table.size.max(LOWEST_TOP) {
            return None;
        }
        let seen = self.first.abs_diff(self.latest) as f64;
        let limits = [self.table.soft_limit, self.table.hard_limit];
        let limit =
            limits.into_iter().find(|limit| (highest..=highest + LONGEST_STEP).contains(limit));
        Some(Loop {
            is_downward: self.first > self.latest,
            top: limit.unwrap_or(if highest < SMALLEST_TOLD { SMALLEST_TOLD } else { highest + 1 }),
            is_to_limit: limit.is_some(),
            seconds_per_descriptor: (self.ended - self.started) / seen,
            calls_per_descriptor: (((self.calls - 1) * CALL_PERIOD) as f64 / seen).round().max(1.0),
        })
    }
}
