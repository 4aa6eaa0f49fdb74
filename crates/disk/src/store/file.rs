//! An existing file or block device, changed in place.

use std::fs::{File, Metadata};
use std::io;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rustix::fs::{Advice, FallocateFlags, Mode, OFlags, SeekFrom, fadvise, fallocate, seek};
use rustix::io::Errno;
use unladen_host::sync::Lock;
use unladen_nbd::Extent;

use super::blocks::{BLOCK, CHUNK};
use super::interface::{Clearing, Store, data, hole};

pub const PUNCH: FallocateFlags = FallocateFlags::PUNCH_HOLE.union(FallocateFlags::KEEP_SIZE);
const ZERO: FallocateFlags = FallocateFlags::ZERO_RANGE.union(FallocateFlags::KEEP_SIZE);

/// Looking for a hole costs about as much as reading this many zeroes.
const SMALLEST_HOLE_SOUGHT: u64 = 64 << 10;

pub struct ExistingFile {
    pub file: File,
    pub size: u64,
    pub avoids_cache: bool,
    is_device: bool,
    flusher: Flusher,
}

impl ExistingFile {
    /// A block device that is mounted cannot be opened for writing.
    pub fn open(path: &Path, is_read_only: bool) -> io::Result<Self> {
        let is_device = Self::is_device(&path.metadata()?)?;
        let mut flags = OFlags::CLOEXEC | if is_read_only { OFlags::RDONLY } else { OFlags::RDWR };
        flags.set(OFlags::EXCL, is_device && !is_read_only);
        Self::over(rustix::fs::open(path, flags, Mode::empty())?.into(), is_device)
    }

    /// Fails unless it is that or a regular file.
    pub fn is_device(metadata: &Metadata) -> io::Result<bool> {
        let is_device = metadata.file_type().is_block_device();
        if !is_device && !metadata.is_file() {
            return Err(io::Error::other("it is neither a file nor a block device"));
        }
        Ok(is_device)
    }

    pub fn over(file: File, is_device: bool) -> io::Result<Self> {
        let size = seek(&file, SeekFrom::End(0))?;
        Ok(Self { file, size, avoids_cache: false, is_device, flusher: Flusher::default() })
    }

    /// `false` if the file cannot do that.
    fn allocate(&self, mode: FallocateFlags, range: &Range<u64>) -> io::Result<bool> {
        match fallocate(&self.file, mode, range.start, range.end - range.start) {
            Ok(()) => Ok(true),
            Err(Errno::OPNOTSUPP | Errno::INVAL | Errno::NODEV) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// A device clears only whole sectors.
    fn aligned(&self, range: &Range<u64>) -> Range<u64> {
        let unit = if self.is_device { BLOCK as u64 } else { 1 };
        let start = range.start.next_multiple_of(unit).min(range.end);
        start..(range.end - range.end % unit).max(start)
    }

    fn write_zeroes(&self, range: Range<u64>) -> io::Result<()> {
        let zeroes = vec![0; (range.end - range.start).min(CHUNK as u64) as usize];
        range.clone().step_by(CHUNK).try_for_each(|offset| {
            self.write(offset, &zeroes[..(range.end - offset).min(CHUNK as u64) as usize])
        })
    }

    /// Clean pages leave the cache now. Dirty ones start on their way to the disk.
    fn done_with(&self, offset: u64, length: usize) {
        if self.avoids_cache {
            let _ = fadvise(&self.file, offset, NonZeroU64::new(length as u64), Advice::DontNeed);
        }
    }

    /// How much of the start of `range` is a hole.
    fn leading_hole(&self, range: &Range<u64>) -> u64 {
        match seek(&self.file, SeekFrom::Data(range.start)) {
            Ok(data) => data.clamp(range.start, range.end) - range.start,
            // Past the end of a file that has been cut short there is no hole, but an error.
            Err(Errno::NXIO)
                if seek(&self.file, SeekFrom::End(0)).is_ok_and(|e| e >= range.end) =>
            {
                range.end - range.start
            }
            Err(_) => 0,
        }
    }
}

impl Store for ExistingFile {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(into, offset).inspect(|()| self.done_with(offset, into.len()))
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.file.write_all_at(data, offset).inspect(|()| self.done_with(offset, data.len()))
    }

    fn clear(&self, range: Range<u64>, how: Clearing) -> io::Result<()> {
        let middle = self.aligned(&range);
        let Clearing::Zero { provision, fast } = how else {
            return self.allocate(PUNCH, &middle).map(drop);
        };
        // To zero a range of a device, the kernel may write the zeroes itself.
        let is_cleared = (!provision && self.allocate(PUNCH, &middle)?)
            || (!(fast && self.is_device) && self.allocate(ZERO, &middle)?);
        if is_cleared {
            self.write_zeroes(range.start..middle.start)?;
            self.write_zeroes(middle.end..range.end)
        } else if fast {
            Err(io::Error::new(io::ErrorKind::Unsupported, "this file has no fast way to zero"))
        } else {
            self.write_zeroes(range)
        }
    }

    fn extent(&self, range: Range<u64>) -> io::Result<Extent> {
        Ok(match self.leading_hole(&range) {
            0 => {
                let end = seek(&self.file, SeekFrom::Hole(range.start)).ok();
                let end = end.filter(|&end| end > range.start).unwrap_or(range.end);
                data(end.min(range.end) - range.start)
            }
            length => hole(length),
        })
    }

    /// Finding the end of data can take a walk through the whole file.
    fn extent_for_read(&self, range: Range<u64>) -> io::Result<Extent> {
        let whole = range.end - range.start;
        let length = if whole < SMALLEST_HOLE_SOUGHT { 0 } else { self.leading_hole(&range) };
        Ok(if length == 0 { data(whole) } else { hole(length) })
    }

    fn flush(&self) -> io::Result<()> {
        self.flusher.flush(&self.file)
    }

    fn prefetch(&self, range: Range<u64>) {
        read_ahead(&self.file, range);
    }
}

pub fn read_ahead(file: &File, range: Range<u64>) {
    let _ = fadvise(file, range.start, NonZeroU64::new(range.end - range.start), Advice::WillNeed);
}

/// Real flushes of one file, shared among those who wait together.
///
/// The kernel reports lost writes once, and then forgets them. Here one failure fails every later
/// flush, or another connection would be told that its writes are safe.
#[derive(Default)]
pub struct Flusher {
    started: AtomicU64,
    failure: Mutex<Option<Errno>>,
}

impl Flusher {
    pub fn flush(&self, file: &File) -> io::Result<()> {
        let started_before = self.started.load(SeqCst);
        let mut failure = self.failure.locked();
        // One that started during the wait covers the caller's writes.
        if self.started.load(SeqCst) == started_before {
            self.started.fetch_add(1, SeqCst);
            *failure = failure.or(rustix::fs::fdatasync(file).err());
        }
        failure.map_or(Ok(()), |errno| Err(errno.into()))
    }
}
