//! What became of each block, and how many were in use.
//!
//! Past a bound on the chunks that it keeps, it follows only a sample of them, chosen by a hash of
//! their place, and scales its counts up.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;
use unladen_disk::store::{BLOCK, Blocks, CHUNK, first_chunk};

use crate::line::{Action, Request};
use crate::tiering::{HitRate, Models};

const MOST_CHUNKS: usize = 1 << 17;

/// Every write to a block comes to one of the first four, or is one of the last.
#[derive(Debug, Default, Serialize)]
pub struct Fates {
    pub read_back_bytes: u64,
    pub overwritten_unread_bytes: u64,
    pub trimmed_unread_bytes: u64,
    pub left_unread_bytes: u64,
    /// The last three together.
    pub never_read_bytes: u64,
    /// Whether or not they had been read.
    pub overwritten_bytes: u64,
    pub trimmed_bytes: u64,
    /// Writes to part of a block that had not been read since it was written.
    pub partial_rewrites: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct WorkingSet {
    /// Distinct blocks that were read or written.
    pub touched_bytes: u64,
    /// The most that the disks together held of what the log wrote.
    pub peak_stored_bytes: u64,
    /// Reads of what the log did not write: holes, a base image or older data.
    pub read_unwritten_bytes: u64,
    /// Above 1, these figures, the fates and the hit rates are estimates.
    pub sampled_one_in: u64,
}

#[derive(Clone, Copy, Default)]
struct Chunk {
    /// Disks are numbered from 1, so a free slot has no disk's.
    place: Place,
    stored: Blocks,
    unread: Blocks,
    touched: Blocks,
}

/// A disk's number, and the offset of a chunk on it.
type Place = (u64, u64);

#[derive(Default)]
pub struct Usage {
    slots: BTreeMap<Place, u32>,
    /// Those of them with stored blocks, so that a trim visits no other.
    holding: BTreeMap<Place, u32>,
    /// For most places, a quicker way to their slot.
    guesses: Vec<u32>,
    chunks: Vec<Chunk>,
    free_slots: Vec<u32>,
    /// One chunk in 2 to this power is followed.
    sample_bits: u32,
    /// In those that are.
    stored: u64,
    /// The blocks of every read and write, followed or not.
    accessed: u64,
    fates: Fates,
    working_set: WorkingSet,
    models: Models,
}

impl Usage {
    pub fn add(&mut self, disk: u64, request: &Request) {
        let mut range = request.offset..request.offset + request.length;
        if matches!(request.action, Action::Trim | Action::Zero) && !range.is_empty() {
            return self.trim(disk, range);
        }
        while request.action.carries_data() && !range.is_empty() {
            let (start, bytes) = first_chunk(&range);
            range.start += bytes.len() as u64;
            self.accessed += ((bytes.end.div_ceil(BLOCK) - bytes.start / BLOCK) * BLOCK) as u64;
            if let Some(slot) = self.slot((disk, start)) {
                self.access(slot, request.action, &bytes);
            }
        }
    }

    fn access(&mut self, slot: u32, action: Action, bytes: &Range<usize>) {
        let blocks = Blocks::touching(bytes);
        let bits = self.sample_bits;
        let weigh =
            |blocks: Blocks| if blocks.is_empty() { 0 } else { (blocks.bytes() as u64) << bits };
        let Chunk { place, stored, unread, touched } = self.chunks[slot as usize];
        self.working_set.touched_bytes += weigh(blocks - touched);
        let (stored, unread) = if action == Action::Read {
            self.fates.read_back_bytes += weigh(blocks & unread);
            self.working_set.read_unwritten_bytes += weigh(blocks - stored);
            self.models.touch(slot, blocks & stored, bits);
            (stored, unread - blocks)
        } else {
            // Part of a block leaves the rest of it to be read.
            let whole = Blocks::within(bytes);
            self.fates.overwritten_bytes += weigh(whole & stored);
            self.fates.overwritten_unread_bytes += weigh(whole & unread);
            self.fates.partial_rewrites +=
                u64::from(!((blocks - whole) & unread).is_empty()) << bits;
            if stored.is_empty() {
                self.holding.insert(place, slot);
            }
            let new = (blocks - stored).bytes() as u64;
            self.stored += new;
            self.working_set.peak_stored_bytes =
                self.working_set.peak_stored_bytes.max(self.stored << bits);
            self.models.grow(
                new << bits,
                self.stored << bits,
                self.chunks.iter().map(|chunk| chunk.stored),
            );
            self.models.touch(slot, blocks, bits);
            (stored | blocks, unread | blocks)
        };
        self.chunks[slot as usize] = Chunk { place, stored, unread, touched: touched | blocks };
    }

    fn trim(&mut self, disk: u64, range: Range<u64>) {
        let places = (disk, first_chunk(&range).0)..(disk, range.end);
        let emptied = self.holding.extract_if(places, |&(_, start), &mut slot| {
            let chunk = &mut self.chunks[slot as usize];
            let blocks =
                chunk.stored & Blocks::within(&first_chunk(&(start.max(range.start)..range.end)).1);
            if !blocks.is_empty() {
                self.fates.trimmed_bytes += (blocks.bytes() as u64) << self.sample_bits;
                self.fates.trimmed_unread_bytes +=
                    ((blocks & chunk.unread).bytes() as u64) << self.sample_bits;
                (chunk.stored, chunk.unread) = (chunk.stored - blocks, chunk.unread - blocks);
                self.stored -= blocks.bytes() as u64;
                self.models.discard(slot, blocks);
            }
            chunk.stored.is_empty()
        });
        emptied.for_each(drop);
    }

    pub fn end_disk(&mut self, disk: u64) {
        let ended: Vec<_> =
            self.slots.extract_if((disk, 0)..=(disk, u64::MAX), |_, _| true).collect();
        for (_, slot) in ended {
            self.fates.left_unread_bytes +=
                (self.forget(slot).unread.bytes() as u64) << self.sample_bits;
        }
    }

    /// `None` if the chunk is not in the sample.
    fn slot(&mut self, place: Place) -> Option<u32> {
        self.guesses.resize(MOST_CHUNKS, 0);
        let index = (place.0.wrapping_mul(0x9e37_79b9).wrapping_add(place.1 / CHUNK as u64))
            as usize
            % MOST_CHUNKS;
        if self.chunks.get(self.guesses[index] as usize).is_none_or(|chunk| chunk.place != place) {
            self.guesses[index] = self.find_or_add(place)?;
        }
        Some(self.guesses[index])
    }

    fn find_or_add(&mut self, place: Place) -> Option<u32> {
        while is_sampled(place, self.sample_bits) {
            if let Some(&slot) = self.slots.get(&place) {
                return Some(slot);
            }
            if self.slots.len() < MOST_CHUNKS {
                let slot = self.free_slots.pop().unwrap_or_else(|| {
                    self.chunks.push(Chunk::default());
                    self.chunks.len() as u32 - 1
                });
                self.slots.insert(place, slot);
                self.chunks[slot as usize].place = place;
                return Some(slot);
            }
            self.sample_bits += 1;
            let bits = self.sample_bits;
            let dropped: Vec<_> =
                self.slots.extract_if(.., |&place, _| !is_sampled(place, bits)).collect();
            for (_, slot) in dropped {
                self.forget(slot);
            }
        }
        None
    }

    fn forget(&mut self, slot: u32) -> Chunk {
        let chunk = std::mem::take(&mut self.chunks[slot as usize]);
        self.holding.remove(&chunk.place);
        self.stored -= chunk.stored.bytes() as u64;
        self.models.discard(slot, chunk.stored);
        self.free_slots.push(slot);
        chunk
    }

    pub fn finish(self) -> (Fates, WorkingSet, Vec<HitRate>) {
        let Self { mut fates, mut working_set, .. } = self;
        let unread: u64 = self.chunks.iter().map(|chunk| chunk.unread.bytes() as u64).sum();
        fates.left_unread_bytes += unread << self.sample_bits;
        fates.never_read_bytes =
            fates.overwritten_unread_bytes + fates.trimmed_unread_bytes + fates.left_unread_bytes;
        working_set.sampled_one_in = 1 << self.sample_bits;
        // Not the sample's own total, which a few hot chunks would sway.
        let hit_rates =
            self.models.finish(self.accessed.saturating_sub(working_set.read_unwritten_bytes));
        (fates, working_set, hit_rates)
    }
}

fn is_sampled((disk, start): Place, bits: u32) -> bool {
    let mix = |number: u64| (number ^ number >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(disk + 1) ^ (start / CHUNK as u64))).leading_zeros() >= bits
}
