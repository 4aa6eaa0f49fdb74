//! How much of a flush `--flush defer` takes away, and how much it only moves to the end.

use std::collections::HashMap;

use crate::event::FlushTarget;

/// The speed at which the final flush is taken to write.
pub(crate) const DISK_BYTES_PER_SECOND: f64 = 1e9;

/// With this much new data a flush is all writing, however slow the disk.
const BULK_BYTES: u64 = 8 << 20;

/// What the supervisor takes to answer a flush.
const DEFERRED_SECONDS: f64 = 15e-6;

/// A flush also slows later calls, which are not traced: there are blocks to free, and pages to
/// make dirty again. For sqlite on ext4 that is this part of the flush's own time.
const AFTERMATH: f64 = 0.2;

const MOST_FILES: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Flushes {
    /// The size of each file when it was last flushed.
    sizes: HashMap<(u64, u64), u64>,
    quickest_sync: Option<f64>,
}

pub(super) struct Split {
    pub removable: f64,
    /// Spent on data that the final flush would have to write.
    pub writing: f64,
}

impl Flushes {
    pub fn split(&mut self, target: &FlushTarget, seconds: f64) -> Split {
        if !target.is_deferrable {
            return Split { removable: 0.0, writing: 0.0 };
        }
        let writing = match target.file {
            Some((identity, bytes)) => match self.growth(identity, bytes) {
                BULK_BYTES.. => seconds,
                growth => seconds.min(growth as f64 / DISK_BYTES_PER_SECOND),
            },
            // The final flush is one of these. Each further one costs at least its fixed part.
            None => {
                let fixed = self.quickest_sync.map(|quickest| quickest.min(seconds));
                self.quickest_sync = fixed.or(Some(seconds));
                seconds - fixed.unwrap_or(0.0)
            }
        };
        let waiting = seconds - writing;
        // The aftermath is only set against the answer, so no more is promised than was seen.
        let answering = (DEFERRED_SECONDS - waiting * AFTERMATH).max(0.0);
        Split { removable: waiting - answering, writing }
    }

    fn growth(&mut self, identity: (u64, u64), bytes: u64) -> u64 {
        if self.sizes.len() >= MOST_FILES {
            self.sizes.clear();
        }
        bytes.saturating_sub(self.sizes.insert(identity, bytes).unwrap_or(0))
    }
}
