//! The namespaces that keep a scratch private, and the job's way into them.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{getegid, geteuid};
use unladen_sys::descriptors;
use unladen_sys::process::{Namespace, unshare};

use crate::error::{Context, Result};

const GRANT_ADMIN: &str = "run as root with CAP_SYS_ADMIN (docker run --cap-add SYS_ADMIN), \
    allow unprivileged user namespaces, or use --fast in its place";

pub(super) fn make_private(needs_user_namespace: bool) -> Result<()> {
    if needs_user_namespace {
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        unshare(Namespace::User)
            .and_then(|()| std::fs::write("/proc/self/setgroups", "deny"))
            .and_then(|()| std::fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
            .and_then(|()| std::fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")))
            .advise("cannot make a user namespace for --scratch", GRANT_ADMIN)?;
    }
    unshare(Namespace::Mount).advise("cannot make a mount namespace for --scratch", GRANT_ADMIN)?;
    // The host's later mounts still reach the job, and none of ours reach the host.
    let flags = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    let isolated = mount_change("/", flags);
    let way_out = match isolated {
        Err(rustix::io::Errno::INVAL) => "in a chroot, bind-mount its root on itself first",
        _ => GRANT_ADMIN,
    };
    isolated.advise("cannot make the mounts of --scratch private", way_out)
}

/// What the first process of the job's PID namespace has to know about the scratch.
pub(crate) struct View {
    pub(super) covered: Vec<PathBuf>,
    /// Where `proc` is mounted beneath a scratch directory, as in a chroot.
    pub(super) procs: Vec<PathBuf>,
}

impl View {
    pub(super) fn covers(&self, path: &Path) -> bool {
        self.covered.iter().any(|covered| path.starts_with(covered))
    }

    /// Gives the job mounts of its own, where `/proc` shows its own process ids.
    pub fn enter(&self) -> Result<()> {
        unshare(Namespace::Mount).context("cannot make the job's mount namespace")?;
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        for point in self.procs.iter().map(PathBuf::as_path).chain(["/proc".as_ref()]) {
            mount("proc", point, "proc", flags, None).advise(
                format_args!("cannot mount {} for the job", point.display()),
                GRANT_ADMIN,
            )?;
        }
        self.reopen_directories()
    }

    /// An inherited directory still leads to the real files, by `..` if not directly.
    fn reopen_directories(&self) -> Result<()> {
        for number in descriptors::inherited().context("cannot list descriptors")? {
            let link = PathBuf::from(format!("/proc/self/fd/{number}"));
            let Some(path) = link.read_link().ok().filter(|_| link.is_dir()) else { continue };
            let open = |access| {
                rustix::fs::open(&path, access | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            };
            match open(OFlags::RDONLY).or_else(|_| open(OFlags::PATH)) {
                Err(_) if !self.covers(&path) => Ok(()),
                Err(error) => Err(error.into()),
                Ok(directory) => descriptors::replace_inherited(number, directory.as_fd()),
            }
            .advise(
                format_args!(
                    "cannot reopen descriptor {number}, {}, on the scratch",
                    path.display()
                ),
                "close it first",
            )?;
        }
        Ok(())
    }
}
