//! Storing a write's data as it arrives.
//!
//! Only whole blocks are stored, and only once they have arrived. So a client that stalls holds no
//! lock, and one that is cut off leaves each block as it was or as it was meant to be.

use std::io;
use std::ops::Range;

use super::transmit::{Failure, LARGE, PIECE, Transmission};
use crate::store::{BLOCK, CHUNK};

impl Transmission<'_> {
    pub(super) fn write(&mut self, mut rest: Range<u64>) -> Result<(), Failure> {
        let length = (rest.end - rest.start) as usize;
        if length < LARGE || length <= self.input.len() {
            self.fill(length, PIECE.max(length))?;
            return self.store.write(rest.start, self.input.take(length)).map_err(Failure::Store);
        }
        let outcome = self.write_in_pieces(&mut rest);
        if let Err(Failure::Store(_)) = outcome {
            self.skip(rest.end - rest.start)?;
        }
        outcome
    }

    /// Leaves in `rest` what has not been received.
    fn write_in_pieces(&mut self, rest: &mut Range<u64>) -> Result<(), Failure> {
        self.store.check_room(rest.clone()).map_err(Failure::Store)?;
        let mut is_direct = !self.link.is_encrypted() && self.store.is_in_memory();
        while !rest.is_empty() {
            let offset = rest.start;
            let left = (rest.end - rest.start) as usize;
            let into_block = offset as usize % BLOCK;
            if is_direct && self.input.is_empty() && into_block == 0 {
                let most = left.min(CHUNK - offset as usize % CHUNK);
                self.end_batch()?;
                let length = self.wait_for(|this| this.link.arrived())?.min(most) / BLOCK * BLOCK;
                if length > 0 {
                    is_direct = self.receive_in_place(offset..offset + length as u64)?;
                    rest.start += if is_direct { length as u64 } else { 0 };
                    continue;
                }
            }
            // On the direct way, the buffer only has to get to the next block.
            let wanted = if is_direct { self.input.len().max(1) } else { PIECE };
            let end = (into_block + wanted).next_multiple_of(BLOCK).min(PIECE);
            let length = left.min(end - into_block);
            self.fill(length, length)?;
            rest.start += length as u64;
            self.store.write(offset, self.input.take(length)).map_err(Failure::Store)?;
        }
        Ok(())
    }

    /// `false` if the store wants the data from a buffer.
    fn receive_in_place(&mut self, range: Range<u64>) -> Result<bool, Failure> {
        let mut has_begun = false;
        let received = self.store.receive(range, &mut |mut into| {
            has_begun = true;
            while !into.is_empty() {
                match self.link.receive(into)? {
                    0 => return Err(io::Error::other("data that had arrived could not be read")),
                    length => into = &mut into[length..],
                }
            }
            Ok(())
        });
        received.map_err(if has_begun { Failure::Link } else { Failure::Store })
    }

    /// Passes over the payload of a request that failed.
    pub(super) fn skip(&mut self, mut left: u64) -> io::Result<()> {
        while left > 0 {
            self.fill(1, PIECE)?;
            left -= self.input.take(self.input.len().min(left as usize)).len() as u64;
        }
        Ok(())
    }
}
