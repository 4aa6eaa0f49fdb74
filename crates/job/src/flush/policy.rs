//! Which flushes `--flush defer` skips. No I/O happens here.

use rustix::fs::FileType;
use unladen_host::mounts::Medium;
use unladen_sys::seccomp::{Call, Width};

use super::beneath::Beneath;

/// What is known of a filesystem.
#[derive(Clone, Copy, Debug)]
pub(super) struct Volume {
    pub medium: Medium,
    pub beneath: Beneath,
}

/// How much a call asks to have flushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    File,
    /// `syncfs`, or one filesystem's part of `sync`.
    Filesystem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The kernel has an error for it.
    Invalid,
    Keep,
    /// Skip it, with nothing to make up for.
    Forget,
    /// Skip it, and make it later.
    Defer,
}

impl Verdict {
    pub fn skips(self) -> bool {
        matches!(self, Self::Forget | Self::Defer)
    }
}

/// `volume` is `None` for a filesystem that is mounted nowhere in our sight.
pub(super) fn for_file(file: FileType, volume: Option<Volume>, scope: Scope) -> Verdict {
    match file {
        FileType::BlockDevice => Verdict::Keep,
        FileType::RegularFile | FileType::Directory => {
            volume.map_or(Verdict::Keep, |volume| for_volume(volume, scope))
        }
        _ => Verdict::Invalid,
    }
}

pub(super) fn for_volume(volume: Volume, scope: Scope) -> Verdict {
    match (volume.medium, volume.beneath, scope) {
        (Medium::Disposable, ..) => Verdict::Forget,
        (Medium::Virtual, ..) => Verdict::Invalid,
        (Medium::Other, ..) | (_, Beneath::Image, _) => Verdict::Keep,
        // Whoever means to copy a disk flushes all of it first, and builds flush single files.
        (_, Beneath::ReadableDisk, Scope::Filesystem) => Verdict::Keep,
        (Medium::Disk | Medium::Layered, ..) => Verdict::Defer,
    }
}

/// The flags of a `sync_file_range`, or `None` if the kernel would refuse its arguments.
pub(super) fn range_flags(call: Call, width: Width, arguments: [u64; 6]) -> Option<u32> {
    const KNOWN_FLAGS: u32 = 0b111;
    let pair = |low: usize| arguments[low] | arguments[low + 1] << 32;
    let (offset, length, flags) = match (call, width) {
        (Call::SyncFileRange2, _) => (pair(2), pair(4), arguments[1]),
        (_, Width::Bits64) => (arguments[1], arguments[2], arguments[3]),
        (_, Width::Bits32) => (pair(1), pair(3), arguments[5]),
    };
    let ends_in_range = offset.checked_add(length).is_some_and(|end| end <= i64::MAX as u64);
    (flags as u32 & !KNOWN_FLAGS == 0 && ends_in_range).then_some(flags as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(medium: Medium, beneath: Beneath, scope: Scope) -> Verdict {
        for_file(FileType::RegularFile, Some(Volume { medium, beneath }), scope)
    }

    #[test]
    fn only_files_on_local_disks_are_deferred() {
        assert_eq!(on(Medium::Disk, Beneath::Hidden, Scope::File), Verdict::Defer);
        assert_eq!(on(Medium::Disposable, Beneath::Hidden, Scope::File), Verdict::Forget);
        assert_eq!(on(Medium::Other, Beneath::Hidden, Scope::File), Verdict::Keep);
        assert_eq!(for_file(FileType::Directory, None, Scope::File), Verdict::Keep);
        let disk = Some(Volume { medium: Medium::Disk, beneath: Beneath::Hidden });
        assert_eq!(for_file(FileType::BlockDevice, disk, Scope::File), Verdict::Keep);
        assert_eq!(for_file(FileType::Fifo, disk, Scope::File), Verdict::Invalid);
    }

    #[test]
    fn a_flush_is_real_if_the_job_may_look_beneath() {
        assert_eq!(on(Medium::Disk, Beneath::Image, Scope::File), Verdict::Keep);
        assert_eq!(on(Medium::Disk, Beneath::ReadableDisk, Scope::Filesystem), Verdict::Keep);
        assert_eq!(on(Medium::Disk, Beneath::ReadableDisk, Scope::File), Verdict::Defer);
        assert_eq!(on(Medium::Disk, Beneath::Hidden, Scope::Filesystem), Verdict::Defer);
    }

    #[test]
    fn ranges_are_checked_in_each_abi() {
        let native = |a| range_flags(Call::SyncFileRange, Width::Bits64, a);
        assert_eq!(native([3, 0, i64::MAX as u64, 7, 99, 99]), Some(7));
        assert_eq!(native([3, 1, i64::MAX as u64, 7, 0, 0]), None);
        assert_eq!(native([3, 5, u64::MAX, 2, 0, 0]), None);
        assert_eq!(native([3, 0, 0, 8, 0, 0]), None);
        let narrow = |call, a| range_flags(call, Width::Bits32, a);
        assert_eq!(narrow(Call::SyncFileRange, [3, 0, 1, 8, 0, 2]), Some(2));
        assert_eq!(narrow(Call::SyncFileRange, [3, 0, 1 << 31, 0, 0, 2]), None);
        assert_eq!(narrow(Call::SyncFileRange2, [3, 8, 0, 0, 0, 0]), None);
    }
}
