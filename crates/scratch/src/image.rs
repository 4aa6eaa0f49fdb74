//! A disk store as an ext4 image with no name, which one unmount throws away whole.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, getrlimit};
use unladen_host::{Context, Error, Result, size};
use unladen_sys::loop_device::LoopDevice;

use crate::directory_store::DEFAULT_PARENT;
use crate::option::Scratch;

pub(crate) const SMALLEST: u64 = 1 << 20;
/// Just under the largest file that ext4 can hold.
const LARGEST: u64 = 15 << 40;

/// Nothing has to survive a crash, so there is no journal, barrier or spare superblock.
const FORMAT_OPTIONS: &str = "-q -F -m 0 -b 4096 -i 4096 -I 256 \
    -O ^has_journal,^resize_inode,sparse_super2 \
    -E nodiscard,lazy_itable_init=1,num_backup_sb=0,packed_meta_blocks=1";
pub(crate) const MOUNT_OPTIONS: &str = "nobarrier,noinit_itable,noauto_da_alloc";
/// With an inode for each block, as above, this share of an image is tables, which stay holes.
const TABLES_SHARE: u64 = 16;

/// Returns a device that holds an empty filesystem, and its size.
pub(crate) fn create(scratch: &Scratch) -> Result<(LoopDevice, u64)> {
    let image = match &scratch.dir {
        Some(dir) => unnamed_file(dir),
        None => unnamed_file(&scratch.path)
            .ok()
            .filter(|image| !is_in_memory(image))
            .map_or_else(|| unnamed_file(DEFAULT_PARENT.as_ref()), Ok),
    }?;
    let space = rustix::fs::fstatvfs(&image).context("cannot measure the free space")?;
    let free = space.f_bavail * space.f_frsize;
    // A larger image would lose writes where it should refuse them.
    let caps = [scratch.size, getrlimit(Resource::Fsize).current, Some(LARGEST)];
    let bytes = caps.into_iter().flatten().fold(free + free / TABLES_SHARE, u64::min);
    if bytes < SMALLEST {
        return Err(Error::new(format_args!("{} is too small for one", size::show(bytes)))
            .way_out("give it at least 1M of size= and of free disk"));
    }
    image.set_len(bytes).advise("cannot size the image", "lower size=")?;
    format(&image, None)?;
    let device = LoopDevice::attach(image.as_fd())
        .advise("cannot attach a loop device", "make /dev/loop-control and /dev/loop* available")?;
    Ok((device, bytes))
}

fn unnamed_file(directory: &Path) -> Result<File> {
    let flags = OFlags::TMPFILE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
    rustix::fs::open(directory, flags, Mode::RUSR | Mode::WUSR).map(File::from).advise(
        format_args!("cannot create an image in {}", directory.display()),
        "name a writable directory on a local disk with dir=",
    )
}

fn is_in_memory(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|filesystem| unladen_host::memory::holds(&filesystem))
}

/// With no `bytes` the filesystem takes all of it.
pub(crate) fn format(image: &File, bytes: Option<u64>) -> Result<()> {
    let attempt = "cannot run mkfs.ext4";
    let input = image.try_clone().context(attempt)?;
    let inherited = unladen_sys::signal::block_all();
    let output = Command::new("mkfs.ext4")
        // This runs as root, and the job's variables often name what is the job's to write to.
        .env_clear()
        .env("PATH", "/usr/local/sbin:/usr/sbin:/sbin:/usr/bin:/run/current-system/sw/bin")
        .args(FORMAT_OPTIONS.split(' '))
        .arg("/proc/self/fd/0")
        .args(bytes.map(|bytes| format!("{}k", bytes >> 10)))
        .stdin(input)
        .stdout(Stdio::piped())
        .output();
    inherited.restore();
    match output.advise(attempt, "install e2fsprogs")? {
        output if output.status.success() => Ok(()),
        output => Err(String::from_utf8_lossy(&output.stderr).trim()).context("mkfs.ext4 failed"),
    }
}
