//! Blocks in a file that has no name, so that nothing is left when the server is killed.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use super::blocks::{BLOCK, Blocks};
use super::file::{Flusher, PUNCH, read_ahead};
use super::medium::{Allocation, Medium};

/// The page cache keeps a write as one unit, and ext4 walks all of a unit to change one block of it.
const LONGEST_WRITE: usize = 64 << 10;

pub struct UnnamedFile {
    file: Arc<File>,
    flusher: Flusher,
}

impl UnnamedFile {
    pub fn new(directory: &Path, size: u64) -> io::Result<Self> {
        let file = tempfile::tempfile_in(directory)?;
        file.set_len(size.next_multiple_of(BLOCK as u64).min(i64::MAX as u64))?;
        Ok(Self { file: Arc::new(file), flusher: Flusher::default() })
    }

    pub fn cannot_free_room_in(directory: &Path) -> bool {
        let punch = |probe: Self| probe.file_allocation(0).allocate(PUNCH, 0..BLOCK);
        matches!(Self::new(directory, BLOCK as u64).map(punch), Ok(Err(Errno::OPNOTSUPP)))
    }

    pub(super) fn file_allocation(&self, start: u64) -> FileAllocation {
        FileAllocation { file: self.file.clone(), start }
    }
}

impl Medium for UnnamedFile {
    fn is_in_memory(&self) -> bool {
        false
    }

    fn allocate(&self, start: u64) -> io::Result<Box<dyn Allocation>> {
        Ok(Box::new(self.file_allocation(start)))
    }

    fn flush(&self) -> io::Result<()> {
        self.flusher.flush(&self.file)
    }

    fn prefetch(&self, range: Range<u64>) {
        read_ahead(&self.file, range);
    }
}

pub struct FileAllocation {
    file: Arc<File>,
    start: u64,
}

impl FileAllocation {
    fn allocate(&self, mode: FallocateFlags, run: Range<usize>) -> Result<(), Errno> {
        fallocate(&self.file, mode, self.start + run.start as u64, run.len() as u64)
    }
}

impl Allocation for FileAllocation {
    fn read(&mut self, at: usize, into: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(into, self.start + at as u64)
    }

    fn write(&mut self, at: usize, data: &[u8]) -> io::Result<()> {
        let mut done = 0;
        while done < data.len() {
            // Between blocks, so that a failure tears none.
            let end = data.len().min(done + LONGEST_WRITE - (at + done) % BLOCK);
            self.file.write_all_at(&data[done..end], self.start + (at + done) as u64)?;
            done = end;
        }
        Ok(())
    }

    fn reserve(&mut self, blocks: Blocks) -> io::Result<()> {
        match blocks.runs().try_for_each(|run| self.allocate(FallocateFlags::empty(), run)) {
            // Filesystems without it write elsewhere each time, so nothing could promise room.
            Err(Errno::OPNOTSUPP) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    fn discard(&mut self, blocks: Blocks) {
        for run in blocks.runs() {
            // If this fails the room comes back with the disk's end, and nothing reads the bytes.
            let _ = self.allocate(PUNCH, run);
        }
    }
}
