//! What keeps the blocks of a sparse disk.

use std::io::{self, PipeWriter};
use std::ops::Range;

use super::blocks::Blocks;
use super::interface::{Sink, Source};

/// One disk's supply of room.
pub trait Medium: Send + Sync {
    /// Room for the chunk that starts at this offset. It costs nothing until it is written.
    fn allocate(&self, start: u64) -> io::Result<Box<dyn Allocation>>;

    /// Whether any of it is.
    fn is_in_memory(&self) -> bool;

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    fn prefetch(&self, _range: Range<u64>) {}
}

/// One chunk's room, addressed from the chunk's start. A block is written whole before it is read
/// or written in part, so what an unused one holds does not matter.
pub trait Allocation: Send {
    fn read(&mut self, at: usize, into: &mut [u8]) -> io::Result<()>;

    /// If this fails, each byte has its old value or its new one.
    fn write(&mut self, at: usize, data: &[u8]) -> io::Result<()>;

    /// Makes sure that writes to these blocks will find room.
    fn reserve(&mut self, blocks: Blocks) -> io::Result<()>;

    /// Gives the room of these blocks back.
    fn discard(&mut self, blocks: Blocks);

    /// See [`Store::lend`](super::Store::lend).
    fn lend(&mut self, _bytes: Range<usize>, _pipe: &PipeWriter) -> usize {
        0
    }

    /// See [`Store::show`](super::Store::show).
    fn show(&mut self, _bytes: Range<usize>, _sink: Sink<'_>) -> bool {
        false
    }

    /// See [`Store::receive`](super::Store::receive).
    fn receive(&mut self, _bytes: Range<usize>, _source: Source<'_>) -> io::Result<bool> {
        Ok(false)
    }
}
