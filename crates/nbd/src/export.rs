//! What the handshake needs to know about a server's disks.

use crate::claim::Claim;
use crate::request::Style;
use crate::wire::export_flag as flag;

/// A disk as a client is told of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Export {
    /// In bytes.
    pub size: u64,
    /// Writes are refused.
    pub is_read_only: bool,
    /// Other connections with this name see the same bytes, and a flush on one covers all.
    pub is_shared: bool,
    /// Requests may ask to be durable before they are answered.
    pub offers_fua: bool,
    /// The smallest write that needs no read first.
    pub preferred_block: u32,
    /// For people to read.
    pub description: String,
}

impl Export {
    pub(crate) fn flags(&self, style: Style) -> u16 {
        let when = |condition: bool, flags: u16| if condition { flags } else { 0 };
        flag::HAS_FLAGS
            | flag::FLUSH
            | flag::CACHE
            | when(self.is_read_only, flag::READ_ONLY)
            | when(!self.is_read_only, flag::TRIM | flag::WRITE_ZEROES | flag::FAST_ZERO)
            | when(self.offers_fua, flag::FUA)
            | when(self.is_shared, flag::MULTI_CONN)
            | when(style != Style::Simple, flag::DONT_FRAGMENT)
    }
}

/// Why a client cannot have an export, in words for its user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// A limit or a rule forbids it.
    #[error("{0}")]
    Policy(String),
    /// It could not be made.
    #[error("{0}")]
    Unavailable(String),
}

/// The server's side of choosing an export.
pub trait Exports {
    /// Answers a client that only asks. If it goes on to open the same name, that must give the same.
    fn describe(&mut self, name: &str) -> Result<Export, Refusal>;

    /// What any client may be told of. By default that is the default export alone, since a name
    /// can be the key to its disk.
    fn public_names(&mut self) -> Result<Vec<String>, Refusal> {
        Ok(vec![String::new()])
    }

    /// The client asked for an export in the clear, where TLS is required.
    fn note_lack_of_tls(&mut self) {}

    /// Commits the connection to an export.
    fn open(&mut self, name: &str, claim: Option<Claim>) -> Result<Export, Refusal>;
}
