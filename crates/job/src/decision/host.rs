//! What this host and any enclosing unladen allow.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;
use rustix::process::{Resource, WaitOptions, geteuid, getpid, getrlimit, waitpid};
use rustix::thread::{
    CapabilitySet, SecureComputingMode, capabilities, no_new_privs, secure_computing_mode,
    set_no_new_privs,
};
use serde::{Deserialize, Serialize};
use unladen_host::channel::fork_with_channel;
use unladen_host::kernel;
use unladen_host::mounts::Mounts;
use unladen_host::procfs::Procfs;
use unladen_host::user::{User, with_rights_of};
use unladen_sys::flush;
use unladen_sys::seccomp::{Action, Call, Filter, Rule};

use crate::limits::Limits;
use crate::plan::{Flush, Plan, Scratch};

/// The inode number that the kernel fixes for it.
const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;

#[derive(Clone, Debug, Default)]
pub(super) struct Host {
    pub limits: Limits,
    /// `fs.nr_open`, which no hard limit may pass.
    pub highest_limit: Option<u64>,
    pub can_raise_limits: bool,
    pub can_change_user: bool,
    pub is_admin: bool,
    pub is_root: bool,
    pub can_inspect_others: bool,
    pub is_in_user_namespace: bool,
    /// Before Linux 5.14 the counters belong to users, whatever their namespaces.
    pub lacks_namespace_counters: bool,
    /// The kernel's release, if that is older than any that unladen runs on.
    pub old_kernel: Option<String>,
    /// Why no supervisor can listen to the job, unless that is an outer unladen.
    pub listener_obstacle: Option<ListenerObstacle>,
    pub has_no_new_privs: bool,
    pub is_init: bool,
    pub lacks_procfs: bool,
    /// Those of the plan's `keep` paths whose real directory cannot be written to just now.
    pub unwritable: Vec<PathBuf>,
    /// What would stay real, if the plan has `--scratch /`.
    pub real_places: Vec<PathBuf>,
    pub is_in_root_directory: bool,
    pub outer: Outer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ListenerObstacle {
    /// Another program's listens already, as under LXD or WSL, and Linux allows one.
    Taken,
    /// The container's own filter refuses the call.
    Forbidden,
}

/// What filters and scratch mounts already do to this process.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outer {
    pub drops_flushes: bool,
    /// A filter that is not unladen's drops even a final flush.
    pub drops_every_flush: bool,
    pub supervisor: Option<OuterSupervisor>,
    /// Those of the plan's `keep` and `keep_flush` paths that are on an outer scratch.
    pub disposable: Vec<PathBuf>,
}

/// A supervisor's answer to an unladen inside its job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OuterSupervisor {
    pub defers: bool,
    pub keep_flush: Vec<OsString>,
    pub sweepers: Vec<String>,
    /// How many of its deferred flushes have failed. `None` if it cannot be asked to catch up.
    pub failed_flushes: Option<u64>,
}

impl Outer {
    /// Leaves `disposable` empty.
    pub fn probe() -> Self {
        Self {
            drops_flushes: flush::ordinary_ones_are_dropped(),
            drops_every_flush: flush::real_ones_are_dropped(),
            supervisor: flush::ask_supervisor(&mut vec![0; 1 << 20])
                .map(|answer| serde_json::from_slice(answer).unwrap_or_default()),
            disposable: Vec::new(),
        }
    }

    pub fn defers_flushes(&self) -> bool {
        self.supervisor.as_ref().is_some_and(|outer| outer.defers)
    }

    pub fn skips_flushes_under(&self, path: &Path) -> bool {
        let kept = |outer: &OuterSupervisor| outer.keep_flush.iter().any(|k| path.starts_with(k));
        self.drops_flushes || self.supervisor.as_ref().is_some_and(|o| o.defers && !kept(o))
    }
}

impl Host {
    /// Finds out only what `plan` depends on, since a bare launch must be quick.
    pub fn probe(plan: &Plan, user: Option<&User>) -> Self {
        let limits = getrlimit(Resource::Nofile);
        let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
        let mut host = Self {
            limits: Limits {
                soft: limits.current.unwrap_or(u64::MAX),
                hard: limits.maximum.unwrap_or(u64::MAX),
            },
            can_raise_limits: held.contains(CapabilitySet::SYS_RESOURCE),
            can_change_user: held.contains(CapabilitySet::SETUID | CapabilitySet::SETGID),
            is_admin: held.contains(CapabilitySet::SYS_ADMIN),
            is_init: getpid().is_init(),
            ..Self::default()
        };
        if plan.nofile.is_some() && host.can_raise_limits {
            let text = std::fs::read_to_string("/proc/sys/fs/nr_open");
            host.highest_limit = text.ok().and_then(|text| text.trim().parse().ok());
        }
        if plan.shortens_sweeps() || plan.flush.is_some() || !plan.scratch.is_empty() {
            host.has_no_new_privs = no_new_privs().unwrap_or(false);
            host.lacks_procfs = Procfs::open().is_err();
            host.old_kernel = kernel::is_older_than(5, 10).then(kernel::release);
            host.outer = Outer::probe();
            let listens = plan.shortens_sweeps() || plan.effective_flush() == Flush::Defer;
            if listens && host.outer.supervisor.is_none() {
                host.listener_obstacle = listener_obstacle();
            }
            host.outer.disposable = on_scratch(plan.keep.iter().chain(&plan.keep_flush).collect());
        }
        if plan.scratch.iter().any(Scratch::is_root) {
            host.real_places = unladen_scratch::real_places(user);
            host.is_in_root_directory =
                std::env::current_dir().is_ok_and(|it| it.parent().is_none());
        }
        if plan.own_accounting {
            host.is_root = geteuid().is_root();
            host.can_inspect_others = held.contains(CapabilitySet::SYS_PTRACE);
            let namespace = rustix::fs::stat("/proc/self/ns/user");
            host.is_in_user_namespace =
                namespace.is_ok_and(|ours| ours.st_ino != FIRST_USER_NAMESPACE);
            host.lacks_namespace_counters = kernel::is_older_than(5, 14);
        }
        if !plan.keep.is_empty() {
            let unwritable =
                || plan.keep.iter().filter(|path| !can_replace(path)).cloned().collect();
            let user = user.filter(|_| host.can_change_user);
            host.unwritable = with_rights_of(user, unwritable).unwrap_or_default();
        }
        host
    }
}

/// Only trying shows it, and a filter cannot be taken off again, so a child tries.
fn listener_obstacle() -> Option<ListenerObstacle> {
    // Either obstacle is a filter.
    if secure_computing_mode() == Ok(SecureComputingMode::Disabled) {
        return None;
    }
    let (child, channel) = fork_with_channel::<(), _>(|parent| {
        let _ = set_no_new_privs(true);
        let installed = Filter::new(&[Rule::new(Call::Sync, Action::Notify)]).install();
        parent.send(&installed.err().map(|error| match error.kind() {
            std::io::ErrorKind::ResourceBusy => ListenerObstacle::Taken,
            _ => ListenerObstacle::Forbidden,
        }));
    })
    .ok()?;
    // Some filters kill a process for a call that they forbid.
    let obstacle = channel.receive().unwrap_or(Some(ListenerObstacle::Forbidden));
    let _ = waitpid(Some(child), WaitOptions::empty());
    obstacle
}

fn can_replace(path: &Path) -> bool {
    let check = |directory| accessat(CWD, directory, Access::WRITE_OK, AtFlags::EACCESS);
    path.ancestors().skip(1).map(check).find(|found| *found != Err(Errno::NOENT)) == Some(Ok(()))
}

fn on_scratch(paths: Vec<&PathBuf>) -> Vec<PathBuf> {
    let mounts = if paths.is_empty() { Mounts::default() } else { Mounts::ours_if_readable() };
    let is_scratch = |path: &&PathBuf| mounts.containing(path).is_some_and(|m| m.is_scratch);
    paths.into_iter().filter(is_scratch).cloned().collect()
}

/// Whether an enclosing run already skips flushes or shortens sweeps.
pub fn has_outer_run() -> bool {
    let outer = Outer::probe();
    outer.drops_flushes || outer.supervisor.is_some()
}
