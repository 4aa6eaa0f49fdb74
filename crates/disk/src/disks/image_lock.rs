//! Keeping two programs from using one image when either writes to it, by qemu's convention.
//!
//! Each takes a shared lock on one byte for each right that it uses, and on another for each that it
//! denies to others. It then looks for a lock that conflicts, so of two that race, at least one fails.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use unladen_host::{Error, Result};
use unladen_sys::locks;

/// The first bytes of the two ranges, and the offsets of the rights within them.
const USED: u64 = 100;
const DENIED: u64 = 200;
const READ: u64 = 0;
const WRITE: u64 = 1;
const RESIZE: u64 = 3;

/// The lock lasts for as long as `image` is open.
pub fn lock_for_writing(image: &File) -> Result<()> {
    share(image, &[USED + READ, USED + WRITE, DENIED + WRITE, DENIED + RESIZE]);
    let conflicts = [USED + READ, USED + WRITE, USED + RESIZE, DENIED + READ, DENIED + WRITE];
    let is_held = |byte| locks::is_held_by_another(image.as_fd(), byte).unwrap_or(false);
    let (user, way_out) = match loop_device_on(image) {
        Some(device) => (device, "unmount or detach that"),
        None if conflicts.into_iter().any(is_held) => {
            ("another server or qemu".into(), "stop that")
        }
        None => return Ok(()),
    };
    Err(Error::new(format_args!("{user} is using it"))
        .way_out(format_args!("{way_out} first, or add -r")))
}

/// It refuses nothing itself, and keeps one of our servers from starting to write.
pub fn lock_for_reading(image: &File) {
    share(image, &[USED + READ]);
}

/// Keeps qemu from writing, too.
pub fn lock_as_base(image: &File) {
    share(image, &[USED + READ, DENIED + WRITE, DENIED + RESIZE]);
}

fn share(image: &File, bytes: &[u64]) {
    // On a filesystem with no locks, nobody else has any.
    bytes.iter().for_each(|&byte| drop(locks::share(image.as_fd(), byte)));
}

/// A loop device takes no lock.
fn loop_device_on(image: &File) -> Option<String> {
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    let ours = identity(image.metadata().ok()?);
    let is_on_ours = |device: &fs::DirEntry| {
        let path = fs::read_to_string(device.path().join("loop/backing_file")).unwrap_or_default();
        fs::metadata(path.trim_end_matches('\n')).is_ok_and(|file| identity(file) == ours)
    };
    let device = fs::read_dir("/sys/block").ok()?.flatten().find(is_on_ours)?;
    Some(format!("/dev/{}", device.file_name().display()))
}
