//! Replies to requests.

use std::ops::Deref;

use crate::fault::Fault;
use crate::request::{Command, Request, Session, Style};
use crate::wire::{ALLOCATION_ID, chunk, clipped, magic};

/// A stretch of an export whose bytes are all in one state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Never 0.
    pub length: u64,
    /// No room is set aside for it.
    pub is_hole: bool,
    /// It reads as zeroes.
    pub is_zero: bool,
}

/// The bytes of a reply that come before any data.
pub struct Header {
    bytes: [u8; Self::LONGEST],
    length: usize,
}

impl Header {
    /// The most bytes in one.
    pub const LONGEST: usize = 44;

    #[inline]
    fn starting(magic: u32) -> Self {
        Self { bytes: [0; _], length: 0 }.and(magic.to_be_bytes())
    }

    #[inline]
    fn and<const N: usize>(mut self, field: [u8; N]) -> Self {
        self.bytes[self.length..][..N].copy_from_slice(&field);
        self.length += N;
        self
    }
}

impl Deref for Header {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl Session {
    /// Success with nothing to add. After chunks of a read, it ends them.
    #[inline]
    pub fn done(&self, request: &Request) -> Header {
        let is_read = matches!(request.command, Command::Read { .. });
        match self.style {
            Style::Simple => simple(request, 0),
            // It is allowed here too, and spares libnbd a system call.
            Style::Structured if !is_read => simple(request, 0),
            _ => self.chunk(request, chunk::NONE, 0, true),
        }
    }

    /// What precedes `length` bytes of a read. Unless the read may fragment, they are all of it.
    #[inline]
    pub fn data(&self, request: &Request, offset: u64, length: usize, is_last: bool) -> Header {
        match self.style {
            Style::Simple => simple(request, 0),
            _ => self.chunk(request, chunk::DATA, 8 + length, is_last).and(offset.to_be_bytes()),
        }
    }

    /// Stands for zeroes in a read that may fragment.
    pub fn hole(&self, request: &Request, offset: u64, length: usize, is_last: bool) -> Header {
        let header = self.chunk(request, chunk::HOLE, 12, is_last);
        header.and(offset.to_be_bytes()).and((length as u32).to_be_bytes())
    }

    /// The whole reply to a request that failed, or the end of its chunks.
    pub fn failure(&self, request: &Request, fault: &Fault) -> Vec<u8> {
        let errno = fault.errno as u32;
        let message = clipped(&fault.message);
        if self.style == Style::Simple {
            return simple(request, errno).to_vec();
        }
        let header = self.chunk(request, chunk::ERROR, 6 + message.len(), true);
        let length = (message.len() as u16).to_be_bytes();
        [&header, &errno.to_be_bytes()[..], &length, message].concat()
    }

    /// The whole reply to a request for status: one or more extents, no longer in all than it asked.
    pub fn status(&self, request: &Request, extents: &[Extent]) -> Vec<u8> {
        let is_extended = self.style == Style::Extended;
        let mut body = ALLOCATION_ID.to_be_bytes().to_vec();
        if is_extended {
            body.extend((extents.len() as u32).to_be_bytes());
        }
        for extent in extents {
            let state = u64::from(extent.is_hole) | u64::from(extent.is_zero) << 1;
            for field in [extent.length, state] {
                body.extend(&field.to_be_bytes()[if is_extended { 0 } else { 4 }..]);
            }
        }
        let kind = if is_extended { chunk::EXTENDED_STATUS } else { chunk::STATUS };
        [&self.chunk(request, kind, body.len(), true), &body[..]].concat()
    }

    #[inline]
    fn chunk(&self, request: &Request, kind: u16, length: usize, is_last: bool) -> Header {
        let is_extended = self.style == Style::Extended;
        let magic = if is_extended { magic::EXTENDED_REPLY } else { magic::STRUCTURED_REPLY };
        let header = Header::starting(magic)
            .and(u16::from(is_last).to_be_bytes())
            .and(kind.to_be_bytes())
            .and(request.cookie.to_be_bytes());
        match is_extended {
            true => header.and(request.offset.to_be_bytes()).and((length as u64).to_be_bytes()),
            false => header.and((length as u32).to_be_bytes()),
        }
    }
}

#[inline]
fn simple(request: &Request, errno: u32) -> Header {
    Header::starting(magic::SIMPLE_REPLY).and(errno.to_be_bytes()).and(request.cookie.to_be_bytes())
}
