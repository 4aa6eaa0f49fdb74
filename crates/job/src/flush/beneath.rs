//! Whether a job could read the disk under a filesystem, and so see that a flush was skipped.

use std::fs::{read_dir, read_to_string};
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, FileType, accessat, major, minor, stat};
use unladen_host::mounts::{Device, Mount, Mounts};

const LOOP_MAJOR: u32 = 7;
const NBD_MAJOR: u32 = 43;

/// Ordered by how likely a job is to look.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Beneath {
    /// The job cannot read it, or it is the disk that the system runs from.
    Hidden,
    /// Another disk, whose device the job may open.
    ReadableDisk,
    /// A file, or a disk that can be pulled out: something made in order to be taken elsewhere.
    Image,
}

impl Beneath {
    pub fn of(mount: &Mount, mounts: &Mounts) -> Self {
        // An overlay's writes go to its upper directory, which a container cannot see.
        let upper = mount.upper.as_deref().filter(|upper| upper.is_absolute() && upper.exists());
        let mount = upper.and_then(|upper| mounts.containing(upper)).unwrap_or(mount);
        // btrfs has a made-up device number, and names the real device as its source.
        let device = Some(mount.device).filter(|device| device.0 != 0);
        let Some(device) = device.or_else(|| block_device(&mount.source)) else {
            return Self::Hidden;
        };
        let is_system = mounts.containing("/".as_ref()).is_some_and(|r| r.device == mount.device);
        let Device(major, minor) = device;
        match Path::new(&format!("/sys/dev/block/{major}:{minor}")).canonicalize() {
            Ok(entry) => match of_device(&entry) {
                Self::ReadableDisk if is_system => Self::Hidden,
                beneath => beneath,
            },
            Err(_) if [LOOP_MAJOR, NBD_MAJOR].contains(&major) => Self::Image,
            Err(_) if !is_system && is_readable_device(&mount.source) => Self::ReadableDisk,
            Err(_) => Self::Hidden,
        }
    }
}

/// Whether `sync` could be meant for an image that is written through its device, with no mount.
pub(super) fn has_writable_image() -> bool {
    read_dir("/sys/block").into_iter().flatten().flatten().any(|disk| {
        let disk = disk.path();
        attribute(&disk, "size") != "0"
            && attribute(&disk, "ro") == "0"
            && has_readable_node(&disk)
            && of_device(&disk) == Beneath::Image
    })
}

/// `entry` is a block device's directory in sysfs.
fn of_device(entry: &Path) -> Beneath {
    let is_partition = entry.join("partition").exists();
    let disk = entry.parent().filter(|_| is_partition).unwrap_or(entry);
    let is_readable = has_readable_node(entry) || has_readable_node(disk);
    let name = disk.file_name().unwrap_or_default().to_string_lossy();
    let is_image = if name.starts_with("loop") {
        // The path is the host's, and a container may have the file under another.
        is_readable || !attribute(disk, "loop/backing_file").ends_with(" (deleted)")
    } else {
        name.starts_with("nbd")
            || name.starts_with("ublk")
            || (is_readable && attribute(disk, "removable") == "1")
    };
    let own = match (is_image, is_readable) {
        (true, _) => Beneath::Image,
        (false, true) => Beneath::ReadableDisk,
        (false, false) => Beneath::Hidden,
    };
    // Device mapper and RAID list the devices that they are made of.
    let parts = read_dir(disk.join("slaves")).into_iter().flatten().flatten();
    let parts = parts.filter_map(|part| part.path().canonicalize().ok());
    parts.map(|part| of_device(&part)).fold(own, Beneath::max)
}

fn attribute(entry: &Path, name: &str) -> String {
    read_to_string(entry.join(name)).unwrap_or_default().trim_end().to_owned()
}

fn has_readable_node(entry: &Path) -> bool {
    is_readable_device(&Path::new("/dev").join(entry.file_name().unwrap_or_default()))
}

fn is_readable_device(node: &Path) -> bool {
    // A job has no more rights than the supervisor.
    block_device(node).is_some() && accessat(CWD, node, Access::READ_OK, AtFlags::empty()).is_ok()
}

fn block_device(node: &Path) -> Option<Device> {
    let status = stat(Some(node).filter(|node| node.is_absolute())?).ok()?;
    let is_block = FileType::from_raw_mode(status.st_mode).is_block_device();
    is_block.then(|| Device(major(status.st_rdev), minor(status.st_rdev)))
}
