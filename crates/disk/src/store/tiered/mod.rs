//! Blocks in memory while they are hot, and in an unnamed file otherwise.
//!
//! A block comes into memory when it is touched and there is room to spare, or when it is touched
//! twice within one turn of the [clock](Ram). So one pass over much data, which the file's page
//! cache serves well enough, does not push out what is in use.

mod ram;

use std::io::{self, PipeWriter};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use unladen_host::sync::Lock;

pub use self::ram::{Ram, kept_for_the_hot};
use super::blocks::{Blocks, relative};
use super::interface::{Sink, Source};
use super::medium::{Allocation, Medium};
use super::memory::MemoryAllocation;
use super::unnamed::{FileAllocation, UnnamedFile};

pub struct Tiered {
    pub ram: Arc<Ram>,
    pub spill: UnnamedFile,
}

impl Medium for Tiered {
    fn is_in_memory(&self) -> bool {
        true
    }

    fn allocate(&self, start: u64) -> io::Result<Box<dyn Allocation>> {
        let tiers = Tiers {
            ram: self.ram.clone(),
            place: None,
            memory: MemoryAllocation::default(),
            file: self.spill.file_allocation(start),
            resident: Blocks::NONE,
            dirty: Blocks::NONE,
            on_file: Blocks::NONE,
            touched: Blocks::NONE,
        };
        Ok(Box::new(TieredAllocation { ram: self.ram.clone(), tiers: Arc::new(Mutex::new(tiers)) }))
    }

    fn prefetch(&self, range: Range<u64>) {
        self.spill.prefetch(range);
    }
}

/// One chunk's blocks, which the clock reaches from any thread.
struct Tiers {
    ram: Arc<Ram>,
    /// Its place on the clock's ring, while it has blocks that are resident or touched.
    place: Option<u64>,
    memory: MemoryAllocation,
    file: FileAllocation,
    resident: Blocks,
    /// Resident, and newer than the file.
    dirty: Blocks,
    /// May take up room in the file.
    on_file: Blocks,
    /// Since the clock's hand last passed.
    touched: Blocks,
}

impl Tiers {
    /// The hand passes: what was not touched since the last time leaves memory, unless the file
    /// cannot take it.
    fn age(&mut self) -> io::Result<()> {
        let cold = self.resident - std::mem::take(&mut self.touched);
        self.on_file |= cold;
        let outcome = (cold & self.dirty).runs().try_for_each(|run| {
            self.file.write(run.start, self.memory.bytes(run.clone())?)?;
            self.dirty -= Blocks::touching(&run);
            Ok(())
        });
        self.release(cold - self.dirty);
        if self.resident.is_empty() {
            self.ram.withdraw(self.place.take());
        }
        outcome
    }

    fn release(&mut self, blocks: Blocks) {
        let blocks = blocks & self.resident;
        self.memory.discard(blocks);
        self.resident -= blocks;
        self.dirty -= blocks;
        self.ram.give_back(blocks.bytes());
    }

    /// Makes blocks resident whose room has been taken. Those `overwritten` need not be read.
    fn load(&mut self, blocks: Blocks, overwritten: Blocks) -> io::Result<()> {
        self.resident |= blocks;
        let outcome = blocks.runs().try_for_each(|run| self.memory.writable(run).map(drop));
        let outcome = outcome.and_then(|()| {
            let mut needed = (blocks - overwritten).runs();
            needed.try_for_each(|run| self.file.read(run.start, self.memory.writable(run)?))
        });
        outcome.inspect_err(|_| self.release(blocks))
    }
}

impl Drop for Tiers {
    fn drop(&mut self) {
        self.release(self.resident);
        self.ram.withdraw(self.place);
    }
}

struct TieredAllocation {
    ram: Arc<Ram>,
    tiers: Arc<Mutex<Tiers>>,
}

impl TieredAllocation {
    /// Counts a use of `blocks`, and brings into memory those that have earned it.
    fn touch(&self, blocks: Blocks, overwritten: Blocks) -> io::Result<MutexGuard<'_, Tiers>> {
        let mut tiers = self.tiers.locked();
        let missing = blocks - tiers.resident;
        self.ram.count(blocks.bytes() - missing.bytes(), missing.bytes());
        let earned = missing & tiers.touched;
        tiers.touched |= blocks;
        if !missing.is_empty() && self.ram.take_spare(missing.bytes()) {
            tiers.load(missing, overwritten)?;
        } else if !earned.is_empty() {
            // The hand may come here too.
            drop(tiers);
            let has_room = self.ram.take_by_eviction(earned.bytes());
            tiers = self.tiers.locked();
            tiers.touched |= blocks;
            if has_room {
                tiers.load(earned, overwritten)?;
            }
        }
        if tiers.place.is_none() {
            tiers.place = Some(self.ram.enrol(&self.tiers));
        }
        Ok(tiers)
    }

    /// Reads bytes where they are, if all are resident. `read` says how many it took.
    fn read_in_place(
        &self,
        bytes: &Range<usize>,
        read: impl FnOnce(&mut MemoryAllocation) -> usize,
    ) -> usize {
        let mut tiers = self.tiers.locked();
        let blocks = Blocks::touching(bytes);
        let length = if (blocks - tiers.resident).is_empty() { read(&mut tiers.memory) } else { 0 };
        if length > 0 {
            tiers.touched |= blocks;
            self.ram.count(blocks.bytes(), 0);
        }
        length
    }
}

impl Allocation for TieredAllocation {
    fn read(&mut self, at: usize, into: &mut [u8]) -> io::Result<()> {
        let bytes = at..at + into.len();
        let blocks = Blocks::touching(&bytes);
        let mut tiers = self.touch(blocks, Blocks::NONE)?;
        for part in tiers.resident.parts_of(&bytes) {
            tiers.memory.read(part.start, &mut into[relative(&part, at)])?;
        }
        for part in (blocks - tiers.resident).parts_of(&bytes) {
            tiers.file.read(part.start, &mut into[relative(&part, at)])?;
        }
        Ok(())
    }

    fn write(&mut self, at: usize, data: &[u8]) -> io::Result<()> {
        let bytes = at..at + data.len();
        let blocks = Blocks::touching(&bytes);
        let mut tiers = self.touch(blocks, Blocks::within(&bytes))?;
        let resident = blocks & tiers.resident;
        let spilled = blocks - tiers.resident;
        tiers.dirty |= resident;
        tiers.on_file |= spilled;
        // Memory first: blocks that have just come there are blank, and the file may fail.
        for part in resident.parts_of(&bytes) {
            tiers.memory.write(part.start, &data[relative(&part, at)])?;
        }
        for part in spilled.parts_of(&bytes) {
            tiers.file.write(part.start, &data[relative(&part, at)])?;
        }
        Ok(())
    }

    fn reserve(&mut self, blocks: Blocks) -> io::Result<()> {
        let mut tiers = self.tiers.locked();
        tiers.on_file |= blocks;
        tiers.file.reserve(blocks)
    }

    fn discard(&mut self, blocks: Blocks) {
        let mut tiers = self.tiers.locked();
        let on_file = tiers.on_file & blocks;
        tiers.file.discard(on_file);
        tiers.on_file -= blocks;
        tiers.touched -= blocks;
        tiers.release(blocks);
    }

    fn lend(&mut self, bytes: Range<usize>, pipe: &PipeWriter) -> usize {
        self.read_in_place(&bytes, |memory| memory.lend(bytes.clone(), pipe))
    }

    fn show(&mut self, bytes: Range<usize>, sink: Sink<'_>) -> bool {
        let show = |memory: &mut MemoryAllocation| {
            if memory.show(bytes.clone(), sink) { bytes.len() } else { 0 }
        };
        self.read_in_place(&bytes, show) > 0
    }

    fn receive(&mut self, bytes: Range<usize>, source: Source<'_>) -> io::Result<bool> {
        let mut tiers = self.tiers.locked();
        let blocks = Blocks::touching(&bytes);
        let missing = blocks - tiers.resident;
        if !missing.is_empty() && !self.ram.take_spare(missing.bytes()) {
            return Ok(false);
        }
        tiers.load(missing, blocks)?;
        self.ram.count(blocks.bytes() - missing.bytes(), missing.bytes());
        tiers.touched |= blocks;
        tiers.dirty |= blocks;
        if tiers.place.is_none() {
            tiers.place = Some(self.ram.enrol(&self.tiers));
        }
        tiers.memory.receive(bytes, source)
    }
}
