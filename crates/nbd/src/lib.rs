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
mod fault;
mod handshake;
pub mod identity;
mod limits;
mod options;
mod reply;
mod request;
mod wire;

pub use claim::Claim;
pub use export::{Export, Exports, Refusal};
pub use fault::{Errno, Fault};
pub use handshake::{GREETING, Handshake, Policy, Step, Tls};
pub use limits::{ADVERTISED_PAYLOAD, LARGEST_PAYLOAD, LONGEST_STRING, Violation};
pub use reply::{Extent, Header};
pub use request::{Command, Request, Session, Style};
