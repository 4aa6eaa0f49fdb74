//! A refusal.

use std::sync::Arc;

/// A charge did not fit. Of the levels that were full, this is the nearest to the one charged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the quota {name:?} has no room for {wanted} more: {used} of {limit} are used")]
pub struct Full {
    pub(crate) name: Arc<str>,
    pub(crate) levels_up: usize,
    pub(crate) wanted: u64,
    pub(crate) used: u64,
    pub(crate) limit: u64,
}

impl Full {
    /// The name of the level that was full.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// 0 if that is the quota that was charged, 1 for its parent, and so on.
    pub fn levels_up(&self) -> usize {
        self.levels_up
    }

    /// The units that were asked for.
    pub fn wanted(&self) -> u64 {
        self.wanted
    }

    /// Exactly what that level held at the moment of the refusal.
    pub fn used(&self) -> u64 {
        self.used
    }

    /// Its limit, or `u64::MAX` if a forced charge would have overflowed its count.
    pub fn limit(&self) -> u64 {
        self.limit
    }
}
