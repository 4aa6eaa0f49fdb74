//! What a quota's owner and its charges share, and which path an operation takes.

use std::sync::{Arc, PoisonError};

use crate::full::Full;
use crate::ledger::{Ledger, Limits};
use crate::slot::Slot;
use crate::sync::{Mutex, MutexGuard, PerThread};

/// Pauses of the CPU, up to a few microseconds in all. To a model they are only more orders to try.
const BACK_OFFS: &[u32] = if cfg!(test) { &[] } else { &[16, 32, 64] };

pub(crate) struct Node {
    pub id: usize,
    pub name: Arc<str>,
    ledger: Arc<Mutex<Ledger>>,
    /// A slot outlives its thread, and passes to a later one.
    slots: PerThread<Arc<Slot>>,
}

impl Node {
    pub fn new(parent: Option<&Self>, name: &str, limit: u64) -> Self {
        let ledger = parent.map_or_else(Arc::default, |parent| parent.ledger.clone());
        let name = Arc::<str>::from(name);
        let id = lock(&ledger).add(parent.map(|parent| parent.id), name.clone(), limit);
        Self { id, name, ledger, slots: PerThread::new() }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    #[inline]
    pub fn charge(&self, units: u64, limits: Limits) -> Result<(), Full> {
        let slot = self.slot();
        if slot.is_some_and(|slot| slot.take(units)) {
            Ok(())
        } else {
            self.charge_slowly(slot, units, limits)
        }
    }

    #[inline]
    pub fn release(&self, units: u64) {
        let slot = self.slot();
        if !slot.is_some_and(|slot| slot.put(units)) {
            self.release_slowly(slot, units);
        }
    }

    #[inline]
    fn slot(&self) -> Option<&Arc<Slot>> {
        self.slots.get_or(|| Arc::new(Slot::frozen()))
    }

    #[inline(never)]
    fn charge_slowly(
        &self,
        slot: Option<&Arc<Slot>>,
        units: u64,
        limits: Limits,
    ) -> Result<(), Full> {
        self.ledger().charge(self.id, slot, units, limits)
    }

    #[inline(never)]
    fn release_slowly(&self, slot: Option<&Arc<Slot>>, units: u64) {
        self.ledger().release(self.id, slot, units);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.ledger().retire(self.id);
    }
}

/// A waiter stays away at first, so that the holder gets several operations out of one cache miss.
fn lock(ledger: &Mutex<Ledger>) -> MutexGuard<'_, Ledger> {
    for &pauses in BACK_OFFS {
        if let Ok(guard) = ledger.try_lock() {
            return guard;
        }
        (0..pauses).for_each(|_| std::hint::spin_loop());
    }
    // No caller's code runs under the lock, so none can have poisoned it.
    ledger.lock().unwrap_or_else(PoisonError::into_inner)
}
