//! Keeping clients from filling the filesystem that holds their blocks.
//!
//! The server stores at most four fifths of the room that it could have. That is looked at as blocks
//! are written, since other programs, and other servers, take room and give it back.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{Mode, OFlags};
use unladen_quota::Quota;

const MOST_BETWEEN_LOOKS: u64 = 16 << 20;

pub struct Headroom {
    directory: OwnedFd,
    /// Counts what the server stores.
    quota: Arc<Quota>,
    /// What may be stored before the next look.
    allowance: AtomicU64,
}

impl Headroom {
    pub fn new(directory: &Path, quota: Arc<Quota>) -> io::Result<Self> {
        let directory = rustix::fs::open(directory, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { directory, quota, allowance: AtomicU64::new(0) })
    }

    /// The most that the server may store, now that it has `stored` so much.
    pub fn share(&self, stored: u64) -> io::Result<u64> {
        let filesystem = rustix::fs::fstatvfs(&self.directory)?;
        Ok(match filesystem.f_blocks {
            // It does not say how large it is.
            0 => u64::MAX,
            _ => {
                filesystem.f_bavail.saturating_mul(filesystem.f_frsize).saturating_add(stored) / 5
                    * 4
            }
        })
    }

    /// Fails if so many more bytes would leave too little.
    pub fn check(&self, bytes: u64) -> io::Result<()> {
        if self.allowance.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok() {
            return Ok(());
        }
        let stored = self.quota.used();
        let Some(spare) = self.share(stored)?.checked_sub(stored.saturating_add(bytes)) else {
            let message = "the server's filesystem is nearly full";
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, message));
        };
        self.allowance.store((spare / 8).min(MOST_BETWEEN_LOOKS), Relaxed);
        Ok(())
    }
}
