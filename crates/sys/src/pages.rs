//! Memory that is taken from the kernel a page at a time, and can be given back or lent to a pipe.

use std::io::{self, PipeWriter};
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::mm::{
    Advice, MapFlags, MlockAllFlags, ProtFlags, madvise, mlockall, mmap_anonymous, munmap,
};
use rustix::param::page_size;
use rustix::pipe::{IoSliceRaw, SpliceFlags, vmsplice};

static IS_LOCKED: AtomicBool = AtomicBool::new(false);

/// Keeps every page of this process from being swapped out, once it is touched. Fails before Linux
/// 5.18, which cannot [discard](Pages::discard) a locked page.
pub fn lock_all() -> io::Result<()> {
    Pages::new(1)?.advise(0..page_size(), Advice::LinuxDontneedLocked)?;
    IS_LOCKED.store(true, Relaxed);
    Ok(mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT)?)
}

/// Zeroed bytes that cost no memory until they are touched.
pub struct Pages {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: the range has one owner, like a `Box<[u8]>`.
unsafe impl Send for Pages {}

impl Pages {
    /// At least `length` bytes.
    pub fn new(length: usize) -> io::Result<Self> {
        Ok(Self::several(1, length)?.remove(0))
    }

    /// Neighbours, which count once against the kernel's limit on mappings.
    pub fn several(count: usize, length: usize) -> io::Result<Vec<Self>> {
        let length = length.next_multiple_of(page_size());
        let total = length.checked_mul(count).ok_or(io::ErrorKind::OutOfMemory)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice aliases nothing, and the parts
        // are disjoint and lie within it. Neither piece of advice changes its contents here; a
        // forked child lacks the mapping, and runs nothing but the steps before an exec.
        unsafe {
            let start = mmap_anonymous(null_mut(), total, access, flags | MapFlags::PRIVATE)?;
            // A huge page would make one small write cost 2 MiB.
            let _ = madvise(start, total, Advice::LinuxNoHugepage);
            let _ = madvise(start, total, Advice::LinuxDontFork);
            let start = NonNull::new(start.cast::<u8>()).ok_or(io::ErrorKind::OutOfMemory)?;
            Ok((0..count).map(|part| Self { start: start.add(part * length), length }).collect())
        }
    }

    /// Gives back the whole pages within `range`, which then read as zeroes. Any pipe or socket that
    /// holds one of them keeps it unchanged.
    pub fn discard(&mut self, range: Range<usize>) -> io::Result<()> {
        let is_locked = IS_LOCKED.load(Relaxed);
        self.advise(
            range,
            if is_locked { Advice::LinuxDontneedLocked } else { Advice::LinuxDontNeed },
        )
    }

    /// Takes the whole pages within `range` at once, which is faster than a fault for each.
    pub fn populate(&mut self, range: Range<usize>) {
        let _ = self.advise(range, Advice::LinuxPopulateWrite);
    }

    fn advise(&mut self, range: Range<usize>, advice: Advice) -> io::Result<()> {
        let start = range.start.next_multiple_of(page_size());
        let end = range.end;
        let Some(pages) = self.get_mut(start..end - end % page_size()) else { return Ok(()) };
        // SAFETY: the pages are ours alone, and at most their contents change.
        Ok(unsafe { madvise(pages.as_mut_ptr().cast(), pages.len(), advice) }?)
    }

    /// Puts the pages of `range` themselves into a pipe, and says how many bytes fitted. Whoever
    /// reads them sees later changes too, unless they are [discarded](Self::discard) first.
    pub fn lend(&mut self, range: Range<usize>, pipe: &PipeWriter) -> io::Result<usize> {
        let bytes = [IoSliceRaw::from_slice_mut(&mut self[range])];
        // SAFETY: the bytes are ours alone during the call. After it the kernel only reads them, and
        // counts its own references to the pages.
        Ok(unsafe { vmsplice(pipe, &bytes, SpliceFlags::NONBLOCK) }?)
    }
}

impl Deref for Pages {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the range is mapped and initialised for as long as `self` lives.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl DerefMut for Pages {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and the borrow of its one owner is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: no borrow of the range outlives its owner.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.length) };
    }
}
