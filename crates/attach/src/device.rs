//! The block device that an attached disk is.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// udev opens a device for a moment whenever it changes.
const SETTLES_WITHIN: Duration = Duration::from_secs(2);

/// An attached disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    /// Its node.
    pub path: PathBuf,
    /// In bytes.
    pub size: u64,
    /// How many the kernel has.
    pub connections: usize,
    /// A URI without the export's name.
    pub server: String,
}

/// Tries again for as long as udev may have the device open.
pub(crate) fn with_retries<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + SETTLES_WITHIN;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
            outcome => return outcome,
        }
    }
}

pub(crate) fn node(index: u32) -> PathBuf {
    format!("/dev/nbd{index}").into()
}
