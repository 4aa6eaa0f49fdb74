//! The memory that all of a server's tiered disks share, and the clock that frees it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use unladen_host::sync::Lock;

use super::Tiers;
use crate::store::CHUNK;

pub struct Ram {
    size: usize,
    free: AtomicUsize,
    ring: Mutex<Ring>,
    /// Bytes read or written that were in memory already, and that were not.
    hits: AtomicU64,
    misses: AtomicU64,
}

/// The chunks that the hand visits in turn.
#[derive(Default)]
struct Ring {
    chunks: BTreeMap<u64, Weak<Mutex<Tiers>>>,
    places_given: u64,
    hand: u64,
}

impl Ram {
    pub fn new(size: usize) -> Self {
        let (hits, misses) = Default::default();
        Self { size, free: size.into(), ring: Mutex::default(), hits, misses }
    }

    pub fn used(&self) -> u64 {
        (self.size - self.free.load(Relaxed)) as u64
    }

    pub fn hits_and_misses(&self) -> (u64, u64) {
        (self.hits.load(Relaxed), self.misses.load(Relaxed))
    }

    pub(super) fn count(&self, hit: usize, missed: usize) {
        for (counter, bytes) in [(&self.hits, hit), (&self.misses, missed)] {
            if bytes > 0 {
                counter.fetch_add(bytes as u64, Relaxed);
            }
        }
    }

    /// Leaves what an eviction frees to the blocks that have earned it.
    pub(super) fn take_spare(&self, bytes: usize) -> bool {
        self.take(bytes, kept_for_the_hot(self.size))
    }

    /// Gives up after two turns, or when a file refuses a block.
    pub(super) fn take_by_eviction(&self, bytes: usize) -> bool {
        let mut visits_left = None;
        while !self.take(bytes, 0) {
            let (chunk, count) = self.advance();
            let visits_left = visits_left.get_or_insert(2 * count);
            if *visits_left == 0 || bytes > self.size {
                return false;
            }
            *visits_left -= 1;
            // One that is locked is in use, perhaps by a slow request.
            if let Some(chunk) = chunk
                && let Ok(mut tiers) = chunk.try_lock()
                && tiers.age().is_err()
            {
                return self.take(bytes, 0);
            }
        }
        true
    }

    fn take(&self, bytes: usize, left_over: usize) -> bool {
        let less = |free: usize| free.checked_sub(bytes).filter(|&rest| rest >= left_over);
        self.free.fetch_update(Relaxed, Relaxed, less).is_ok()
    }

    pub(super) fn give_back(&self, bytes: usize) {
        self.free.fetch_add(bytes, Relaxed);
    }

    /// The chunk under the hand, and how many there are.
    fn advance(&self) -> (Option<Arc<Mutex<Tiers>>>, usize) {
        let ring = &mut *self.ring.locked();
        let next = ring.chunks.range(ring.hand..).next().or(ring.chunks.first_key_value());
        let Some((place, chunk)) = next else { return (None, 0) };
        ring.hand = place + 1;
        (chunk.upgrade(), ring.chunks.len())
    }

    pub(super) fn enrol(&self, chunk: &Arc<Mutex<Tiers>>) -> u64 {
        let ring = &mut *self.ring.locked();
        ring.places_given += 1;
        ring.chunks.insert(ring.places_given, Arc::downgrade(chunk));
        ring.places_given
    }

    pub(super) fn withdraw(&self, place: Option<u64>) {
        if let Some(place) = place {
            self.ring.locked().chunks.remove(&place);
        }
    }
}

/// The part of `size` that a block cannot have by being touched once.
pub fn kept_for_the_hot(size: usize) -> usize {
    (size / 8).min(2 * CHUNK)
}
