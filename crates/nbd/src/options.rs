//! The payloads of options, and the replies to them.

use crate::export::{Export, Refusal};
use crate::limits::{ADVERTISED_PAYLOAD, LONGEST_STRING};
use crate::request::Style;
use crate::wire::{ALLOCATION, Fields, answer, clipped, info, magic};

/// An option that fails, after which the handshake goes on.
pub struct Rejection {
    pub code: u32,
    pub message: String,
}

impl Rejection {
    pub fn new(code: u32, message: &str) -> Self {
        Self { code, message: message.into() }
    }

    pub fn invalid(message: &str) -> Self {
        Self::new(answer::INVALID, message)
    }

    fn malformed() -> Self {
        Self::invalid("the lengths within the option do not add up to its own")
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Policy(message) => Self { code: answer::POLICY, message },
            Refusal::Unavailable(message) => Self { code: answer::UNKNOWN, message },
        }
    }
}

pub fn export_name(bytes: &[u8]) -> Result<&str, Rejection> {
    if bytes.len() > LONGEST_STRING {
        return Err(Rejection::new(answer::TOO_BIG, "an export name has at most 4096 bytes"));
    }
    let name = str::from_utf8(bytes).ok().filter(|name| !name.contains('\0'));
    name.ok_or_else(|| Rejection::invalid("an export name must be UTF-8, with no NUL"))
}

/// The payload of `INFO` and `GO`.
pub struct InfoRequest<'a> {
    pub name: &'a str,
    wanted: &'a [[u8; 2]],
}

impl<'a> InfoRequest<'a> {
    pub fn parse(payload: &'a [u8]) -> Result<Self, Rejection> {
        let mut fields = Fields(payload);
        let (name, count) = fields.counted().zip(fields.u16()).ok_or_else(Rejection::malformed)?;
        match fields.0.as_chunks() {
            (wanted, []) if wanted.len() == count.into() => {
                Ok(Self { name: export_name(name)?, wanted })
            }
            _ => Err(Rejection::malformed()),
        }
    }

    pub fn answer(&self, export: &Export, style: Style, replies: &mut Replies<'_>) {
        let size = export.size.to_be_bytes();
        let flags = export.flags(style).to_be_bytes();
        replies.push(answer::INFO, &[&info::EXPORT.to_be_bytes(), &size, &flags]);
        let blocks = [1, export.preferred_block, ADVERTISED_PAYLOAD as u32].map(u32::to_be_bytes);
        for (kind, content) in [
            (info::NAME, self.name.as_bytes()),
            (info::DESCRIPTION, clipped(&export.description)),
            (info::BLOCK_SIZE, blocks.as_flattened()),
        ] {
            if self.wanted.contains(&kind.to_be_bytes()) {
                replies.push(answer::INFO, &[&kind.to_be_bytes(), content]);
            }
        }
    }
}

/// The payload of `LIST_META_CONTEXT` and `SET_META_CONTEXT`.
pub struct ContextQuery<'a> {
    pub name: &'a str,
    pub selects_allocation: bool,
    pub lists_allocation: bool,
}

impl<'a> ContextQuery<'a> {
    pub fn parse(payload: &'a [u8]) -> Result<Self, Rejection> {
        let mut fields = Fields(payload);
        let (name, count) = fields.counted().zip(fields.u32()).ok_or_else(Rejection::malformed)?;
        let mut is_named = false;
        let mut is_implied = count == 0;
        for _ in 0..count {
            let query = fields.counted().ok_or_else(Rejection::malformed)?;
            is_named |= query == ALLOCATION;
            is_implied |= query == b"base:";
        }
        if !fields.0.is_empty() {
            return Err(Rejection::malformed());
        }
        let name = export_name(name)?;
        Ok(Self { name, selects_allocation: is_named, lists_allocation: is_named || is_implied })
    }
}

/// Where the replies to one option go.
pub struct Replies<'a> {
    pub option: u32,
    pub out: &'a mut Vec<u8>,
}

impl Replies<'_> {
    pub fn push(&mut self, code: u32, parts: &[&[u8]]) {
        let length = parts.iter().map(|part| part.len() as u32).sum();
        self.out.extend(magic::OPTION_REPLY.to_be_bytes());
        self.out.extend([self.option, code, length].map(u32::to_be_bytes).as_flattened());
        parts.iter().for_each(|part| self.out.extend_from_slice(part));
    }

    pub fn acknowledge(&mut self) {
        self.push(answer::ACK, &[]);
    }

    pub fn reject(&mut self, rejection: &Rejection) {
        self.push(rejection.code, &[clipped(&rejection.message)]);
    }
}
