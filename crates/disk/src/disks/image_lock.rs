//! Keeping two programs from using one image when either writes to it, by qemu's convention.
//!
//! Each takes a shared lock on one byte for each right that it uses, and on another for each that it
//! denies to others. It then looks for a lock that conflicts, so of two that race, at least one fails.

use std::fs::{self, DirEntry, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use unladen_host::{Error, Result};
use unladen_sys::{locks, loop_device};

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
    refuse_others(image, &conflicts, loop_devices_on(image).next(), ", or add -r")
}

/// It refuses nothing itself, and keeps one of our servers from starting to write.
pub fn lock_for_reading(image: &File) {
    share(image, &[USED + READ]);
}

/// Refuses an image that is being written, and keeps qemu from starting to.
pub fn lock_as_base(image: &File) -> Result<()> {
    share(image, &[USED + READ, DENIED + WRITE, DENIED + RESIZE]);
    let is_writable =
        |device: &DirEntry| fs::read(device.path().join("ro")).is_ok_and(|it| it == b"0\n");
    let device = loop_devices_on(image).find(is_writable);
    refuse_others(image, &[USED + WRITE, USED + RESIZE], device, ", or use a copy")
}

fn refuse_others(
    image: &File,
    conflicts: &[u64],
    device: Option<DirEntry>,
    or_else: &str,
) -> Result<()> {
    let is_held = |&byte| locks::is_held_by_another(image.as_fd(), byte).unwrap_or(false);
    let (user, way_out) = match device {
        Some(device) => (node_of(&device).display().to_string(), "unmount or detach that"),
        None if conflicts.iter().any(is_held) => ("another server or qemu".into(), "stop that"),
        None => return Ok(()),
    };
    Err(Error::new(format_args!("{user} is using it"))
        .way_out(format_args!("{way_out} first{or_else}")))
}

fn share(image: &File, bytes: &[u64]) {
    // On a filesystem with no locks, nobody else has any.
    bytes.iter().for_each(|&byte| drop(locks::share(image.as_fd(), byte)));
}

/// Their directories in sysfs. A loop device takes no lock.
fn loop_devices_on(image: &File) -> impl Iterator<Item = DirEntry> {
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    let ours = image.metadata().map(identity).ok();
    let backing = move |device: &DirEntry| {
        let path = fs::read_to_string(device.path().join("loop/backing_file")).ok()?;
        // Few may ask the device, but the path can be that of another mount namespace.
        let asked = File::open(node_of(device)).and_then(|node| loop_device::backing(node.as_fd()));
        asked.or_else(|_| fs::metadata(path.trim_end_matches('\n')).map(identity)).ok()
    };
    let devices = fs::read_dir("/sys/block").into_iter().flatten().flatten();
    devices.filter(move |device| ours.is_some() && backing(device) == ours)
}

fn node_of(device: &DirEntry) -> PathBuf {
    Path::new("/dev").join(device.file_name())
}
