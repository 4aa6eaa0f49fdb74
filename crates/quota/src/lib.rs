//! A tree of limits, in which a charge counts against every ancestor.
//!
//! It is exact: no [charge](Quota::charge) passes a limit, none is refused while there is room,
//! and a [refusal](Full) names the level that was full. Yet away from its limits, charging and
//! releasing write only to a cache line of the calling thread's own, whatever the depth.
//!
//! ```
//! use unladen_quota::Quota;
//!
//! let server = Quota::new("server", 100);
//! let alice = server.child("alice", 80);
//! let bob = server.child("bob", 80);
//!
//! let held = alice.charge(70)?;
//! assert_eq!(alice.charge(20).unwrap_err().name(), "alice");
//! assert_eq!(bob.charge(40).unwrap_err().name(), "server");
//!
//! drop(held);
//! let _held = bob.charge(40)?;
//! assert_eq!((server.used(), alice.used()), (40, 0));
//! # Ok::<(), unladen_quota::Full>(())
//! ```
//!
//! # How it works
//!
//! Each thread has a slot in each quota that it uses, with a stock of units that have been counted
//! against every ancestor beforehand. Most charges and releases only move units out of that stock
//! or into it. The rest take the tree's one lock.
//!
//! Before a level refuses, it freezes every slot beneath it and takes their stock back, that of
//! threads that have ended too. Its count is then the true one, and stays so while the lock is
//! held. A slot opens again when half the room, divided among the open slots, covers its charge, or
//! when its thread has had the level to itself for a while. With less room than that, threads that
//! compete take the lock every time. A refusal costs as much as [`Quota::used`] on the full level.
//!
//! A release happens before any charge that it makes room for, as with a semaphore.
#![warn(missing_docs)]

mod charge;
mod full;
mod ledger;
#[cfg(test)]
mod models;
mod node;
#[cfg(not(test))]
mod per_thread;
mod quota;
mod slot;
mod sync;

pub use charge::Charge;
pub use full::Full;
pub use quota::Quota;
