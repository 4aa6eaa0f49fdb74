//! How to wait for a client, decided from what it has been doing.
//!
//! Waking a sleeping thread costs both sides more than a small request does. So for a client that
//! waits on each reply it pays to poll, and for one with a deep queue it pays to stay away until
//! several requests have gathered. Any other is slept on, and an idle one costs nothing.

use std::time::Duration;

pub const LONGEST_POLL: Duration = Duration::from_micros(50);
/// After a longer wait than this, waking included, a poll is unlikely to be answered.
const BRIEF_WAIT: Duration = Duration::from_micros(120);
/// Each vain poll doubles the waits that go without one, up to 2 to this power.
const MOST_DOUBLINGS: u32 = 8;

/// With this many requests in flight, a client has work while the server wakes.
const BUSY_QUEUE: u32 = 6;
/// With this many, it has work while some of them gather.
const DEEP_QUEUE: u32 = 16;
/// For how many receives a queue's depth is believed.
const BELIEVED_FOR: u32 = 1024;
const NAP: Duration = Duration::from_micros(35);
/// A server that finds this many is behind already.
const FULL_BATCH: u32 = 12;
/// A server that keeps up never sees the queue, so now and then it looks away for this long.
const SOUNDING: Duration = Duration::from_micros(250);

#[derive(Default)]
pub struct Pacing {
    was_slow: bool,
    doublings: u32,
    polls_to_skip: u32,
    /// The most requests that came at once, since the last sounding.
    depth: u32,
    believed_for: u32,
    /// For so many more batches, the queue may be draining for a flush.
    drains_for: u32,
}

impl Pacing {
    /// How long to stay away, now that a batch of so many requests has been answered.
    pub fn nap_after(&mut self, batch: u32) -> Duration {
        if self.drains_for > 0 {
            self.drains_for -= 1;
            return Duration::ZERO;
        }
        self.depth = self.depth.max(batch);
        if self.believed_for == 0 {
            self.believed_for = BELIEVED_FOR;
            if std::mem::take(&mut self.depth) > 1 && !self.was_slow {
                return SOUNDING;
            }
        }
        // A client that has gone over to one request at a time is soon found out.
        let doubt = if batch == 1 && self.depth >= DEEP_QUEUE { BELIEVED_FOR / 64 } else { 1 };
        self.believed_for = self.believed_for.saturating_sub(doubt);
        if self.depth >= DEEP_QUEUE && batch < FULL_BATCH { NAP } else { Duration::ZERO }
    }

    /// Whether to poll before sleeping, when there is nothing. A client that `is_streaming` large
    /// writes waits for the server however deep its queue is, since the socket holds little.
    pub fn should_poll(&mut self, is_streaming: bool) -> bool {
        if self.was_slow || (self.depth >= BUSY_QUEUE && !is_streaming) {
            return false;
        }
        let is_skipped = self.polls_to_skip > 0;
        self.polls_to_skip -= u32::from(is_skipped);
        !is_skipped
    }

    /// A client empties its queue before a flush, so one that flushes often waits on the server.
    pub fn note_flush(&mut self) {
        (self.depth, self.drains_for) = (0, BELIEVED_FOR / 16);
    }

    pub fn note_poll(&mut self, was_answered: bool) {
        if was_answered {
            self.doublings = self.doublings.saturating_sub(1);
        } else {
            self.polls_to_skip = (1 << self.doublings) - 1;
            self.doublings = (self.doublings + 1).min(MOST_DOUBLINGS);
        }
    }

    /// A wait ended in a sleep, and took this long in all.
    pub fn note_sleep(&mut self, length: Duration) {
        self.was_slow = length > BRIEF_WAIT;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn naps(pacing: &mut Pacing, batch: u32, batches: usize) -> Vec<Duration> {
        (0..batches).map(|_| pacing.nap_after(batch)).filter(|nap| !nap.is_zero()).collect()
    }

    #[test]
    fn a_client_with_one_request_at_a_time_is_polled_for_and_never_kept_waiting() {
        let mut pacing = Pacing::default();
        assert!(naps(&mut pacing, 1, 5000).is_empty());
        assert!(pacing.should_poll(false));
    }

    #[test]
    fn a_deep_queue_gets_naps_until_it_has_gone() {
        let mut pacing = Pacing::default();
        naps(&mut pacing, 1, 1);
        assert!(naps(&mut pacing, 32, 100).is_empty());
        assert_eq!(naps(&mut pacing, 8, 100), [NAP; 100]);
        assert!(!pacing.should_poll(false) && pacing.should_poll(true));
        assert!(naps(&mut pacing, 1, 5000).len() <= 65);
        assert!(pacing.should_poll(false));
    }

    #[test]
    fn a_client_that_flushes_often_is_polled_for_however_deep_its_queue() {
        let mut pacing = Pacing::default();
        for _ in 0..1000 {
            pacing.note_flush();
            assert!([32, 8, 1].iter().all(|&batch| naps(&mut pacing, batch, 1).is_empty()));
            assert!(pacing.should_poll(false));
        }
    }

    #[test]
    fn polls_become_rare_while_they_are_in_vain_and_stop_for_a_slow_client() {
        let mut pacing = Pacing::default();
        let mut polls_in_vain = || pacing.should_poll(false).then(|| pacing.note_poll(false));
        assert!((0..10_000).filter_map(|_| polls_in_vain()).count() < 50);
        pacing.note_sleep(Duration::from_millis(1));
        assert!((0..1000).all(|_| !pacing.should_poll(false)));
    }
}
