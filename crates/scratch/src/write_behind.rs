//! Sending a set-up's files to the disk while it runs, so that little is left when its layer is saved.

use std::os::fd::AsFd;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::FileType;
use unladen_tree::{Cursor, changed_at};

/// A file that was changed more lately may be changed again, or removed.
const SETTLED: Duration = Duration::from_millis(500);
/// Smaller files are written more cheaply all at once.
const SMALLEST: i64 = 16 << 10;
/// Of the time, at most one part in this many goes to looking.
const PAUSE_FACTOR: u32 = 10;

pub(crate) struct WriteBehind {
    files: Cursor,
    /// Files that were last changed before this are on their way.
    started_until: SystemTime,
    next_look: Instant,
}

impl WriteBehind {
    pub fn new(files: Cursor) -> Self {
        Self { files, started_until: SystemTime::UNIX_EPOCH, next_look: Instant::now() + SETTLED }
    }

    /// Call it often. It does nothing until a look is due.
    pub fn go_on(&mut self) {
        let began = Instant::now();
        if began < self.next_look {
            return;
        }
        let due = self.started_until..SystemTime::now() - SETTLED;
        // A file that vanishes ends the walk, and the next one then takes up the same files.
        let walked = self.files.walk("/".as_ref(), |_, entry, status| {
            let is_large =
                FileType::from_raw_mode(status.st_mode).is_file() && status.st_size >= SMALLEST;
            if is_large && due.contains(&changed_at(status)) {
                unladen_sys::flush::start_writing(entry.open()?.as_fd());
            }
            Ok(())
        });
        if walked.is_ok() {
            self.started_until = due.end;
        }
        self.next_look = Instant::now() + SETTLED.max(began.elapsed() * PAUSE_FACTOR);
    }
}
