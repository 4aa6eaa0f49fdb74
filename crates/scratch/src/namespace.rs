//! The namespaces that keep a scratch private, and the job's way into them.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use unladen_host::user::enter_own_namespace;
use unladen_host::{Context, Result};
use unladen_sys::descriptors;
use unladen_sys::process::{Namespace, unshare};

use crate::{confine, root};

const GRANT_ADMIN: &str = "run as root with CAP_SYS_ADMIN (docker run --cap-add SYS_ADMIN), \
    allow unprivileged user namespaces, or use --fast in its place";

/// Ubuntu sets this from 24.04. A user namespace can then be made, but has no power.
const APPARMOR_RULE: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

pub(crate) fn make_private(needs_user_namespace: bool) -> Result<()> {
    let is_restricted = || std::fs::read(APPARMOR_RULE).is_ok_and(|value| value.starts_with(b"1"));
    let way_out = if needs_user_namespace && is_restricted() {
        "AppArmor restricts user namespaces here, as it does from Ubuntu 24.04: run unladen with \
         sudo and --user, give it an AppArmor profile with the rule \"userns,\", or set the sysctl \
         kernel.apparmor_restrict_unprivileged_userns to 0"
    } else {
        GRANT_ADMIN
    };
    if needs_user_namespace {
        enter_own_namespace().advise("cannot make a user namespace for --scratch", way_out)?;
    }
    unshare(Namespace::Mount).advise("cannot make a mount namespace for --scratch", way_out)?;
    // The host's later mounts still reach the job, and none of ours reach the host.
    let flags = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    let isolated = mount_change("/", flags);
    let way_out = match isolated {
        Err(rustix::io::Errno::INVAL) => "in a chroot, bind-mount its root on itself first",
        _ => way_out,
    };
    isolated.advise("cannot make the mounts of --scratch private", way_out)
}

/// Covers the layers' store with an empty directory. An unladen in the job can keep its own there.
pub(crate) fn hide(store: &Path, source: &str) -> Result<()> {
    mount(source, store, "tmpfs", MountFlags::empty(), c"mode=0700")
        .context(format_args!("cannot hide {} from the job", store.display()))
}

/// What the job's parent has to know about the scratch.
pub struct View {
    pub(crate) covered: Vec<PathBuf>,
    /// Set for a set-up: the real directories that it may write to.
    pub(crate) caches: Option<Vec<PathBuf>>,
}

impl View {
    pub(crate) fn covers(&self, path: &Path) -> bool {
        self.covered.iter().any(|covered| path.starts_with(covered))
    }

    /// Gives the job mounts of its own, so that it cannot take the scratch away from unladen.
    pub fn enter(&self) -> Result<()> {
        unshare(Namespace::Mount).context("cannot make the job's mount namespace")?;
        self.take_on()
    }

    /// Has this process see the scratch by every way that it has to a directory.
    pub fn take_on(&self) -> Result<()> {
        if self.covered.iter().any(|path| path.parent().is_none()) {
            root::enter()?;
        }
        if let Some(caches) = &self.caches {
            confine::make_the_rest_read_only(&self.covered, caches)?;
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
