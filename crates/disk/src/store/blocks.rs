//! The units of a sparse disk, and sets of them.

use std::ops::{BitAnd, BitOr, BitOrAssign, Range, Sub, SubAssign};

/// The bytes that are stored, freed and charged for together.
pub const BLOCK: usize = 4096;

/// The bytes that share one lock and one record.
pub const CHUNK: usize = BLOCKS_IN_CHUNK * BLOCK;

const BLOCKS_IN_CHUNK: usize = 256;
const WORDS: usize = BLOCKS_IN_CHUNK / 64;

/// A set of one chunk's blocks. Its methods speak in bytes from the chunk's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Blocks([u64; WORDS]);

impl Blocks {
    pub const NONE: Self = Self([0; WORDS]);

    /// Those that hold any of `bytes`.
    pub fn touching(bytes: &Range<usize>) -> Self {
        Self::numbered(bytes.start / BLOCK, bytes.end.div_ceil(BLOCK))
    }

    /// Those that lie wholly within `bytes`.
    pub fn within(bytes: &Range<usize>) -> Self {
        Self::numbered(bytes.start.div_ceil(BLOCK), bytes.end / BLOCK)
    }

    /// Those that `bytes` starts or ends in the middle of.
    pub fn cut_by(bytes: &Range<usize>) -> Self {
        Self::touching(bytes) - Self::within(bytes)
    }

    fn numbered(first: usize, end: usize) -> Self {
        let from = |block: usize, word| u64::MAX.unbounded_shl(block.saturating_sub(word) as u32);
        Self(std::array::from_fn(|word| from(first, word * 64) & !from(end, word * 64)))
    }

    pub fn is_empty(self) -> bool {
        self.0.iter().fold(0, |any, word| any | word) == 0
    }

    pub fn bytes(self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize * BLOCK).sum()
    }

    /// Whether `bytes` starts in the set, and where within `bytes` that stops being so.
    pub fn run_at(self, bytes: &Range<usize>) -> (bool, usize) {
        let block = bytes.start / BLOCK;
        let is_member = self.0[block / 64] >> (block % 64) & 1 == 1;
        let touched = Self::touching(bytes);
        let others = if is_member { touched - self } else { touched & self };
        (is_member, others.first().unwrap_or(bytes.end))
    }

    fn first(self) -> Option<usize> {
        let word = self.0.iter().position(|&word| word != 0)?;
        Some((word * 64 + self.0[word].trailing_zeros() as usize) * BLOCK)
    }

    /// The stretches of neighbouring members.
    pub fn runs(mut self) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let start = self.first()?;
            let run = start..self.run_at(&(start..CHUNK)).1;
            self -= Self::touching(&run);
            Some(run)
        })
    }

    /// The parts of `bytes` that lie in members.
    pub fn parts_of(self, bytes: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let runs = (self & Self::touching(bytes)).runs();
        runs.map(|run| run.start.max(bytes.start)..run.end.min(bytes.end))
    }
}

impl BitOr for Blocks {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }
}

impl BitAnd for Blocks {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }
}

impl Sub for Blocks {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & !other.0[word]))
    }
}

impl BitOrAssign for Blocks {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl SubAssign for Blocks {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// The chunk that `range` starts in, as its offset on the disk, and the part of it in `range`.
pub fn first_chunk(range: &Range<u64>) -> (u64, Range<usize>) {
    let start = range.start - range.start % CHUNK as u64;
    (start, (range.start - start) as usize..(range.end - start).min(CHUNK as u64) as usize)
}

/// Where `part` of a chunk is in a buffer whose first byte is the chunk's byte `origin`.
pub fn relative(part: &Range<usize>, origin: usize) -> Range<usize> {
    part.start - origin..part.end - origin
}
