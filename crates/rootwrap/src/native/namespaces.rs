//! Named network namespaces, kept as iproute2 keeps them.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags as Propagation, UnmountFlags, mount, mount_bind,
    mount_bind_recursive, mount_change, unmount,
};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use unladen_sys::process::{Namespace, unshare};

use crate::run::on_spare_thread;

const DIRECTORY: &str = "/var/run/netns";

/// ip takes a command out of the VRF that its caller is in.
static IS_IN_VRF: LazyLock<bool> = LazyLock::new(|| {
    fs::read_to_string("/proc/self/cgroup").is_ok_and(|all| all.contains("/vrf/"))
});

fn path(name: &str) -> PathBuf {
    Path::new(DIRECTORY).join(name)
}

pub fn open(name: &str) -> io::Result<File> {
    File::open(path(name))
}

pub fn add(name: &str) -> io::Result<()> {
    share_directory()?;
    File::options().write(true).create_new(true).mode(0o000).open(path(name))?;
    let made = on_spare_thread(|| {
        unshare(Namespace::Network)?;
        Ok(mount_bind("/proc/thread-self/ns/net", path(name))?)
    });
    made.inspect_err(|_| drop(fs::remove_file(path(name))))
}

/// So that a namespace appears and goes in other mount namespaces too.
fn share_directory() -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(DIRECTORY)?;
    let directory = File::open(DIRECTORY)?;
    directory.lock()?;
    // Unlike ip's, this does not visit every namespace: a new mount in a shared one is shared.
    let shared = match mount_change(DIRECTORY, Propagation::SHARED) {
        // On a shared /run the new mount is a peer of that, and each namespace would appear in both.
        Err(Errno::INVAL) => mount_bind_recursive(DIRECTORY, DIRECTORY)
            .and_then(|()| mount_change(DIRECTORY, Propagation::PRIVATE | Propagation::REC))
            .and_then(|()| mount_change(DIRECTORY, Propagation::SHARED | Propagation::REC)),
        shared => shared,
    };
    // Closing would not do, while another thread's child has a copy.
    directory.unlock().and(shared.map_err(Into::into))
}

pub fn delete(name: &str) -> io::Result<()> {
    let _ = unmount(path(name), UnmountFlags::DETACH);
    fs::remove_file(path(name))
}

/// Moves this thread, for good. Fails where ip would do more than that and `mount_own_sys`.
pub fn enter(name: &str) -> io::Result<()> {
    if *IS_IN_VRF || fs::exists(Path::new("/etc/netns").join(name))? {
        return Err(ErrorKind::Unsupported.into());
    }
    Ok(move_into_link_name_space(open(name)?.as_fd(), Some(LinkNameSpaceType::Network))?)
}

/// Gives this thread, for good, a copy of the mounts in which `/sys` shows its own devices.
pub fn mount_own_sys(name: &str) -> io::Result<()> {
    unshare(Namespace::Mount)?;
    mount_change("/", Propagation::DOWNSTREAM | Propagation::REC)?;
    unmount("/sys", UnmountFlags::DETACH)?;
    Ok(mount(name, "/sys", "sysfs", MountFlags::empty(), None)?)
}
