//! The guard for units that have been charged.

use std::fmt;
use std::sync::Arc;

use crate::full::Full;
use crate::ledger::Limits;
use crate::node::Node;
use crate::quota::Quota;

/// Units that count against a [`Quota`] until this is dropped, on any thread.
#[must_use = "the units are released when this is dropped"]
pub struct Charge<'a> {
    holder: Holder<'a>,
    units: u64,
}

#[derive(Clone)]
enum Holder<'a> {
    Borrowed(&'a Quota),
    Owned(Arc<Anchor>),
}

/// One thread's hold on a node, so that its owned charges share no reference count with another's.
/// The owner holds each of these too, so none can be the last until the owner has gone.
#[repr(align(128))]
pub(crate) struct Anchor(pub Arc<Node>);

impl<'a> Charge<'a> {
    #[inline]
    pub(crate) fn new(quota: &'a Quota, units: u64) -> Self {
        Self { holder: Holder::Borrowed(quota), units }
    }

    /// How many units this holds.
    pub fn units(&self) -> u64 {
        self.units
    }

    /// Charges `units` more, or changes nothing.
    pub fn grow(&mut self, units: u64) -> Result<(), Full> {
        self.node()
            .charge(units, Limits::Obeyed)
            .map(|()| self.units = self.units.saturating_add(units))
    }

    /// Moves `units` into a guard of their own. `None` if this holds fewer.
    pub fn split(&mut self, units: u64) -> Option<Self> {
        self.units = self.units.checked_sub(units)?;
        Some(Self { holder: self.holder.clone(), units })
    }

    /// A guard that may outlive the quota's owner.
    ///
    /// It has a reference count that is this thread's own, so dropping it on another thread writes
    /// one line that the two share. [`detach`](Self::detach) and [`Quota::release`] write none.
    ///
    /// ```
    /// let host = unladen_quota::Quota::new("host", 10);
    /// let container = host.child("container", 10);
    /// let signal = container.charge(1)?.into_owned();
    /// drop(container);
    /// assert_eq!(host.used(), 1);
    /// std::thread::spawn(|| drop(signal)).join().unwrap();
    /// assert_eq!(host.used(), 0);
    /// # Ok::<(), unladen_quota::Full>(())
    /// ```
    pub fn into_owned(mut self) -> Charge<'static> {
        let anchor = match &self.holder {
            Holder::Borrowed(quota) => quota.anchor(),
            Holder::Owned(anchor) => anchor.clone(),
        };
        Charge { holder: Holder::Owned(anchor), units: std::mem::take(&mut self.units) }
    }

    /// Leaves the units charged with no guard, until [`Quota::release`] gives them back, or the
    /// quota and all its guards have gone.
    #[inline]
    pub fn detach(mut self) {
        self.units = 0;
    }

    #[inline]
    fn node(&self) -> &Node {
        match &self.holder {
            Holder::Borrowed(quota) => &quota.node,
            Holder::Owned(anchor) => &anchor.0,
        }
    }
}

impl Drop for Charge<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.units > 0 {
            self.node().release(self.units);
        }
    }
}

impl fmt::Debug for Charge<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Charge")
            .field("quota", &self.node().name)
            .field("units", &self.units)
            .finish()
    }
}
