//! The `--user` option, and acting with another user's rights.
//!
//! Linux keeps credentials for each thread, and everything here changes only the calling one.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::{Gid, Uid, getegid, geteuid, getgroups};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use unladen_sys::process::{Namespace, unshare};
use unladen_sys::users::{Account, group_id};

use crate::error::{Context, Error, Result};

#[derive(Clone, Debug)]
pub struct User {
    pub uid: Uid,
    pub gid: Gid,
    groups: Vec<Gid>,
    account: Option<Account>,
}

impl User {
    /// Reads `USER` or `USER:GROUP`. A number needs no entry in the user database.
    pub fn look_up(text: &str) -> Result<Self> {
        let (user, group) = text.split_once(':').map_or((text, None), |(u, g)| (u, Some(g)));
        // To the kernel the largest id means "leave it as it is".
        let number = |text: &str| text.parse().ok().filter(|&id| id != u32::MAX);
        let unknown = |kind, name| {
            Error::new(format_args!("--user: there is no {kind} {name:?}"))
                .way_out("give an existing name or a number")
        };
        let attempt = format_args!("cannot look up --user {text}");
        let account = match (Account::by_name(user).context(attempt)?, number(user)) {
            (None, Some(uid)) => Account::by_id(uid).context(attempt)?,
            (account, _) => account,
        };
        let uid = account.as_ref().map(|account| account.uid).or(number(user));
        let uid = uid.ok_or_else(|| unknown("user", user))?;
        let gid = match group {
            Some(group) => {
                let gid = group_id(group).context(attempt)?.or(number(group));
                gid.ok_or_else(|| unknown("group", group))?
            }
            None => account.as_ref().map_or(uid, |account| account.gid),
        };
        let groups = account.as_ref().map_or(Ok(vec![gid]), |account| account.groups(gid));
        let groups = groups.context(attempt)?.into_iter().map(Gid::from_raw_unchecked).collect();
        let uid = Uid::from_raw_unchecked(uid);
        let gid = Gid::from_raw_unchecked(gid);
        Ok(Self { uid, gid, groups, account })
    }

    pub fn is_current(&self) -> bool {
        (self.uid, self.gid) == (geteuid(), getegid())
    }

    /// The variables that say who is logged in.
    pub fn environment(&self) -> [(&'static str, OsString); 3] {
        let name = self.account.as_ref().map(|account| account.name.clone());
        let name = name.unwrap_or_else(|| self.uid.as_raw().to_string().into());
        [("HOME", self.home()), ("USER", name.clone()), ("LOGNAME", name)]
    }

    pub fn home(&self) -> OsString {
        self.account.as_ref().map_or("/".into(), |account| account.home.clone())
    }

    /// Becomes this user for good.
    pub fn switch(&self) -> Result<()> {
        set_thread_groups(&self.groups)
            .and_then(|()| set_thread_res_gid(self.gid, self.gid, self.gid))
            .and_then(|()| set_thread_res_uid(self.uid, self.uid, self.uid))
            .advise(
                format_args!("cannot become user {}", self.uid.as_raw()),
                "run unladen as root, in a user namespace that maps this user if in any",
            )
    }
}

pub fn own_id() -> u32 {
    geteuid().as_raw()
}

/// The user who ran sudo, as its environment says.
pub fn sudo_caller() -> Option<u32> {
    std::env::var("SUDO_UID").ok()?.parse().ok()
}

/// Whether `uid` is what our user namespace shows for every user that it does not map.
pub fn stands_for_unmapped(uid: u32) -> bool {
    let maps_only_some = || {
        let map = std::fs::read_to_string("/proc/self/uid_map").ok();
        map.is_some_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]))
    };
    uid == 65_534 && maps_only_some()
}

/// Replaces a leading `~`, which no shell has expanded in a plan file or after `=`.
pub fn expand_home(path: &Path) -> PathBuf {
    let in_home = path.strip_prefix("~").ok().zip(std::env::home_dir());
    in_home.map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}

/// Runs `work` with the rights of `user` alone, or with ours if there is none.
pub fn with_rights_of<T>(user: Option<&User>, work: impl FnOnce() -> T) -> io::Result<T> {
    let Some(user) = user else { return Ok(work()) };
    let uid = geteuid();
    let gid = getegid();
    let groups = getgroups()?;
    set_thread_groups(&user.groups)?;
    set_thread_res_gid(None, user.gid, None)?;
    set_thread_res_uid(None, user.uid, None)?;
    let outcome = work();
    set_thread_res_uid(None, uid, None)?;
    set_thread_res_gid(None, gid, None)?;
    set_thread_groups(&groups)?;
    Ok(outcome)
}

/// Enters a user namespace in which we are the only user, and have root's powers over our own files.
pub fn enter_own_namespace() -> io::Result<()> {
    let uid = geteuid().as_raw();
    let gid = getegid().as_raw();
    unshare(Namespace::User)?;
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    std::fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
}

/// Takes these ids as real and effective ones. Works where the saved user is root, which it stays.
pub fn borrow_ids(uid: Uid, gid: Gid) -> io::Result<()> {
    set_thread_res_uid(Uid::ROOT, Uid::ROOT, None)?;
    set_thread_res_gid(gid, gid, None)?;
    Ok(set_thread_res_uid(uid, uid, None)?)
}
