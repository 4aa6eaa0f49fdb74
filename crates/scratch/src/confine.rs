//! Keeping a set-up from writing anywhere that a layer could not repeat.
//!
//! This guards against mistakes and is no sandbox: root can undo it, and a daemon can write for it.

use std::path::{Path, PathBuf};

use rustix::mount::{
    MountFlags, MountPropagationFlags, mount_bind_recursive, mount_change, mount_remount,
};
use unladen_host::mounts::{Medium, Mounts};
use unladen_host::procfs::Procfs;
use unladen_host::{Context, Result};

/// `covered` are the mount points of the scratch.
pub(crate) fn make_the_rest_read_only(covered: &[PathBuf], caches: &[PathBuf]) -> Result<()> {
    let attempt =
        |path: &Path| format!("cannot keep the set-up from writing to {}", path.display());
    let root = Path::new("/");
    // Otherwise the host's later mounts would arrive writable.
    mount_change(root, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context(attempt(root))?;
    for cache in caches {
        mount_bind_recursive(cache, cache)
            .context(format_args!("--setup-cache {}", cache.display()))?;
    }
    let mounts = Procfs::open().and_then(|procfs| Mounts::ours(&procfs)).context(attempt(root))?;
    for mount in mounts.iter().filter(|mount| !mount.read_only) {
        let point = &mount.point;
        let may_be_written = covered.contains(point)
            || caches.iter().any(|cache| point.starts_with(cache))
            // Devices stay writable on a read-only /dev.
            || (mount.medium() == Medium::Virtual && mount.kind != "devtmpfs");
        if !may_be_written && mount.is_visible() {
            make_read_only(point, mount.restrictions).context(attempt(point))?;
        }
    }
    // The working directory may still be on the mount beneath a cache.
    let directory = std::env::current_dir().unwrap_or_default();
    if caches.iter().any(|cache| directory.starts_with(cache)) {
        std::env::set_current_dir(directory).context("cannot enter the working directory")?;
    }
    Ok(())
}

/// The mount's `restrictions` have to be repeated, or they would be lifted.
pub(crate) fn make_read_only(point: &Path, restrictions: MountFlags) -> rustix::io::Result<()> {
    mount_remount(point, restrictions | MountFlags::BIND | MountFlags::RDONLY, c"")
}
