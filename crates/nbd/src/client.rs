//! A client's side of the handshake, as far as the kernel's client needs it.
//!
//! The caller sends each [`Question`], and reads [`Answer`]s until one [is final](Answer::is_final).

use crate::claim::Claim;
use crate::handshake::GREETING;
use crate::limits::{LONGEST_STRING, Violation};
use crate::wire::{Fields, answer, client_flag, export_flag, info, magic, option};

/// Checks a server's first bytes, as many as in [`GREETING`], and gives the reply to them.
pub fn greet(greeting: &[u8]) -> Result<[u8; 4], Violation> {
    match greeting.strip_prefix(&GREETING[..16]).and_then(|flags| Fields(flags).u16()) {
        Some(flags) if flags & 1 == 1 => Ok(client_flag::FIXED_NEWSTYLE.to_be_bytes()),
        _ if greeting.starts_with(&GREETING[..8]) => {
            Err(Violation("it has only an old handshake, and fixed newstyle is needed"))
        }
        _ => Err(Violation("it does not speak NBD")),
    }
}

/// An option.
#[derive(Clone, Copy, Debug)]
pub enum Question<'a> {
    /// Start TLS.
    StartTls,
    /// See [`Claim`]. Other servers answer that they do not support it.
    Claim(Claim),
    /// Describe the export of this name, and serve it.
    Go(&'a str),
    /// The same, for a server without `Go`. See [`Offer::from_export_name`].
    ExportName(&'a str),
}

impl Question<'_> {
    /// What to send.
    pub fn to_bytes(self) -> Vec<u8> {
        let counted = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
        let wanted = [2, info::DESCRIPTION, info::BLOCK_SIZE].map(u16::to_be_bytes);
        let (number, payload) = match self {
            Self::StartTls => (option::STARTTLS, Vec::new()),
            Self::Claim(claim) => (option::CLAIM, claim.to_bytes()),
            Self::Go(name) => {
                (option::GO, [&counted(name.as_bytes()), wanted.as_flattened()].concat())
            }
            Self::ExportName(name) => (option::EXPORT_NAME, name.into()),
        };
        [&magic::OPTION.to_be_bytes()[..], &number.to_be_bytes(), &counted(&payload)].concat()
    }
}

/// The header of a reply to an option.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    code: u32,
    /// How many bytes follow it.
    pub length: usize,
}

/// Why a server turned an option down.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    /// It does not know the option.
    #[error("it does not support that")]
    Unsupported,
    /// It wants TLS first.
    #[error("it requires TLS")]
    TlsRequired,
    /// In the server's own words, if it gave any.
    #[error("{0}")]
    Other(String),
}

impl Answer {
    /// Reads the header.
    pub fn parse(header: &[u8; 20]) -> Result<Self, Violation> {
        let mut fields = Fields(header);
        match (fields.u64(), fields.u32(), fields.u32(), fields.u32()) {
            (Some(magic::OPTION_REPLY), _, Some(code), Some(length))
                if length as usize <= 4 * LONGEST_STRING =>
            {
                Ok(Self { code, length: length as usize })
            }
            _ => Err(Violation("its reply to an option is malformed")),
        }
    }

    /// Whether no more replies to this option follow.
    pub fn is_final(self) -> bool {
        self.code == answer::ACK || self.code >> 31 == 1
    }

    /// What a final reply says.
    pub fn verdict(self, payload: &[u8]) -> Result<(), Denial> {
        match self.code {
            answer::ACK => Ok(()),
            answer::UNSUPPORTED => Err(Denial::Unsupported),
            answer::TLS_REQUIRED => Err(Denial::TlsRequired),
            answer::UNKNOWN if payload.is_empty() => {
                Err(Denial::Other("it has no such export".into()))
            }
            _ if payload.is_empty() => Err(Denial::Other("it refused".into())),
            _ => Err(Denial::Other(String::from_utf8_lossy(payload).into())),
        }
    }
}

/// What a server says of an export.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    /// In bytes.
    pub size: u64,
    /// As the kernel takes them.
    pub flags: u16,
    /// Requests must be multiples of this. It is 0 if the server did not say.
    pub smallest_block: u32,
    /// It is empty if the server did not say.
    pub description: String,
}

impl Offer {
    /// The length of the reply to [`Question::ExportName`].
    pub const OLD_FORM: usize = 134;

    /// Reads that reply.
    pub fn from_export_name(reply: &[u8; Self::OLD_FORM]) -> Self {
        let mut fields = Fields(reply);
        let (size, flags) = fields.u64().zip(fields.u16()).unwrap_or_default();
        Self { size, flags, ..Self::default() }
    }

    /// Takes in a reply to [`Question::Go`] that is not final.
    pub fn learn(&mut self, answer: Answer, payload: &[u8]) -> Result<(), Violation> {
        let mut fields = Fields(payload);
        let short = Violation("its description of the export is cut short");
        match fields.u16().filter(|_| answer.code == answer::INFO) {
            Some(info::EXPORT) => {
                (self.size, self.flags) = fields.u64().zip(fields.u16()).ok_or(short)?
            }
            Some(info::BLOCK_SIZE) => self.smallest_block = fields.u32().ok_or(short)?,
            Some(info::DESCRIPTION) => self.description = String::from_utf8_lossy(fields.0).into(),
            _ => {}
        }
        Ok(())
    }

    /// Whether several connections may be used at once.
    pub fn is_shared(&self) -> bool {
        self.flags & export_flag::MULTI_CONN != 0
    }

    /// Whether writes are refused.
    pub fn is_read_only(&self) -> bool {
        self.flags & export_flag::READ_ONLY != 0
    }

    /// Has the kernel refuse writes.
    pub fn make_read_only(&mut self) {
        self.flags |= export_flag::READ_ONLY;
    }

    /// Has the kernel send no flushes.
    pub fn hide_flushes(&mut self) {
        self.flags &= !(export_flag::FLUSH | export_flag::FUA);
    }
}
