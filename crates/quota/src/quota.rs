//! The owner's handle on one level of the tree.

use std::fmt;
use std::sync::Arc;

use crate::charge::{Anchor, Charge};
use crate::full::Full;
use crate::ledger::Limits;
use crate::node::Node;
use crate::sync::PerThread;

/// One level of a tree of limits. Share it between threads by reference, or in an `Arc`.
///
/// When it is dropped, its limit still binds its children, and its [owned](Charge::into_owned)
/// charges still count.
pub struct Quota {
    pub(crate) node: Arc<Node>,
    anchors: PerThread<Arc<Anchor>>,
}

impl Quota {
    /// The root of a new tree. A `limit` of `u64::MAX` is as good as none.
    pub fn new(name: &str, limit: u64) -> Self {
        Self::over(Node::new(None, name, limit))
    }

    /// A level beneath this one. Its limit may be the higher, and siblings may be promised more
    /// between them than there is.
    pub fn child(&self, name: &str, limit: u64) -> Self {
        Self::over(Node::new(Some(&self.node), name, limit))
    }

    fn over(node: Node) -> Self {
        Self { node: Arc::new(node), anchors: PerThread::new() }
    }

    /// Counts `units` against this level and all above it, or against none.
    ///
    /// A level that is over its limit refuses even 0.
    #[inline]
    pub fn charge(&self, units: u64) -> Result<Charge<'_>, Full> {
        self.node.charge(units, Limits::Obeyed).map(|()| Charge::new(self, units))
    }

    /// Charges whatever the limits, as for something that exists already. Fails only if a count
    /// would overflow.
    ///
    /// ```
    /// let disk = unladen_quota::Quota::new("disk", 10);
    /// let recovered = disk.force(15)?;
    /// assert_eq!(disk.charge(1).unwrap_err().used(), 15);
    /// assert!(disk.force(u64::MAX).is_err());
    /// # Ok::<(), unladen_quota::Full>(())
    /// ```
    #[inline]
    pub fn force(&self, units: u64) -> Result<Charge<'_>, Full> {
        self.node.charge(units, Limits::Ignored).map(|()| Charge::new(self, units))
    }

    /// Gives back units of this level's [detached](Charge::detach) charges, from any thread.
    ///
    /// To give back more than that is the caller's bug. The excess cancels this level's other
    /// charges, though never another level's, so it lets this level and those above pass their limits.
    #[inline]
    pub fn release(&self, units: u64) {
        self.node.release(units);
    }

    /// Exactly what is charged here and beneath, at one moment during the call.
    ///
    /// This takes every thread's stock back, so it is for reports and not for every operation.
    pub fn used(&self) -> u64 {
        self.node.ledger().used(self.node.id)
    }

    /// The name that refusals give.
    pub fn name(&self) -> &str {
        &self.node.name
    }

    /// This level's own limit.
    pub fn limit(&self) -> u64 {
        self.node.ledger().limit(self.node.id)
    }

    /// Binds every charge that starts after this returns. Those already made stand.
    pub fn set_limit(&self, limit: u64) {
        self.node.ledger().set_limit(self.node.id, limit);
    }

    /// How many of this level's own charges and releases have taken the tree's lock.
    #[doc(hidden)]
    pub fn slow_operations(&self) -> u64 {
        self.node.ledger().slow_operations(self.node.id)
    }

    pub(crate) fn anchor(&self) -> Arc<Anchor> {
        let make = || Arc::new(Anchor(self.node.clone()));
        self.anchors.get_or(make).map_or_else(make, Arc::clone)
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Quota").field("name", &self.name()).finish_non_exhaustive()
    }
}
