//! What a connection asks of any store.

use std::io::{self, PipeWriter};
use std::ops::Range;

use unladen_nbd::Extent;

/// Fills a store's own memory with the next bytes of a write, without waiting.
pub type Source<'a> = &'a mut dyn FnMut(&mut [u8]) -> io::Result<()>;

/// Is shown a store's own memory, and does not wait.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]);

/// How a range is to be emptied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clearing {
    /// Its room is given back where that is possible, and what it then holds does not matter.
    Trim,
    /// It reads as zeroes. The flags are those of [`unladen_nbd::Command::Zero`].
    Zero { provision: bool, fast: bool },
}

/// A disk that many connections use at once. Ranges are within it and never empty.
pub trait Store: Send + Sync {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()>;

    fn clear(&self, range: Range<u64>, how: Clearing) -> io::Result<()>;

    /// The state of the start of `range`. The next extent may be in the same state.
    fn extent(&self, range: Range<u64>) -> io::Result<Extent>;

    /// Returns once every finished change is durable, as far as the store can be.
    fn flush(&self) -> io::Result<()>;

    /// Starts to bring a range nearer.
    fn prefetch(&self, range: Range<u64>);

    /// Up to `most` extents from the start of `range`, each unlike the one before.
    fn extents(&self, mut range: Range<u64>, most: usize) -> io::Result<Vec<Extent>> {
        let mut extents: Vec<Extent> = Vec::new();
        while !range.is_empty() {
            let next = self.extent(range.clone())?;
            range.start += next.length;
            let is_full = extents.len() == most;
            match extents.last_mut() {
                Some(last) if (last.is_hole, last.is_zero) == (next.is_hole, next.is_zero) => {
                    last.length += next.length
                }
                _ if is_full => break,
                _ => extents.push(next),
            }
        }
        Ok(extents)
    }

    // The rest are short cuts, which a store need not have.

    /// Like `extent`, but holes that are slow to find may count as data.
    fn extent_for_read(&self, range: Range<u64>) -> io::Result<Extent> {
        self.extent(range)
    }

    /// Fails if a write of `range` would not fit now, so that none of it need be stored.
    fn check_room(&self, _range: Range<u64>) -> io::Result<()> {
        Ok(())
    }

    /// Whether `lend`, `show` and `receive` are worth trying.
    fn is_in_memory(&self) -> bool {
        false
    }

    /// Reads the start of `range` into an empty pipe without copying, and says how many bytes that
    /// was. Nothing that happens to the store afterwards changes them.
    fn lend(&self, _range: Range<u64>, _pipe: &PipeWriter) -> usize {
        0
    }

    /// Reads a range of one chunk without a buffer between. `false` if it left `sink` alone.
    fn show(&self, _range: Range<u64>, _sink: Sink<'_>) -> bool {
        false
    }

    /// Writes whole blocks of one chunk without a buffer between. `false` if it left `source` alone.
    fn receive(&self, _range: Range<u64>, _source: Source<'_>) -> io::Result<bool> {
        Ok(false)
    }
}

pub const fn data(length: u64) -> Extent {
    Extent { length, is_hole: false, is_zero: false }
}

pub const fn hole(length: u64) -> Extent {
    Extent { length, is_hole: true, is_zero: true }
}
