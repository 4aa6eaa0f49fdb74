//! Seccomp filters that cover 32-bit programs too, and the listener for the calls they trap.

mod calls;
mod filter;
mod listener;

pub(crate) use calls::identify;
pub use calls::{Call, Width};
pub(crate) use filter::TRACE_MARK;
pub use filter::{Action, Filter, Rule};
pub use listener::{Answer, Listener, Trapped};
