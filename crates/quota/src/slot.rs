//! One thread's stock of units in one quota: the whole of the fast path.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::sync::AtomicU64;

/// In place of a stock. Nothing goes into a frozen slot, or comes out.
const FROZEN: u64 = u64::MAX;

// Two cache lines, since some CPUs fetch them in pairs.
#[repr(align(128))]
pub(crate) struct Slot {
    stock: AtomicU64,
    /// The most that releases may bring the stock to. Only the slot's thread uses it.
    capacity: AtomicU64,
}

impl Slot {
    pub fn frozen() -> Self {
        Self { stock: AtomicU64::new(FROZEN), capacity: AtomicU64::new(0) }
    }

    #[inline]
    pub fn take(&self, units: u64) -> bool {
        self.change(|stock| stock.checked_sub(units))
    }

    #[inline]
    pub fn put(&self, units: u64) -> bool {
        self.change(|stock| stock.checked_add(units).filter(|&sum| sum <= self.capacity()))
    }

    /// One try is enough, since the only other writer is a thread that freezes the slot.
    #[inline]
    fn change(&self, to: impl FnOnce(u64) -> Option<u64>) -> bool {
        let old = self.stock.load(Relaxed);
        old != FROZEN
            && to(old)
                .is_some_and(|new| self.stock.compare_exchange(old, new, AcqRel, Relaxed).is_ok())
    }

    #[inline]
    pub fn capacity(&self) -> u64 {
        self.capacity.load(Relaxed)
    }

    /// Returns the stock of an open slot. For the holder of the lock.
    pub fn freeze(&self) -> u64 {
        self.stock.swap(FROZEN, Acquire)
    }

    pub fn is_frozen(&self) -> bool {
        self.stock.load(Relaxed) == FROZEN
    }

    /// Returns the stock, and leaves the slot open if it is. For its own thread, with the lock.
    pub fn empty(&self) -> u64 {
        match self.stock.load(Relaxed) {
            FROZEN => 0,
            stock => {
                self.stock.store(0, Relaxed);
                stock
            }
        }
    }

    /// Opens an empty slot. For its own thread, with the lock.
    pub fn fill(&self, stock: u64, capacity: u64) {
        self.capacity.store(capacity, Relaxed);
        self.stock.store(stock, Release);
    }
}
