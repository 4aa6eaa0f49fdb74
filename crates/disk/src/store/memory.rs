//! Blocks in anonymous memory.
//!
//! A page that has been lent to a socket may be read at any later time: after the reply, after the
//! disk has gone, and even after the socket has been drained, if the client splices too. So it is
//! never written again. Before a write it is discarded, which leaves the old page to the socket and
//! puts a new one at its address.

use std::io::{self, PipeWriter};
use std::ops::Range;
use std::sync::Mutex;

use unladen_host::sync::Lock;
use unladen_sys::pages::Pages;

use super::blocks::{BLOCK, Blocks, CHUNK};
use super::interface::{Sink, Source};
use super::medium::{Allocation, Medium};

/// Replacing a page costs several times more than copying it, so a chunk whose lent pages get
/// overwritten has this many reads copied.
const READS_COPIED_AFTER_A_CLASH: u8 = 16;

/// Addresses that hold no pages. Unmapping them would use up the kernel's limit on mappings.
static VACANT: Mutex<Vec<Pages>> = Mutex::new(Vec::new());

pub struct Memory;

impl Medium for Memory {
    fn is_in_memory(&self) -> bool {
        true
    }

    fn allocate(&self, _start: u64) -> io::Result<Box<dyn Allocation>> {
        Ok(Box::new(MemoryAllocation::default()))
    }
}

#[derive(Default)]
pub struct MemoryAllocation {
    pages: Option<Pages>,
    populated: Blocks,
    lent: Blocks,
    reads_to_copy: u8,
}

impl MemoryAllocation {
    /// Keeps the bytes around `bytes`, and may forget those within.
    pub fn writable(&mut self, bytes: Range<usize>) -> io::Result<&mut [u8]> {
        let pages = match &mut self.pages {
            Some(pages) => pages,
            none => none.insert(vacant_pages()?),
        };
        let touched = Blocks::touching(&bytes);
        for run in (self.lent & touched).runs() {
            let before = pages.get(run.start..bytes.start).unwrap_or_default().to_vec();
            let after = pages.get(bytes.end..run.end).unwrap_or_default().to_vec();
            pages.discard(run.clone())?;
            pages[run.start..][..before.len()].copy_from_slice(&before);
            pages[run.end - after.len()..run.end].copy_from_slice(&after);
            self.lent -= Blocks::touching(&run);
            self.populated -= Blocks::touching(&run);
            self.reads_to_copy = READS_COPIED_AFTER_A_CLASH;
        }
        for run in (touched - self.populated).runs().filter(|run| run.len() > BLOCK) {
            pages.populate(run);
        }
        self.populated |= touched;
        Ok(&mut pages[bytes])
    }

    /// Bytes that have been written.
    pub fn bytes(&self, bytes: Range<usize>) -> io::Result<&[u8]> {
        Ok(&self.pages.as_ref().ok_or(io::ErrorKind::InvalidData)?[bytes])
    }
}

fn vacant_pages() -> io::Result<Pages> {
    let mut vacant = VACANT.locked();
    if vacant.is_empty() {
        *vacant = Pages::several(64, CHUNK)?;
    }
    Ok(vacant.pop().ok_or(io::ErrorKind::OutOfMemory)?)
}

impl Allocation for MemoryAllocation {
    fn read(&mut self, at: usize, into: &mut [u8]) -> io::Result<()> {
        self.bytes(at..at + into.len()).map(|bytes| into.copy_from_slice(bytes))
    }

    fn write(&mut self, at: usize, data: &[u8]) -> io::Result<()> {
        self.writable(at..at + data.len()).map(|bytes| bytes.copy_from_slice(data))
    }

    /// The quota is what sets memory aside.
    fn reserve(&mut self, _blocks: Blocks) -> io::Result<()> {
        Ok(())
    }

    fn discard(&mut self, blocks: Blocks) {
        let Some(pages) = &mut self.pages else { return };
        // Taking in the empty blocks between makes fewer calls.
        let unwanted = Blocks::touching(&(0..CHUNK)) - (self.populated - blocks);
        for run in unwanted.runs() {
            let run_blocks = Blocks::touching(&run);
            if !(run_blocks & self.populated).is_empty() && pages.discard(run).is_ok() {
                self.populated -= run_blocks;
                self.lent -= run_blocks;
            }
        }
        // The page table stays with the addresses, so the next chunk should have those.
        if self.populated.is_empty() {
            self.lent = Blocks::NONE;
            VACANT.locked().extend(self.pages.take());
        }
    }

    fn lend(&mut self, bytes: Range<usize>, pipe: &PipeWriter) -> usize {
        if self.reads_to_copy > 0 {
            self.reads_to_copy -= 1;
            return 0;
        }
        // A block within a larger page could not be replaced alone.
        let Some(pages) = self.pages.as_mut().filter(|_| rustix::param::page_size() == BLOCK)
        else {
            return 0;
        };
        self.lent |= Blocks::touching(&bytes);
        pages.lend(bytes, pipe).unwrap_or(0)
    }

    fn show(&mut self, bytes: Range<usize>, sink: Sink<'_>) -> bool {
        self.bytes(bytes).map(sink).is_ok()
    }

    fn receive(&mut self, bytes: Range<usize>, source: Source<'_>) -> io::Result<bool> {
        source(self.writable(bytes)?).map(|()| true)
    }
}

impl Drop for MemoryAllocation {
    fn drop(&mut self) {
        if let Some(mut pages) = self.pages.take()
            && pages.discard(0..CHUNK).is_ok()
        {
            VACANT.locked().push(pages);
        }
    }
}
