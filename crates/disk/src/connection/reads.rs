//! Answering a read, a piece at a time.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use unladen_host::sync::Permits;
use unladen_nbd::{Command, Header, Request, Style};

use super::transmit::{Failure, LARGE, LARGEST_EXACT_READ, PIECE, Transmission};
use crate::store::CHUNK;

/// A read that takes this long has waited for a device.
const SLOW: Duration = Duration::from_micros(50);

impl Transmission<'_> {
    pub(super) fn read(&mut self, request: &Request, may_fragment: bool) -> Result<(), Failure> {
        let range = request.offset..request.offset + request.length;
        let may_prefetch = self.prefetched == 0 && !self.input.is_empty();
        let started = (may_prefetch && request.length < LARGE as u64).then(Instant::now);
        match may_fragment {
            true => self.read_in_chunks(request, range)?,
            false => self.read_whole(request, range)?,
        }
        if started.is_some_and(|started| started.elapsed() > SLOW) {
            self.prefetch_queued_reads();
        }
        Ok(())
    }

    fn read_in_chunks(&mut self, request: &Request, mut rest: Range<u64>) -> Result<(), Failure> {
        let session = self.session;
        while !rest.is_empty() {
            let extent = self.store.extent_for_read(rest.clone()).map_err(Failure::Store)?;
            let offset = rest.start;
            let left = (rest.end - rest.start) as usize;
            let length = extent.length as usize;
            if extent.is_zero {
                self.push(&session.hole(request, offset, length, length == left))?;
                rest.start += extent.length;
            } else {
                let header = |length| Some(session.data(request, offset, length, length == left));
                rest.start += self.send_piece(offset..offset + extent.length, PIECE, header)?;
            }
        }
        Ok(())
    }

    fn read_whole(&mut self, request: &Request, mut rest: Range<u64>) -> Result<(), Failure> {
        let session = self.session;
        let whole = request.length as usize;
        let header = |first| Some(session.data(request, request.offset, whole, first == whole));
        rest.start += self.send_piece(rest.clone(), LARGEST_EXACT_READ, header)?;
        if rest.is_empty() {
            return Ok(());
        }
        while !rest.is_empty() {
            match self.send_piece(rest.clone(), PIECE, |_| None) {
                Err(Failure::Store(error)) if session.style() == Style::Simple => {
                    let message = format!("a read failed after its reply had begun: {error}");
                    return Err(io::Error::other(message).into());
                }
                Err(Failure::Store(error)) => {
                    // The chunk must be as long as it said, and then an error can follow.
                    let padding = vec![0; PIECE];
                    for offset in rest.clone().step_by(PIECE) {
                        self.push(&padding[..PIECE.min((rest.end - offset) as usize)])?;
                    }
                    return Err(Failure::Store(error));
                }
                sent => rest.start += sent?,
            }
        }
        if session.style() != Style::Simple {
            self.push(&session.done(request))?;
        }
        Ok(())
    }

    /// Sends the start of `range` after any `header` for its length, and gives that length. If the
    /// store fails, nothing of it is sent.
    fn send_piece(
        &mut self,
        range: Range<u64>,
        most_copied: usize,
        header: impl Fn(usize) -> Option<Header>,
    ) -> Result<u64, Failure> {
        let whole = (range.end - range.start) as usize;
        let piece = whole.min(PIECE).min(CHUNK - range.start as usize % CHUNK);
        // Sending a part would begin a simple reply before the rest had been read.
        let may_split = most_copied == PIECE || self.session.style() != Style::Simple;
        if self.store.is_in_memory() && (piece == whole || may_split) {
            let sent =
                self.send_from_memory(range.start..range.start + piece as u64, whole, &header)?;
            if sent > 0 {
                return Ok(sent as u64);
            }
        }
        let is_long = whole.min(most_copied) > PIECE && self.may_have_long_output();
        let length = whole.min(if is_long { most_copied } else { PIECE });
        let header = header(length);
        let header = header.as_deref().unwrap_or_default();
        let total = header.len() + length;
        self.make_room(total)?;
        let (head, data) = self.output.room(total)[..total].split_at_mut(header.len());
        head.copy_from_slice(header);
        self.store.read(range.start, data).map_err(Failure::Store)?;
        self.output.commit(total);
        Ok(length as u64)
    }

    fn may_have_long_output(&mut self) -> bool {
        static LONG_OUTPUTS: Permits = Permits::new();
        let most = self.service.budget.long_outputs;
        self.long_output = self.long_output.take().or_else(|| LONG_OUTPUTS.take_one_of(most));
        self.long_output.is_some()
    }

    /// Has the device work on the waiting reads together, as it would for a pool of threads.
    fn prefetch_queued_reads(&mut self) {
        let mut rest = &self.input[..];
        while let Ok(Some(request)) = self.session.parse(rest) {
            let is_read = matches!(request.command, Command::Read { .. });
            if is_read && request.length < LARGE as u64 && self.session.check(&request).is_ok() {
                self.store.prefetch(request.offset..request.offset + request.length);
            }
            self.prefetched += 1;
            let length = self.session.request_size() + request.payload as usize;
            rest = rest.get(length..).unwrap_or_default();
        }
    }
}
