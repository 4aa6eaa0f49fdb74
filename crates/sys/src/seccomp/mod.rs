//! Seccomp filters that cover 32-bit programs too, and the listener for the calls they trap.

mod calls;
mod filter;
mod listener;

#[cfg(target_arch = "x86_64")]
pub(crate) use calls::ABIS;
pub(crate) use calls::identify;
pub use calls::{Call, Width};
pub use filter::{Action, Filter, Rule};
pub use listener::{Answer, Listener, Notification, Trapped};
