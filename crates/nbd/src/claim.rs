//! One option of our own, for a client that reconnects.
//!
//! A write on a connection that was given up may still be in a queue somewhere. If it were stored
//! after the client had repeated it and gone on, it would undo later writes.

use crate::wire::Fields;

/// Says which client a connection belongs to. Before `GO` succeeds, the server ends that client's
/// connections of earlier generations, and waits until they can change nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Random, and known to one client.
    pub client: u128,
    /// Rises each time that client replaces its connections.
    pub generation: u64,
    /// The client is done, and the disk need not wait for it to come back.
    pub is_last: bool,
}

impl Claim {
    pub(crate) fn to_bytes(self) -> Vec<u8> {
        let words =
            [(self.client >> 64) as u64, self.client as u64, self.generation, self.is_last.into()];
        words.map(u64::to_be_bytes).as_flattened().into()
    }

    pub(crate) fn parse(payload: &[u8]) -> Option<Self> {
        let mut fields = Fields(payload);
        let client = u128::from(fields.u64()?) << 64 | u128::from(fields.u64()?);
        let generation = fields.u64()?;
        let flags = fields.u64()?;
        (fields.0.is_empty() && flags <= 1).then_some(Self {
            client,
            generation,
            is_last: flags == 1,
        })
    }
}
