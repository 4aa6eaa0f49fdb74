//! The most that a peer may send, and the error for input that cannot be followed.

/// The most bytes that one read or write may carry. Clients that were written against nbdkit count on it.
pub const LARGEST_PAYLOAD: u64 = 64 << 20;

/// What clients are asked to keep to: the specification's portable size.
pub const ADVERTISED_PAYLOAD: u64 = 32 << 20;

/// The most bytes in an export's name, or in any other string.
pub const LONGEST_STRING: usize = 4096;

/// Input after which the stream cannot be followed, so that the connection must end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(pub(crate) &'static str);
