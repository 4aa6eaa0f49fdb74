//! Locks that outlive a thread's panic, and a bound on how many of something exist.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub trait Lock<T> {
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Lock<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waits for a notification, or until `timeout` is over.
pub fn wait<'a, T>(
    change: &Condvar,
    guard: MutexGuard<'a, T>,
    timeout: Option<Duration>,
) -> MutexGuard<'a, T> {
    match timeout {
        Some(time) => change.wait_timeout(guard, time).unwrap_or_else(PoisonError::into_inner).0,
        None => change.wait(guard).unwrap_or_else(PoisonError::into_inner),
    }
}

/// Counts the [`Permit`]s that are taken.
#[derive(Default)]
pub struct Permits(AtomicUsize);

pub struct Permit(&'static Permits);

impl Permits {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    pub fn take_one_of(&'static self, count: usize) -> Option<Permit> {
        let one_more = |taken| (taken < count).then_some(taken + 1);
        self.0.fetch_update(Relaxed, Relaxed, one_more).ok().map(|_| Permit(self))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}
