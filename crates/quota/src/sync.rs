//! The primitives that loom replaces in this crate's unit tests. Its other tests use the real ones.

#[cfg(test)]
pub(crate) use {
    crate::models::PerThread,
    loom::sync::{Mutex, MutexGuard, atomic::AtomicU64},
};
#[cfg(not(test))]
pub(crate) use {
    crate::per_thread::PerThread,
    std::sync::{Mutex, MutexGuard, atomic::AtomicU64},
};
