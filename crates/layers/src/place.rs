//! Where layers are kept, and making sure that nobody else can write there.
//!
//! A layer is code that later jobs run, so whoever can plant one can act as their user.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use rustix::process::geteuid;
use unladen_host::{Context, Error, Result};
use unladen_sys::users::{Account, group_id};

/// `unladen/layers` in our own cache directory. sudo may have left the caller's in the variables.
pub(crate) fn default() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let is_under_sudo = geteuid().is_root()
        && ["SUDO_USER", "SUDO_UID", "DOAS_USER"]
            .iter()
            .any(|name| std::env::var_os(name).is_some());
    let is_ours = |cache: &PathBuf| {
        let nearest = cache.ancestors().find_map(|path| path.metadata().ok());
        !is_under_sudo && nearest.is_some_and(|it| it.uid() == geteuid().as_raw())
    };
    let named = [variable("XDG_CACHE_HOME"), variable("HOME").map(|home| home.join(".cache"))];
    let cache = named.into_iter().flatten().find(is_ours).or_else(|| {
        let account = Account::by_id(geteuid().as_raw()).ok()??;
        Some(Path::new(&account.home).join(".cache"))
    });
    cache.map(|cache| cache.join("unladen/layers")).ok_or_else(|| {
        Error::new("this user has no home to keep layers in").way_out("name a place with --layers")
    })
}

/// Checks as much of `store` as exists, and each link on the way to it.
pub(crate) fn check_private(store: &Path) -> Result<()> {
    let existing = store.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
    let whole = store.canonicalize().ok();
    for path in store.ancestors().chain(existing.ancestors()) {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        let is_store = Some(path) == whole.as_deref();
        let refuse = |why: String, way_out: &str| {
            Err(why).advise(
                format_args!("the layers in {} would not be private", store.display()),
                format_args!("{way_out}, or name another place with --layers"),
            )
        };
        let owner = metadata.uid();
        if owner != geteuid().as_raw() && (is_store || !is_system(owner)) {
            return refuse(
                format!("{} belongs to user {owner}", path.display()),
                "run as that user",
            );
        }
        // In a sticky directory such as /tmp, nobody can replace what is ours.
        let is_sticky = Mode::from_raw_mode(metadata.mode()).contains(Mode::SVTX);
        if metadata.is_dir() && (is_store || !is_sticky) && others_can_write(path, &metadata) {
            return refuse(
                format!("other users can write to {}", path.display()),
                "run chmod go-w on it",
            );
        }
    }
    Ok(())
}

/// In a user namespace, the host's root is among those that are not mapped.
fn is_system(uid: u32) -> bool {
    uid == 0 || unladen_host::user::stands_for_unmapped(uid)
}

/// Many distributions give each user a group of their own, and a umask that lets it write.
fn others_can_write(path: &Path, metadata: &Metadata) -> bool {
    let is_own_group = || {
        let account = Account::by_id(metadata.uid()).ok().flatten();
        let named = account.and_then(|account| group_id(account.name.to_str()?).ok()?);
        // With an access list, the group's bits stand for everyone on it.
        let has_list = rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0u8; 0]).is_ok();
        named == Some(metadata.gid()) && !has_list
    };
    let mode = Mode::from_raw_mode(metadata.mode());
    mode.contains(Mode::WOTH) || (mode.contains(Mode::WGRP) && !is_own_group())
}
