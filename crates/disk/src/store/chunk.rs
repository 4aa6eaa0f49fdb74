//! The record of one chunk of a sparse disk: which blocks exist, and what the others read as.

use std::io::{self, PipeWriter};
use std::ops::Range;

use unladen_nbd::Extent;
use unladen_quota::{Charge, Quota};

use super::base::Base;
use super::blocks::{BLOCK, Blocks, relative};
use super::headroom::Headroom;
use super::interface::{Clearing, Sink, Source, data, hole};
use super::medium::Allocation;

/// What a chunk needs of its disk.
pub struct DiskContext<'a> {
    /// The chunk's offset.
    pub start: u64,
    pub base: Option<&'a Base>,
    pub quota: &'a Quota,
    pub headroom: Option<&'a Headroom>,
}

impl<'a> DiskContext<'a> {
    /// Charges for new room. The message names no one, since it goes to the client.
    pub fn charge(&self, bytes: u64) -> io::Result<Option<Charge<'a>>> {
        if bytes == 0 {
            return Ok(None);
        }
        self.headroom.map_or(Ok(()), |headroom| headroom.check(bytes))?;
        self.quota.charge(bytes).map(Some).map_err(|full| {
            let limit = unladen_sys::show_size(full.limit());
            let message = format!("the {}'s quota of {limit} is full", full.name());
            io::Error::new(io::ErrorKind::QuotaExceeded, message)
        })
    }

    fn base_data(&self, bytes: &Range<usize>) -> Option<Range<usize>> {
        let range = self.start + bytes.start as u64..self.start + bytes.end as u64;
        let data = self.base?.data_in(range).next()?;
        Some((data.start - self.start) as usize..(data.end - self.start) as usize)
    }

    /// What the chunk held before any change.
    pub fn read_original(&self, at: usize, into: &mut [u8]) -> io::Result<()> {
        match self.base {
            Some(base) => return base.read(self.start + at as u64, into),
            None => into.fill(0),
        }
        Ok(())
    }

    fn original_extent(&self, bytes: Range<usize>) -> Extent {
        match self.base_data(&bytes) {
            Some(found) if found.start == bytes.start => data(found.len() as u64),
            found => hole((found.map_or(bytes.end, |found| found.start) - bytes.start) as u64),
        }
    }
}

pub struct Chunk {
    allocation: Box<dyn Allocation>,
    /// Charged to the quota, and given room.
    held: Blocks,
    /// Those of `held` whose bytes are in the allocation.
    written: Blocks,
    /// Zeroes hide the base image here, unless they are written.
    masked: Blocks,
}

impl Chunk {
    pub fn new(allocation: Box<dyn Allocation>) -> Self {
        Self { allocation, held: Blocks::NONE, written: Blocks::NONE, masked: Blocks::NONE }
    }

    /// Whether it reads the same without this record.
    pub fn is_pristine(&self) -> bool {
        (self.held | self.masked).is_empty()
    }

    pub fn held_bytes(&self, bytes: &Range<usize>) -> u64 {
        (self.held & Blocks::touching(bytes)).bytes() as u64
    }

    pub fn read(&mut self, disk: &DiskContext, at: usize, into: &mut [u8]) -> io::Result<()> {
        let bytes = at..at + into.len();
        for part in self.written.parts_of(&bytes) {
            self.allocation.read(part.start, &mut into[relative(&part, at)])?;
        }
        let unwritten = Blocks::touching(&bytes) - self.written;
        for part in (unwritten & self.masked).parts_of(&bytes) {
            into[relative(&part, at)].fill(0);
        }
        for part in (unwritten - self.masked).parts_of(&bytes) {
            disk.read_original(part.start, &mut into[relative(&part, at)])?;
        }
        Ok(())
    }

    pub fn write(&mut self, disk: &DiskContext, at: usize, data: &[u8]) -> io::Result<()> {
        let bytes = at..at + data.len();
        self.holding(disk, Blocks::touching(&bytes), |chunk| {
            let unfinished = (Blocks::cut_by(&bytes) - chunk.written).runs();
            for block in unfinished.flat_map(|run| run.step_by(BLOCK)) {
                let mut present = vec![0; BLOCK];
                chunk.read(disk, block, &mut present)?;
                chunk.allocation.write(block, &present)?;
            }
            chunk.allocation.write(at, data).map(|()| true)
        })?;
        self.written |= Blocks::touching(&bytes);
        Ok(())
    }

    pub fn receive(
        &mut self,
        disk: &DiskContext,
        bytes: Range<usize>,
        source: Source<'_>,
    ) -> io::Result<bool> {
        let blocks = Blocks::within(&bytes);
        let is_taken =
            self.holding(disk, blocks, |chunk| chunk.allocation.receive(bytes, source))?;
        if is_taken {
            self.written |= blocks;
        }
        Ok(is_taken)
    }

    /// Charges for those of `blocks` that are new, and keeps them if `fill` says that it filled them.
    fn holding(
        &mut self,
        disk: &DiskContext,
        blocks: Blocks,
        fill: impl FnOnce(&mut Self) -> io::Result<bool>,
    ) -> io::Result<bool> {
        let new = blocks - self.held;
        let Some(charge) = disk.charge(new.bytes() as u64)? else { return fill(self) };
        let outcome = fill(self);
        match outcome {
            Ok(true) => {
                self.held |= new;
                charge.detach();
            }
            Ok(false) => {}
            Err(_) => self.allocation.discard(new),
        }
        outcome
    }

    /// Gives the blocks that had no room before.
    pub fn provision(&mut self, disk: &DiskContext, bytes: &Range<usize>) -> io::Result<Blocks> {
        let new = Blocks::touching(bytes) - self.held;
        self.holding(disk, new, |chunk| chunk.allocation.reserve(new).map(|()| true)).map(|_| new)
    }

    /// Takes back the room of those that nothing has been written to since.
    pub fn unprovision(&mut self, disk: &DiskContext, blocks: Blocks) {
        self.free(disk, blocks - self.written);
    }

    fn free(&mut self, disk: &DiskContext, blocks: Blocks) {
        let freed = self.held & blocks;
        self.allocation.discard(freed);
        self.held -= freed;
        disk.quota.release(freed.bytes() as u64);
    }

    pub fn clear(
        &mut self,
        disk: &DiskContext,
        bytes: Range<usize>,
        how: Clearing,
    ) -> io::Result<()> {
        let whole = Blocks::within(&bytes);
        if let Clearing::Zero { provision: true, .. } = how {
            self.provision(disk, &bytes)?;
        } else {
            self.free(disk, whole);
        }
        self.written -= whole;
        if disk.base_data(&bytes).is_some() {
            self.masked |= whole;
        }
        for edge in Blocks::cut_by(&bytes).parts_of(&bytes) {
            let is_written = !(self.written & Blocks::touching(&edge)).is_empty();
            let shows_base = !(Blocks::touching(&edge) - self.masked).is_empty()
                && disk.base_data(&edge).is_some();
            // A trim must not need room.
            let needs_room = !(Blocks::touching(&edge) - self.held).is_empty();
            if (is_written || shows_base) && !(needs_room && how == Clearing::Trim) {
                self.write(disk, edge.start, &vec![0; edge.len()])?;
            }
        }
        Ok(())
    }

    pub fn extent(&self, disk: &DiskContext, bytes: Range<usize>) -> Extent {
        let start = bytes.start;
        let (is_written, end) = self.written.run_at(&bytes);
        if is_written {
            return data((end - start) as u64);
        }
        let (is_held, end) = self.held.run_at(&(start..end));
        let extent = match self.masked.run_at(&(start..end)) {
            (true, end) => hole((end - start) as u64),
            (false, end) => disk.original_extent(start..end),
        };
        Extent { is_hole: extent.is_hole && !is_held, ..extent }
    }

    pub fn lend(&mut self, bytes: Range<usize>, pipe: &PipeWriter) -> usize {
        if self.is_written(&bytes) { self.allocation.lend(bytes, pipe) } else { 0 }
    }

    pub fn show(&mut self, bytes: Range<usize>, sink: Sink<'_>) -> bool {
        self.is_written(&bytes) && self.allocation.show(bytes, sink)
    }

    fn is_written(&self, bytes: &Range<usize>) -> bool {
        (Blocks::touching(bytes) - self.written).is_empty()
    }
}
