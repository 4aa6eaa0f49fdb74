//! Loop devices: making one that goes away by itself, and finding the file behind one.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};

use linux_raw_sys::loop_device::{
    LO_FLAGS_AUTOCLEAR, LOOP_CONFIGURE, LOOP_CTL_GET_FREE, LOOP_GET_STATUS64, loop_config,
    loop_info64,
};

use crate::check;

/// Other programs may take the free device between our asking for it and configuring it.
const ATTEMPTS: usize = 100;

/// A block device over a file, detached by the kernel once it is neither open nor mounted.
pub struct LoopDevice {
    path: PathBuf,
    _open: File,
}

impl LoopDevice {
    /// Attaches `image` to a free device.
    pub fn attach(image: BorrowedFd<'_>) -> io::Result<Self> {
        let control = File::open("/dev/loop-control")?;
        // SAFETY: the structure holds only integers.
        let mut config: loop_config = unsafe { std::mem::zeroed() };
        config.fd = image.as_raw_fd() as u32;
        config.info.lo_flags = LO_FLAGS_AUTOCLEAR as u32;
        for _ in 0..ATTEMPTS {
            // SAFETY: this request takes no argument.
            let free = check(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE as _) })?;
            let path = PathBuf::from(format!("/dev/loop{free}"));
            let device = File::options().read(true).write(true).open(&path)?;
            // SAFETY: this request reads one `loop_config`.
            match check(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE as _, &config) }) {
                Ok(_) => return Ok(Self { path, _open: device }),
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
                Err(error) => return Err(error),
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    }

    /// The device's node.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// The device and inode numbers of the file behind a loop device.
pub fn backing(device: BorrowedFd<'_>) -> io::Result<(u64, u64)> {
    // SAFETY: the structure holds only integers.
    let mut status: loop_info64 = unsafe { std::mem::zeroed() };
    // SAFETY: this request writes one `loop_info64`.
    check(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_GET_STATUS64 as _, &raw mut status) })?;
    Ok((status.lo_device, status.lo_inode))
}
