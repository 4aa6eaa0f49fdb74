//! Asking the kernel what another process has mapped at an address.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use linux_raw_sys::general::{procmap_query, procmap_query_flags};

use crate::check;

const PROCMAP_QUERY: u32 = 0xc068_6611;

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The first address past it.
    pub end: u64,
    /// Whether writes reach the file.
    pub is_shared: bool,
    /// The major and minor number of the file's filesystem.
    pub device: (u32, u32),
    /// The file's inode number, or 0 if there is no file.
    pub inode: u64,
    /// The file's path.
    pub path: PathBuf,
}

/// The mapping that covers `address`, from an open `/proc/PID/maps`. Needs Linux 6.11.
pub fn query(maps: BorrowedFd<'_>, address: u64) -> io::Result<Mapping> {
    let mut name = vec![0u8; libc::PATH_MAX as usize];
    // SAFETY: the structure holds only integers.
    let mut query: procmap_query = unsafe { std::mem::zeroed() };
    query.size = size_of::<procmap_query>() as u64;
    query.query_addr = address;
    query.vma_name_addr = name.as_mut_ptr().expose_provenance() as u64;
    query.vma_name_size = name.len() as u32;
    // SAFETY: the kernel fills in the structure, and at most `vma_name_size` bytes of `name`.
    check(unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY as _, &raw mut query) })?;
    // The size counts the final NUL.
    name.truncate(query.vma_name_size.saturating_sub(1) as usize);
    Ok(Mapping {
        end: query.vma_end,
        is_shared: query.vma_flags & procmap_query_flags::PROCMAP_QUERY_VMA_SHARED as u64 != 0,
        device: (query.dev_major, query.dev_minor),
        inode: query.inode,
        path: OsString::from_vec(name).into(),
    })
}
