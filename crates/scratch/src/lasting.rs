//! A scratch that stays mounted, for systems that start a program once for each step.
//!
//! A process of its own mounts it as for a job, and hands the mount to the caller's namespace. It then
//! looks after the store and keeps the layers in use, until the kernel says that the filesystem has
//! ended. So the mount table is the only record, and a plain `umount` leaves nothing behind either.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, inotify};
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags, move_mount, open_tree};
use rustix::process::{Pid, PidfdFlags, pidfd_open, setsid};
use serde::Serialize;
use unladen_host::channel::{Channel, fork_with_channel, wait_for_input};
use unladen_host::mounts::{Mount, Mounts, SCRATCH_SOURCE};
use unladen_host::{Context, Error, Result};
use unladen_sys::{descriptors, process};

use crate::scratches::Scratches;
use crate::settings::{Role, Settings};

/// How long an unmount waits for the store to be thrown away. Another namespace may still have it.
const RELEASE: Duration = Duration::from_secs(5);

/// One mounted scratch.
#[derive(Debug, Serialize)]
pub struct Lasting {
    pub path: String,
    /// The process that looks after it.
    pub pid: i32,
    pub used_bytes: u64,
    pub size_bytes: u64,
}

/// Mounts the one scratch of `settings`, and returns what to tell the user.
pub fn mount(settings: &Settings) -> Result<Vec<String>> {
    let settings = Settings { role: Role::Lasting, ..settings.clone() };
    let path = &settings.scratch[0].path;
    let attempt = format!("cannot mount a scratch on {}", path.display());
    let (_, holder) = fork_with_channel(|caller| {
        if let Err(error) = hold(&settings, &caller) {
            caller.send(&Err(error));
        }
    })
    .context(&attempt)?;
    let (notices, tree) = holder.receive_with().ok_or("its holder was killed").context(&attempt)?;
    let notices = notices?;
    let tree = tree.ok_or("too many files are open").context(&attempt)?;
    attach(tree, path).context(attempt)?;
    // The holder hangs up once it has let go of the caller's streams and of its own mounts.
    holder.send(&());
    holder.receive();
    Ok(notices)
}

fn hold(settings: &Settings, caller: &Channel<Result<Vec<String>>, ()>) -> Result<()> {
    const ATTEMPT: &str = "cannot hand the scratch over";
    let path = &settings.scratch[0].path;
    let _ = setsid();
    let _ = std::env::set_current_dir("/");
    process::rename(c"scratch-holder");
    let Some(mut scratches) = Scratches::mount(settings)? else { return Ok(()) };
    let ended =
        watch_for_end(path).advise(ATTEMPT, "raise the sysctl fs.inotify.max_user_instances")?;
    let tree = clone_of(path).context(ATTEMPT)?;
    scratches.let_go_of_mounts();
    // This namespace's copies would keep other scratches, and their memory, for as long as this one.
    for other in
        Mounts::ours_if_readable().iter().rev().filter(|it| it.is_scratch && it.is_visible())
    {
        let _ = rustix::mount::unmount(&other.point, UnmountFlags::DETACH);
    }
    caller.send_with(&Ok(scratches.take_notices()), Some(tree.as_fd())).context(ATTEMPT)?;
    drop(tree);
    caller.receive();
    descriptors::release_inherited();
    let _ = rustix::net::shutdown(caller, rustix::net::Shutdown::Both);
    while !wait_for_input(&[ended.as_fd()], None) {}
    Ok(())
}

/// Becomes readable when the filesystem at `path` has its last mount no more.
fn watch_for_end(path: &Path) -> rustix::io::Result<OwnedFd> {
    let watch = inotify::init(inotify::CreateFlags::CLOEXEC)?;
    // An unmount is reported whatever is asked for.
    inotify::add_watch(&watch, path, inotify::WatchFlags::DELETE_SELF)?;
    Ok(watch)
}

fn holder_of(mount: &Mount) -> Option<i32> {
    mount.source.to_str()?.strip_prefix(SCRATCH_SOURCE)?.strip_prefix(':')?.parse().ok()
}

/// The lasting scratch on exactly this directory, and its holder.
fn mounted_on<'a>(mounts: &'a Mounts, path: &Path) -> Option<(&'a Mount, i32)> {
    let mount = mounts.containing(path).filter(|mount| mount.point == path)?;
    Some((mount, holder_of(mount)?))
}

/// Whether a lasting scratch is mounted on exactly this directory.
pub fn is_mounted(path: &Path) -> bool {
    mounted_on(&Mounts::ours_if_readable(), path).is_some()
}

/// Those of this mount namespace. One that is beneath another shows the other's figures.
pub fn list() -> Vec<Lasting> {
    let mut listed: Vec<(i32, PathBuf)> = Vec::new();
    for mount in Mounts::ours_if_readable().iter() {
        let is_part =
            |pid| listed.iter().any(|(other, top)| *other == pid && mount.point.starts_with(top));
        listed.extend(
            holder_of(mount).filter(|&pid| !is_part(pid)).map(|pid| (pid, mount.point.clone())),
        );
    }
    let describe = |(pid, path): (i32, PathBuf)| {
        let space = rustix::fs::statvfs(&path).ok();
        let bytes = |blocks: fn(&rustix::fs::StatVfs) -> u64| {
            space.as_ref().map_or(0, |it| blocks(it) * it.f_frsize)
        };
        Lasting {
            path: path.to_string_lossy().into_owned(),
            pid,
            used_bytes: bytes(|space| space.f_blocks - space.f_bfree),
            size_bytes: bytes(|space| space.f_blocks),
        }
    };
    listed.into_iter().map(describe).collect()
}

/// Throws away the lasting scratch on `path`, unless something is using it. Returns what to tell the user.
pub fn unmount(path: &Path) -> Result<Option<String>> {
    let attempt = format!("cannot unmount {}", path.display());
    let path = path.canonicalize().context(&attempt)?;
    let mounts = Mounts::ours_if_readable();
    let Some((top, pid)) = mounted_on(&mounts, &path) else {
        return Err(Error::new(format_args!(
            "no lasting scratch is mounted on {}",
            path.display()
        ))
        .way_out("unladen scratch list shows those that are"));
    };
    let beneath = mounts.beneath(top);
    // What came with the scratch is its own, or repeats a mount that it hides.
    let came_with_it = |mount: &&Mount| {
        let is_hidden_twin = |it: &Mount| it.point == mount.point && !beneath.contains(&it);
        mount.source == top.source || !mount.point.is_dir() || mounts.iter().any(is_hidden_twin)
    };
    if let Some(other) = beneath.iter().find(|mount| !came_with_it(mount)) {
        return Err(format_args!("{} is mounted on it", other.point.display()))
            .advise(attempt, "unmount that first");
    }
    let holder = Pid::from_raw(pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
    unmount_all(Vec::from_iter(beneath.into_iter().rev().chain([top]))).map_err(|cause| {
        let way_out = match cause {
            Errno::BUSY => "end or move the processes that use it, which fuser -m lists",
            _ => "run as root",
        };
        Error::new(format_args!("{attempt}: {}", unladen_sys::reason(cause))).way_out(way_out)
    })?;
    let is_held = holder.is_some_and(|holder| !wait_for_input(&[holder.as_fd()], Some(RELEASE)));
    Ok(is_held.then(|| {
        format!(
            "{} is unmounted, but process {pid} still has its store; it ends by itself once no other mount namespace has a copy",
            path.display()
        )
    }))
}

/// If one is busy, those before it are put back.
fn unmount_all(mounts: Vec<&Mount>) -> rustix::io::Result<()> {
    let mut gone = Vec::new();
    for Mount { point, .. } in mounts {
        let clone = clone_of(point)?;
        if let Err(cause) = rustix::mount::unmount(point, UnmountFlags::NOFOLLOW) {
            gone.into_iter().rev().try_for_each(|(clone, point)| attach(clone, point))?;
            return Err(cause);
        }
        gone.push((clone, &**point));
    }
    Ok(())
}

/// Of the mount at `path` and those beneath it. It is in no namespace until it is attached.
fn clone_of(path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    open_tree(CWD, path, flags | OpenTreeFlags::AT_RECURSIVE)
}

fn attach(clone: OwnedFd, path: &Path) -> rustix::io::Result<()> {
    move_mount(clone, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
}
