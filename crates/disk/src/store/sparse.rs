//! A disk that has records only for the chunks that have been changed.

use std::collections::BTreeMap;
use std::io::{self, PipeWriter};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use unladen_host::sync::Lock;
use unladen_nbd::Extent;
use unladen_quota::Quota;

use super::base::Base;
use super::blocks::{BLOCK, CHUNK, first_chunk};
use super::chunk::{Chunk, DiskContext};
use super::headroom::Headroom;
use super::interface::{Clearing, Sink, Source, Store, data, hole};
use super::medium::Medium;

/// By offset. Its lock is never held during I/O, so a slow request holds up only its own chunk.
type Chunks = BTreeMap<u64, Arc<Mutex<Chunk>>>;

pub struct Sparse {
    chunks: RwLock<Chunks>,
    size: u64,
    medium: Box<dyn Medium>,
    base: Option<Arc<Base>>,
    headroom: Option<Arc<Headroom>>,
    /// Last, so that the room is free before the quota says so.
    quota: Arc<Quota>,
    /// Counts `chunks`, which take memory however little they hold.
    records: Quota,
}

impl Sparse {
    pub fn new(
        size: u64,
        medium: Box<dyn Medium>,
        base: Option<Arc<Base>>,
        quota: Arc<Quota>,
        records: Quota,
    ) -> Self {
        Self { chunks: RwLock::default(), size, medium, base, headroom: None, quota, records }
    }

    pub fn with_headroom(mut self, headroom: Option<Arc<Headroom>>) -> Self {
        self.headroom = headroom;
        self
    }

    fn chunks(&self) -> RwLockReadGuard<'_, Chunks> {
        self.chunks.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn chunks_mut(&self) -> RwLockWriteGuard<'_, Chunks> {
        self.chunks.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn chunk(&self, start: u64) -> Option<Arc<Mutex<Chunk>>> {
        self.chunks().get(&start).cloned()
    }

    fn around(&self, start: u64) -> DiskContext<'_> {
        let headroom = self.headroom.as_deref();
        DiskContext { start, base: self.base.as_deref(), quota: &self.quota, headroom }
    }

    /// Gives the chunk a record for as long as it needs one.
    fn change<T>(
        &self,
        start: u64,
        change: impl FnOnce(&mut Chunk, &DiskContext) -> io::Result<T>,
    ) -> io::Result<T> {
        let record = match self.chunk(start) {
            Some(record) => record,
            None => self.add_record(start)?,
        };
        let mut chunk = record.locked();
        let outcome = change(&mut chunk, &self.around(start));
        let is_pristine = chunk.is_pristine();
        drop(chunk);
        drop(record);
        if is_pristine {
            self.forget(start);
        }
        outcome
    }

    fn add_record(&self, start: u64) -> io::Result<Arc<Mutex<Chunk>>> {
        let charge = self.records.charge(1).map_err(|full| {
            let message =
                format!("the {} has no memory left to keep track of more blocks", full.name());
            io::Error::new(io::ErrorKind::QuotaExceeded, message)
        })?;
        let new = Chunk::new(self.medium.allocate(start)?);
        let mut chunks = self.chunks_mut();
        let record = chunks.entry(start).or_insert_with(|| {
            charge.detach();
            Arc::new(Mutex::new(new))
        });
        Ok(record.clone())
    }

    fn forget(&self, start: u64) {
        let mut chunks = self.chunks_mut();
        let unshared = chunks.get_mut(&start).and_then(Arc::get_mut);
        if unshared.is_some_and(|record| record.locked().is_pristine()) {
            let record = chunks.remove(&start);
            drop(chunks);
            drop(record);
            self.records.release(1);
        }
    }

    /// Gives room to all of `range`, or to none of it.
    fn provision(&self, mut range: Range<u64>) -> io::Result<()> {
        self.check_room(range.clone())?;
        let mut done = Vec::new();
        while !range.is_empty() {
            let (start, bytes) = first_chunk(&range);
            range.start += bytes.len() as u64;
            match self.change(start, |chunk, disk| chunk.provision(disk, &bytes)) {
                Ok(blocks) => done.push((start, blocks)),
                Err(error) => {
                    for (start, blocks) in done {
                        self.change(start, |chunk, disk| {
                            chunk.unprovision(disk, blocks);
                            Ok(())
                        })?;
                    }
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Where in `range` the first chunk with a record starts.
    fn first_recorded(&self, range: &Range<u64>) -> Option<u64> {
        let chunks = self.chunks();
        chunks.range(first_chunk(range).0..range.end).next().map(|(&at, _)| at.max(range.start))
    }

    fn first_base_data(&self, range: &Range<u64>) -> Option<Range<u64>> {
        self.base.as_ref()?.data_in(range.clone()).next()
    }
}

/// Each chunk's offset, where `range` starts in it, and where that part is in a buffer for `range`.
fn pieces(offset: u64, length: usize) -> impl Iterator<Item = (u64, usize, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (start, bytes) = first_chunk(&(offset + done as u64..offset + length as u64));
        done += bytes.len();
        (!bytes.is_empty()).then(|| (start, bytes.start, done - bytes.len()..done))
    })
}

impl Store for Sparse {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        pieces(offset, into.len()).try_for_each(|(start, at, part)| match self.chunk(start) {
            Some(chunk) => chunk.locked().read(&self.around(start), at, &mut into[part]),
            None => self.around(start).read_original(at, &mut into[part]),
        })
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        if offset as usize % CHUNK + data.len() > CHUNK {
            self.check_room(offset..offset + data.len() as u64)?;
        }
        pieces(offset, data.len()).try_for_each(|(start, at, part)| {
            self.change(start, |chunk, disk| chunk.write(disk, at, &data[part]))
        })
    }

    fn clear(&self, mut range: Range<u64>, how: Clearing) -> io::Result<()> {
        if range.end == self.size {
            range.end = range.end.next_multiple_of(BLOCK as u64);
        }
        let provision = matches!(how, Clearing::Zero { provision: true, .. });
        if provision {
            self.provision(range.clone())?;
        }
        while !range.is_empty() {
            if !provision {
                let base_data = self.first_base_data(&range).map(|data| data.start);
                let first = self.first_recorded(&range).into_iter().chain(base_data).min();
                let Some(first) = first else { break };
                range.start = range.start.max(first - first % CHUNK as u64);
            }
            let (start, bytes) = first_chunk(&range);
            range.start += bytes.len() as u64;
            match self.change(start, |chunk, disk| chunk.clear(disk, bytes, how)) {
                // It must not need room, and may leave the base image showing.
                Err(error)
                    if how == Clearing::Trim && error.kind() == io::ErrorKind::QuotaExceeded => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn extent(&self, range: Range<u64>) -> io::Result<Extent> {
        let (start, bytes) = first_chunk(&range);
        if let Some(chunk) = self.chunk(start) {
            return Ok(chunk.locked().extent(&self.around(start), bytes));
        }
        let later = range.start + bytes.len() as u64..range.end;
        let end = if later.is_empty() { None } else { self.first_recorded(&later) };
        let unchanged = range.start..end.unwrap_or(range.end);
        Ok(match self.first_base_data(&unchanged) {
            Some(found) if found.start == range.start => data(found.end - found.start),
            found => hole(found.map_or(unchanged.end, |found| found.start) - range.start),
        })
    }

    fn flush(&self) -> io::Result<()> {
        self.medium.flush()
    }

    fn prefetch(&self, range: Range<u64>) {
        if let Some(base) = &self.base {
            base.prefetch(range.clone());
        }
        self.medium.prefetch(range);
    }

    fn check_room(&self, mut range: Range<u64>) -> io::Result<()> {
        let block = BLOCK as u64;
        let mut needed = (range.end.div_ceil(block) - range.start / block) * block;
        while !range.is_empty()
            && let Some(recorded) = self.first_recorded(&range)
        {
            let (start, bytes) = first_chunk(&(recorded..range.end));
            needed -= self.chunk(start).map_or(0, |chunk| chunk.locked().held_bytes(&bytes));
            range.start = start + bytes.end as u64;
        }
        self.around(0).charge(needed).map(drop)
    }

    fn is_in_memory(&self) -> bool {
        self.medium.is_in_memory()
    }

    fn lend(&self, range: Range<u64>, pipe: &PipeWriter) -> usize {
        let (start, bytes) = first_chunk(&range);
        self.chunk(start).map_or(0, |chunk| chunk.locked().lend(bytes, pipe))
    }

    fn show(&self, range: Range<u64>, sink: Sink<'_>) -> bool {
        let (start, bytes) = first_chunk(&range);
        self.chunk(start).is_some_and(|chunk| chunk.locked().show(bytes, sink))
    }

    fn receive(&self, range: Range<u64>, source: Source<'_>) -> io::Result<bool> {
        let (start, bytes) = first_chunk(&range);
        self.change(start, |chunk, disk| chunk.receive(disk, bytes, source))
    }
}
