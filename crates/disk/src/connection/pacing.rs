//! How to wait for a client, decided from what it has been doing.
//!
//! Waking a sleeping thread costs both sides more than a small request does. So for a client that
//! waits on each reply it can pay to poll, and for one with a deep queue it can pay to stay away
//! until most of that has gathered. Any other is slept on, and an idle one costs nothing.

use std::time::Duration;

/// A TCP client sends a large write meanwhile, and wakes nobody.
pub const STREAMING_NAP: Duration = Duration::from_micros(40);
pub const LONGEST_POLL: Duration = Duration::from_micros(50);
/// Each vain poll doubles the waits that go without one, up to 2 to this power.
const MOST_DOUBLINGS: u32 = 8;

/// With this many requests in flight, a client has work while some of them gather.
const DEEP_QUEUE: u32 = 12;
/// For how many batches a queue's depth is believed.
const BELIEVED_FOR: u32 = 256;
/// The time from one batch to the next, while there are naps.
const SHORTEST_PERIOD: Duration = Duration::from_micros(30);
const LONGEST_PERIOD: Duration = Duration::from_micros(1000);
/// A server that keeps up never sees the queue, so now and then it looks away for this long.
const SOUNDING: Duration = Duration::from_micros(250);

#[derive(Default)]
pub struct Pacing {
    doublings: u32,
    polls_to_skip: u32,
    /// The most requests that came at once, in this stretch of batches and in the one before.
    depth: u32,
    earlier_depth: u32,
    believed_for: u32,
    period: Duration,
    /// The last batch had to be slept for.
    has_slept: bool,
    /// For so many more batches, the queue may be draining for a flush.
    drains_for: u32,
}

impl Pacing {
    /// The time from the start of a batch of so many requests to the next, if it is worth waiting.
    pub fn period_after(&mut self, batch: u32) -> Option<Duration> {
        if self.drains_for > 0 {
            self.drains_for -= 1;
            return None;
        }
        self.depth = self.depth.max(batch);
        if self.believed_for == 0 {
            self.believed_for = BELIEVED_FOR;
            self.earlier_depth = std::mem::take(&mut self.depth);
            if self.earlier_depth > 1 {
                return Some(SOUNDING.max(2 * self.period));
            }
        }
        let depth = self.depth.max(self.earlier_depth);
        let has_slept = std::mem::take(&mut self.has_slept);
        let mut doubt = 1;
        // A client that had to be slept for was kept from running, which says nothing of its queue.
        if self.has_deep_queue() && !has_slept {
            let step = self.period / 8;
            let is_early = batch > 1 && batch * 3 < depth * 2;
            self.period = if is_early { self.period + step } else { self.period - step };
            // One that has gone over to a request at a time is soon found out.
            doubt = if batch == 1 { BELIEVED_FOR / 16 } else { 1 };
        }
        self.period = self.period.clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        self.believed_for = self.believed_for.saturating_sub(doubt);
        self.has_deep_queue().then_some(self.period)
    }

    pub fn has_deep_queue(&self) -> bool {
        self.depth.max(self.earlier_depth) >= DEEP_QUEUE
    }

    /// Whether the client waits for each reply before it sends more.
    pub fn has_no_queue(&self) -> bool {
        self.depth.max(self.earlier_depth) <= 1
    }

    /// A client empties its queue before a flush, so one that flushes often waits on the server.
    pub fn note_flush(&mut self) {
        self.depth = 0;
        self.earlier_depth = 0;
        self.drains_for = BELIEVED_FOR / 4;
    }

    /// Whether to poll before sleeping, when there is nothing.
    pub fn should_poll(&mut self) -> bool {
        let is_skipped = self.polls_to_skip > 0;
        self.polls_to_skip -= u32::from(is_skipped);
        !is_skipped
    }

    pub fn note_sleep(&mut self) {
        self.has_slept = true;
    }

    pub fn note_poll(&mut self, was_answered: bool) {
        if was_answered {
            self.doublings = self.doublings.saturating_sub(1);
        } else {
            self.polls_to_skip = (1 << self.doublings) - 1;
            self.doublings = (self.doublings + 1).min(MOST_DOUBLINGS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The batches from a client with so many requests in flight, that sends one every 8 µs.
    fn batches(pacing: &mut Pacing, depth: u32, count: usize) -> Vec<u32> {
        let next = |&batch: &u32| {
            let period = pacing.period_after(batch).unwrap_or_default();
            Some((period.as_micros() as u32 / 8).clamp(1, depth))
        };
        std::iter::successors(Some(depth.min(2)), next).take(count).collect()
    }

    #[test]
    fn a_client_with_one_request_at_a_time_is_polled_for_and_never_kept_waiting() {
        let mut pacing = Pacing::default();
        assert!((0..5000).all(|_| pacing.period_after(1).is_none()));
        assert!(pacing.should_poll() && pacing.has_no_queue());
    }

    #[test]
    fn a_deep_queue_gathers_but_seldom_runs_dry() {
        for depth in [16, 32, 64] {
            let batches = batches(&mut Pacing::default(), depth, 2000).split_off(1000);
            let is_good = |batch: &&u32| (depth / 2..depth).contains(batch);
            assert!(batches.iter().filter(is_good).count() > 980, "{depth}: {batches:?}");
        }
    }

    #[test]
    fn naps_end_soon_after_the_queue_has_gone() {
        let mut pacing = Pacing::default();
        batches(&mut pacing, 32, 1000);
        assert!((0..5000).filter_map(|_| pacing.period_after(1)).count() <= 34);
    }

    #[test]
    fn a_client_that_flushes_often_gets_no_naps_however_deep_its_queue() {
        let mut pacing = Pacing::default();
        for _ in 0..1000 {
            pacing.note_flush();
            assert!([32, 8, 1].iter().all(|&batch| pacing.period_after(batch).is_none()));
        }
    }

    #[test]
    fn polls_become_rare_while_they_are_in_vain() {
        let mut pacing = Pacing::default();
        let mut polls_in_vain = || pacing.should_poll().then(|| pacing.note_poll(false));
        assert!((0..10_000).filter_map(|_| polls_in_vain()).count() < 50);
    }
}
