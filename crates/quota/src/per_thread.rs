//! A value for each thread. One whose thread has ended passes to a later thread.
//!
//! The `thread_local` crate does this too, but aborts if it is used as a thread ends, which is when
//! a guard that is kept in a thread-local variable is dropped.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// Each is twice the size of the last, for 16 million threads in all. Linux allows 4 million.
const BUCKETS: usize = 24;

pub(crate) struct PerThread<T>([OnceLock<Box<[OnceLock<T>]>>; BUCKETS]);

impl<T> PerThread<T> {
    pub fn new() -> Self {
        Self([const { OnceLock::new() }; BUCKETS])
    }

    /// `None` once this thread has given up its number.
    #[inline]
    pub fn get_or(&self, make: impl Fn() -> T) -> Option<&T> {
        let number = NUMBER.get().or_else(take_number)?;
        let power = number.ilog2() as usize;
        let bucket =
            self.0.get(power)?.get_or_init(|| (0..1 << power).map(|_| OnceLock::new()).collect());
        Some(bucket[number.get() - (1 << power)].get_or_init(make))
    }
}

thread_local! {
    /// A copy of the lease's number that is quicker to reach, having no destructor.
    static NUMBER: Cell<Option<NonZeroUsize>> = const { Cell::new(None) };
    static LEASE: Lease = Lease::new();
}

#[cold]
fn take_number() -> Option<NonZeroUsize> {
    NUMBER.set(LEASE.try_with(|lease| lease.0).ok());
    NUMBER.get()
}

/// The lowest number that no other living thread has.
struct Lease(NonZeroUsize);

struct Numbers {
    returned: BTreeSet<NonZeroUsize>,
    issued: usize,
}

fn numbers() -> MutexGuard<'static, Numbers> {
    static NUMBERS: Mutex<Numbers> = Mutex::new(Numbers { returned: BTreeSet::new(), issued: 0 });
    NUMBERS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Lease {
    fn new() -> Self {
        let mut numbers = numbers();
        Self(numbers.returned.pop_first().unwrap_or_else(|| {
            numbers.issued += 1;
            NonZeroUsize::MIN.saturating_add(numbers.issued - 1)
        }))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        NUMBER.set(None);
        numbers().returned.insert(self.0);
    }
}
