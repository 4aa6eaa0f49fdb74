//! Sending a piece of a read from where the store has it, with no buffer between.
//!
//! Each way says how many bytes it took, which is none if the store does not have them in memory.

use std::io;
use std::ops::Range;

use unladen_nbd::Header;

use super::pipe::Pipe;
use super::transmit::{LARGE, PIECE, Transmission};
use crate::shortcut::Shortcut;

/// Gives what goes before so many bytes of data.
type HeaderFor<'a> = &'a dyn Fn(usize) -> Option<Header>;

impl Transmission<'_> {
    /// `piece` is in one chunk, and starts the `left` bytes that the read still needs.
    pub(super) fn send_from_memory(
        &mut self,
        piece: Range<u64>,
        left: usize,
        header: HeaderFor<'_>,
    ) -> io::Result<usize> {
        let is_plain = !self.link.is_encrypted();
        if left < LARGE {
            // Over TCP the second packet costs more than the client gains.
            let is_awaited =
                self.pacing.has_no_queue() && self.input.is_empty() && self.output.is_empty();
            let announces = is_awaited
                && is_plain
                && !self.link.is_tcp()
                && self.trials.allows(Shortcut::Announce);
            return if announces { self.send_in_place(piece, header, 0) } else { Ok(0) };
        }
        let lends = is_plain && self.trials.allows(Shortcut::Lend);
        match if lends { self.lend(piece.clone(), header)? } else { 0 } {
            0 => self.send_in_place(piece, header, PIECE),
            lent => Ok(lent),
        }
    }

    /// Gives the socket the pages themselves.
    fn lend(&mut self, piece: Range<u64>, header: HeaderFor<'_>) -> io::Result<usize> {
        let Some(pipe) = self.pipe.take().or_else(|| Pipe::open(PIECE)) else { return Ok(0) };
        let length = self.store.lend(piece, &pipe.writer);
        if length > 0 {
            self.push(header(length).as_deref().unwrap_or_default())?;
            self.hand_over_log();
            self.link.send_from(self.output.take_all(), &pipe.reader, length)?;
        }
        self.pipe = Some(pipe);
        Ok(length)
    }

    /// Has the socket copy the header and up to `most` bytes. The store is locked meanwhile, so
    /// what the socket has no room for goes to the output with the rest.
    fn send_in_place(
        &mut self,
        piece: Range<u64>,
        header: HeaderFor<'_>,
        most: usize,
    ) -> io::Result<usize> {
        self.send()?;
        let length = (piece.end - piece.start) as usize;
        let header = header(length);
        let header = header.as_deref().unwrap_or_default();
        let mut outcome = Ok(0);
        self.store.show(piece, &mut |data| {
            outcome = self.link.send_at_once([header, &data[..length.min(most)]]).map(|sent| {
                self.output.push(&header[sent.min(header.len())..]);
                self.output.push(&data[sent.saturating_sub(header.len())..]);
                length
            });
        });
        outcome
    }
}
