//! Noticing that a store is full. The kernel keeps no record of ENOSPC, so we look now and then.

use std::process::ExitStatus;
use std::time::Duration;

use rustix::fs::StatVfs;
use unladen_host::size;

use crate::option::Store;
use crate::report::ScratchUse;

/// Faster than a job can fill a store.
const BYTES_PER_MILLISECOND: u64 = 8 << 20;

/// Space is reserved a folio at a time, so a write can be refused with this much left.
const LARGEST_FOLIO: u64 = 2 << 20;

#[derive(Default)]
pub(crate) struct Usage {
    pub used: u64,
    pub peak: u64,
    free: u64,
    was_full: bool,
    was_nearly_full: bool,
}

impl Usage {
    pub fn note(&mut self, space: &StatVfs) {
        self.used = (space.f_blocks - space.f_bfree) * space.f_frsize;
        self.free = space.f_bavail * space.f_frsize;
        self.peak = self.peak.max(self.used);
        self.was_full |= self.free == 0 || (space.f_files > 0 && space.f_favail == 0);
        self.was_nearly_full |= self.free <= LARGEST_FOLIO.min((self.used + self.free) / 4);
    }

    /// With `if_in_doubt`, that includes being so nearly full that a write could have been refused.
    pub fn was_full(&self, if_in_doubt: bool) -> bool {
        self.was_full || (self.was_nearly_full && if_in_doubt)
    }

    /// Sooner as the store fills, since a job may delete its file as soon as a write fails.
    pub fn next_look(&self) -> Duration {
        let until_full = if self.was_full { u64::MAX } else { self.free / BYTES_PER_MILLISECOND };
        Duration::from_millis(until_full.clamp(2, 100))
    }
}

pub(crate) fn notice(
    store: &ScratchUse,
    size_was_given: bool,
    status: ExitStatus,
) -> Option<String> {
    let path = &store.path;
    match store.size_bytes.map(size::show) {
        Some(size) if store.full && store.server.is_some() && !size_was_given => {
            Some(format!("the scratch at {path} was full; raise its server's --size from {size}"))
        }
        Some(size) if store.full && (size_was_given || store.store == Store::Memory) => {
            Some(format!("the scratch at {path} was full; raise size= from {size} in --scratch"))
        }
        _ if store.full => Some(format!(
            "the disk under the scratch at {path} was full; with no size= of its own, it needs \
             dir= on a larger one"
        )),
        // The store may have filled and emptied between two looks.
        Some(size) if size_was_given && status.code().is_some_and(|code| code != 0) => {
            Some(format!("if the job ran out of space in {path}, raise size= from {size}"))
        }
        _ => None,
    }
}
