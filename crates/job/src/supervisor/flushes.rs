//! `--flush defer`: skipping a flush if it would succeed and the final flush can stand in for it.

use std::io;
use std::path::PathBuf;

use rustix::fs::{FileType, Statx};
use unladen_sys::seccomp::{Answer, Call, Trapped, Width};

use super::Ledger;
use super::inspector::Inspector;
use super::volumes::{Location, Volumes};
use crate::mounts::{Device, Medium};
use crate::procfs::Procfs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    /// The kernel has an error for it.
    Invalid,
    Keep,
    /// Skip it, with nothing to make up for.
    Forget,
    Defer(Device),
    DeferEverywhere,
}

pub(super) struct Flushes {
    volumes: Volumes,
    durable_paths: Vec<PathBuf>,
    durable_locations: Vec<Location>,
}

impl Flushes {
    pub fn new(procfs: &Procfs, keep_flush: &[PathBuf]) -> io::Result<Self> {
        let volumes = Volumes::new(procfs)?;
        let durable_locations = keep_flush.iter().filter_map(|p| volumes.locate_ours(p)).collect();
        Ok(Self { volumes, durable_paths: keep_flush.to_vec(), durable_locations })
    }

    pub fn answer(
        &mut self,
        trapped: &Trapped,
        inspector: &mut Inspector,
        ledger: &Ledger,
    ) -> io::Result<Answer> {
        if !ledger.is_open() {
            return Ok(Answer::Proceed);
        }
        let verdict = self.judge(trapped, inspector).unwrap_or(Verdict::Keep);
        let skip = !matches!(verdict, Verdict::Invalid | Verdict::Keep);
        let recorded = ledger.record(|tally| {
            tally.flushes_skipped += u64::from(skip);
            match verdict {
                Verdict::Invalid | Verdict::Forget => {}
                Verdict::Keep => tally.flushes_kept += 1,
                Verdict::Defer(device) => drop(tally.debt.devices.insert(device)),
                Verdict::DeferEverywhere => tally.debt.everywhere = true,
            }
        });
        Ok(if skip && recorded { Answer::Return(0) } else { Answer::Proceed })
    }

    fn judge(&mut self, trapped: &Trapped, inspector: &mut Inspector) -> io::Result<Verdict> {
        match trapped.call {
            // These cover the durable paths along with everything else.
            Call::Sync | Call::Syncfs if !self.durable_paths.is_empty() => {
                return Ok(Verdict::Keep);
            }
            Call::Sync => {
                let deferrable =
                    self.volumes.are_all_deferrable(inspector.access(), trapped.thread)?;
                return Ok(if deferrable { Verdict::DeferEverywhere } else { Verdict::Keep });
            }
            call if !has_valid_range(call, trapped.width, trapped.arguments) => {
                return Ok(Verdict::Invalid);
            }
            _ => {}
        }
        let Some(file) = inspector.open_file(trapped.thread, trapped.arguments[0] as u32)? else {
            return Ok(Verdict::Invalid);
        };
        let volume = self.volumes.reachable(inspector.procfs(), trapped.thread, &file)?;
        match verdict_for(FileType::from_raw_mode(file.stx_mode.into()), volume) {
            Verdict::Defer(_) | Verdict::Forget
                if self.is_durable(trapped, inspector, &file)? =>
            {
                Ok(Verdict::Keep)
            }
            verdict => Ok(verdict),
        }
    }

    fn is_durable(
        &self,
        trapped: &Trapped,
        inspector: &Inspector,
        file: &Statx,
    ) -> io::Result<bool> {
        if self.durable_paths.is_empty() {
            return Ok(false);
        }
        let (procfs, thread) = (inspector.procfs(), trapped.thread);
        let path = procfs.link(&format!("{thread}/fd/{}", trapped.arguments[0] as u32))?;
        Ok(self.durable_paths.iter().any(|durable| path.starts_with(durable))
            || self.volumes.locate(procfs, thread, file, &path).is_some_and(|(device, place)| {
                let mut durable = self.durable_locations.iter();
                durable.any(|(on, under)| *on == device && place.starts_with(under))
            }))
    }
}

/// Whether a valid flush of such a file is skipped, unless `--keep-flush` names it.
pub(crate) fn is_skipped(file: FileType, volume: Option<(Device, Medium)>) -> bool {
    matches!(verdict_for(file, volume), Verdict::Defer(_) | Verdict::Forget)
}

fn verdict_for(file: FileType, volume: Option<(Device, Medium)>) -> Verdict {
    match (file, volume) {
        (FileType::BlockDevice, _) => Verdict::Keep,
        (FileType::RegularFile | FileType::Directory, volume) => match volume {
            Some((device, Medium::Disk | Medium::Layered)) => Verdict::Defer(device),
            Some((_, Medium::Disposable)) => Verdict::Forget,
            Some((_, Medium::Virtual)) => Verdict::Invalid,
            Some((_, Medium::Other)) | None => Verdict::Keep,
        },
        _ => Verdict::Invalid,
    }
}

/// The kernel's checks on the arguments of `sync_file_range`. Other calls have no range.
fn has_valid_range(call: Call, width: Width, arguments: [u64; 6]) -> bool {
    const KNOWN_FLAGS: u32 = 0b111;
    let pair = |low: usize| arguments[low] | arguments[low + 1] << 32;
    let (offset, length, flags) = match (call, width) {
        (Call::SyncFileRange, Width::Bits64) => (arguments[1], arguments[2], arguments[3]),
        (Call::SyncFileRange, Width::Bits32) => (pair(1), pair(3), arguments[5]),
        (Call::SyncFileRange2, _) => (pair(2), pair(4), arguments[1]),
        _ => return true,
    };
    let ends_in_range = offset.checked_add(length).is_some_and(|end| end <= i64::MAX as u64);
    flags as u32 & !KNOWN_FLAGS == 0 && ends_in_range
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_that_the_final_flush_covers_are_deferred() {
        let device = Device(8, 1);
        let on = |medium| verdict_for(FileType::RegularFile, Some((device, medium)));
        assert_eq!(on(Medium::Disk), Verdict::Defer(device));
        assert_eq!(on(Medium::Disposable), Verdict::Forget);
        assert_eq!(on(Medium::Other), Verdict::Keep);
        assert_eq!(verdict_for(FileType::Directory, None), Verdict::Keep);
        assert_eq!(verdict_for(FileType::BlockDevice, Some((device, Medium::Disk))), Verdict::Keep);
        assert_eq!(verdict_for(FileType::Fifo, Some((device, Medium::Disk))), Verdict::Invalid);
    }

    #[test]
    fn ranges_are_checked_in_each_abi() {
        let native = |a| has_valid_range(Call::SyncFileRange, Width::Bits64, a);
        assert!(native([3, 0, i64::MAX as u64, 7, 99, 99]));
        assert!(!native([3, 1, i64::MAX as u64, 7, 0, 0]));
        assert!(!native([3, 5, u64::MAX, 2, 0, 0]));
        assert!(!native([3, 0, 0, 8, 0, 0]));
        assert!(has_valid_range(Call::SyncFileRange, Width::Bits32, [3, 0, 1, 8, 0, 2]));
        assert!(!has_valid_range(Call::SyncFileRange, Width::Bits32, [3, 0, 1 << 31, 0, 0, 2]));
        assert!(!has_valid_range(Call::SyncFileRange2, Width::Bits32, [3, 8, 0, 0, 0, 0]));
    }
}
