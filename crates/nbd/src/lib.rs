//! The Network Block Device protocol, as bytes in and bytes out. Nothing here touches a socket or
//! a clock.
//!
//! A server sends [`GREETING`] and feeds a [`Handshake`] until that yields a [`Session`]. The
//! session then [parses](Session::parse) each [`Request`], [checks](Session::check) it against the
//! export, and writes the headers of its reply. [`client`] is the other side of the handshake.
//! [`identity`] is how unladen's server tells its own clients which disk they have.

mod claim;
pub mod client;
mod export;
mod handshake;
pub mod identity;
mod options;
mod reply;
mod request;
mod wire;

pub use claim::Claim;
pub use export::{Export, Exports, Refusal};
pub use handshake::{GREETING, Handshake, Policy, Step, Tls};
pub use reply::{Errno, Extent, Fault, Header};
pub use request::{Command, Request, Session, Style};

/// The most bytes that one read or write may carry.
pub const LARGEST_PAYLOAD: u64 = 32 << 20;

/// The most bytes in an export's name, or in any other string.
pub const LONGEST_STRING: usize = 4096;

/// Input after which the stream cannot be followed, so that the connection must end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(&'static str);
