//! Requests, and which of them an export must refuse.

use crate::fault::{Errno, Fault};
use crate::limits::{LARGEST_PAYLOAD, Violation};
use crate::wire::{Fields, command, command_flag as flag, magic};

/// The form of requests and replies that the handshake settled on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// One reply to a request, as the kernel's client needs.
    Simple,
    /// A read may be answered in chunks of data and holes.
    Structured,
    /// The same, with 64-bit lengths.
    Extended,
}

/// What was agreed for one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session {
    pub(crate) style: Style,
    pub(crate) size: u64,
    pub(crate) is_read_only: bool,
    pub(crate) offers_fua: bool,
    pub(crate) offers_status: bool,
}

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Send bytes.
    Read {
        /// The reply may be in several chunks, holes among them.
        may_fragment: bool,
    },
    /// Store the payload.
    Write,
    /// Finish the earlier requests and hang up.
    Disconnect,
    /// Make every finished write durable.
    Flush,
    /// Forget bytes.
    Trim,
    /// Get ready for a read.
    Cache,
    /// Store zeroes.
    Zero {
        /// Set room aside, so that later writes there cannot run out of it.
        provision: bool,
        /// Fail at once if that is no faster than writing them.
        fast: bool,
    },
    /// Tell data from holes.
    Status {
        /// Give just the first extent.
        only_one: bool,
    },
    /// None that this crate knows.
    Unknown,
}

/// A request's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// What it asks for.
    pub command: Command,
    /// Where in the export.
    pub offset: u64,
    /// How many bytes of the export.
    pub length: u64,
    /// How many bytes follow the header. They must be consumed even if the request is refused.
    pub payload: u64,
    pub(crate) cookie: u64,
    flags: u16,
}

impl Request {
    /// Whether the request alters the export.
    pub fn is_change(&self) -> bool {
        matches!(self.command, Command::Write | Command::Trim | Command::Zero { .. })
    }

    /// Whether what it alters must be durable before the reply.
    pub fn has_fua(&self) -> bool {
        self.flags & flag::FUA != 0
    }
}

impl Session {
    /// The form of its requests and replies.
    pub fn style(&self) -> Style {
        self.style
    }

    /// Whether the client may ask which parts are holes.
    pub fn offers_status(&self) -> bool {
        self.offers_status
    }

    /// The length of a request's header.
    pub fn request_size(&self) -> usize {
        if self.style == Style::Extended { 32 } else { 28 }
    }

    /// Reads the header at the start of `input`, or gives `None` if more is needed.
    #[inline]
    pub fn parse(&self, input: &[u8]) -> Result<Option<Request>, Violation> {
        let Some((magic, request)) = self.fields(&mut Fields(input)) else { return Ok(None) };
        let is_extended = self.style == Style::Extended;
        if magic != if is_extended { magic::EXTENDED_REQUEST } else { magic::REQUEST } {
            Err(Violation("a request lacks its magic number"))
        } else if request.payload > LARGEST_PAYLOAD {
            Err(Violation("a request carries more than 64 MiB"))
        } else {
            Ok(Some(request))
        }
    }

    #[inline]
    fn fields(&self, fields: &mut Fields<'_>) -> Option<(u32, Request)> {
        let magic = fields.u32()?;
        let flags = fields.u16()?;
        let number = fields.u16()?;
        let cookie = fields.u64()?;
        let offset = fields.u64()?;
        let has = |flag| flags & flag != 0;
        let is_extended = self.style == Style::Extended;
        let length = if is_extended { fields.u64()? } else { fields.u32()?.into() };
        // An extended write should have the flag too, but qemu's do not.
        let has_payload = number == command::WRITE || (is_extended && has(flag::PAYLOAD_LENGTH));
        let may_fragment = self.style != Style::Simple && !has(flag::DONT_FRAGMENT);
        let command = match number {
            command::READ => Command::Read { may_fragment },
            command::WRITE => Command::Write,
            command::DISCONNECT => Command::Disconnect,
            command::FLUSH => Command::Flush,
            command::TRIM => Command::Trim,
            command::CACHE => Command::Cache,
            command::WRITE_ZEROES => {
                Command::Zero { provision: has(flag::NO_HOLE), fast: has(flag::FAST_ZERO) }
            }
            command::BLOCK_STATUS => Command::Status { only_one: has(flag::ONE_EXTENT) },
            _ => Command::Unknown,
        };
        let payload = if has_payload { length } else { 0 };
        Some((magic, Request { command, offset, length, payload, cookie, flags }))
    }

    /// Passes a request only if it is valid, not empty, and within the export.
    #[inline]
    pub fn check(&self, request: &Request) -> Result<(), Fault> {
        let refuse = |errno, message: &'static str| Err(Fault::new(errno, message));
        let is_within = request.offset.checked_add(request.length).is_some_and(|e| e <= self.size);
        match request.command {
            Command::Disconnect => Ok(()),
            Command::Unknown => refuse(Errno::Invalid, "the command is unknown"),
            _ if request.flags & !self.flags_for(request.command) != 0 => {
                refuse(Errno::Invalid, "a flag does not go with the command")
            }
            _ if request.is_change() && self.is_read_only => {
                refuse(Errno::NotPermitted, "the disk is read-only")
            }
            Command::Flush if (request.offset, request.length) == (0, 0) => Ok(()),
            Command::Flush => refuse(Errno::Invalid, "a flush takes no offset or length"),
            Command::Status { .. } if !self.offers_status => {
                refuse(Errno::Invalid, "base:allocation was not selected for this export")
            }
            _ if request.length == 0 => refuse(Errno::Invalid, "the length is 0"),
            Command::Write | Command::Zero { .. } if !is_within => {
                refuse(Errno::NoSpace, "that is past the end of the disk")
            }
            _ if !is_within => refuse(Errno::Invalid, "that is past the end of the disk"),
            Command::Read { .. } if request.length > LARGEST_PAYLOAD => {
                let errno =
                    if self.style == Style::Simple { Errno::Invalid } else { Errno::TooBig };
                refuse(errno, "a read has at most 64 MiB")
            }
            _ => Ok(()),
        }
    }

    fn flags_for(&self, command: Command) -> u16 {
        let own = match command {
            Command::Read { .. } if self.style != Style::Simple => flag::DONT_FRAGMENT,
            Command::Write if self.style == Style::Extended => flag::PAYLOAD_LENGTH,
            Command::Zero { .. } => flag::NO_HOLE | flag::FAST_ZERO,
            Command::Status { .. } => flag::ONE_EXTENT,
            _ => 0,
        };
        if self.offers_fua { own | flag::FUA } else { own }
    }
}
