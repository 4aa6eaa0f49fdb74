//! The user and group databases, through the C library so that LDAP and SSSD are consulted.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::io;
use std::mem::zeroed;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;

use libc::c_char;

use crate::check;
use crate::static_names::{ask_host, prepare};

/// Room for one entry's strings; a group lists all its members.
const ENTRY_BYTES: usize = 4 << 20;
/// The kernel's `NGROUPS_MAX`.
const MOST_GROUPS: usize = 65_536;

/// An entry of the user database.
#[derive(Clone, Debug)]
pub struct Account {
    /// The login name.
    pub name: OsString,
    /// The user id.
    pub uid: u32,
    /// The primary group.
    pub gid: u32,
    /// The home directory.
    pub home: OsString,
}

impl Account {
    /// Looks a user up by name.
    pub fn by_name(name: &str) -> io::Result<Option<Self>> {
        let key = CString::new(name)?;
        // SAFETY: the name is a C string, and `look_up` supplies live places of the stated size.
        let found = Self::look_up(|entry, text, found| unsafe {
            libc::getpwnam_r(key.as_ptr(), entry, text.as_mut_ptr(), text.len(), found)
        })?;
        Ok(found.or_else(|| Self::from_host(as_name(name)?)))
    }

    /// Looks a user up by id.
    pub fn by_id(uid: u32) -> io::Result<Option<Self>> {
        // SAFETY: `look_up` supplies live places of the stated size.
        let found = Self::look_up(|entry, text, found| unsafe {
            libc::getpwuid_r(uid, entry, text.as_mut_ptr(), text.len(), found)
        })?;
        Ok(found.or_else(|| Self::from_host(&uid.to_string())))
    }

    fn from_host(key: &str) -> Option<Self> {
        let line = ask_host("passwd", key)?;
        let [name, _, uid, gid, _, home, _] = line.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            name: name.into(),
            uid: uid.parse().ok()?,
            gid: gid.parse().ok()?,
            home: home.into(),
        })
    }

    fn look_up(
        call: impl FnOnce(&mut libc::passwd, &mut [c_char], &mut *mut libc::passwd) -> i32,
    ) -> io::Result<Option<Self>> {
        prepare();
        // SAFETY: integers and raw pointers may be zero.
        let mut entry = unsafe { zeroed() };
        let mut found = null_mut();
        let mut text = vec![0; ENTRY_BYTES];
        check_look_up(call(&mut entry, &mut text, &mut found))?;
        // SAFETY: the fields of a found entry point to C strings in `text`, which is still alive.
        let owned = |field| OsStr::from_bytes(unsafe { CStr::from_ptr(field) }.to_bytes()).into();
        Ok((!found.is_null()).then(|| Self {
            name: owned(entry.pw_name),
            uid: entry.pw_uid,
            gid: entry.pw_gid,
            home: owned(entry.pw_dir),
        }))
    }

    /// The groups that a login would give this user, with `primary` among them.
    pub fn groups(&self, primary: u32) -> io::Result<Vec<u32>> {
        let name = CString::new(self.name.as_bytes())?;
        let mut groups = vec![0; MOST_GROUPS];
        let mut count = MOST_GROUPS as i32;
        // SAFETY: the name is a C string, and `count` is the length of the array.
        unsafe { libc::getgrouplist(name.as_ptr(), primary, groups.as_mut_ptr(), &mut count) };
        groups.truncate(count as usize);
        let line = ask_host("initgroups", &self.name).unwrap_or_default();
        let listed = line.get(self.name.len()..).unwrap_or_default().split_whitespace();
        let more: Vec<u32> =
            listed.flat_map(str::parse).filter(|id| !groups.contains(id)).collect();
        groups.extend(more);
        Ok(groups)
    }
}

/// Looks a group's id up by name.
pub fn group_id(name: &str) -> io::Result<Option<u32>> {
    prepare();
    let from_host = || ask_host("group", as_name(name)?)?.split(':').nth(2)?.parse().ok();
    let name = CString::new(name)?;
    let mut text = vec![0; ENTRY_BYTES];
    let mut found = null_mut();
    // SAFETY: the entry may be all zeroes, the name is a C string, and the length is the buffer's.
    unsafe {
        let mut entry: libc::group = zeroed();
        let buffer = text.as_mut_ptr();
        let length = text.len();
        check_look_up(libc::getgrnam_r(name.as_ptr(), &mut entry, buffer, length, &mut found))?;
        Ok((!found.is_null()).then_some(entry.gr_gid).or_else(from_host))
    }
}

/// Who logged in to start this process, as getlogin(3) tells it.
pub fn login_name() -> Option<OsString> {
    unsafe extern "C" {
        fn getlogin_r(name: *mut c_char, size: usize) -> i32;
    }
    prepare();
    let mut name = [0u8; 256];
    // SAFETY: the size is the live buffer's.
    let status = unsafe { getlogin_r(name.as_mut_ptr().cast(), name.len()) };
    let name = CStr::from_bytes_until_nul(&name).ok().filter(|_| status == 0)?;
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

/// Has the command's process take the user, group and groups of a login.
pub fn run_as(command: &mut Command, account: &Account) -> io::Result<()> {
    let uid = account.uid;
    let gid = account.gid;
    let groups = account.groups(account.gid)?;
    // SAFETY: the closure makes three system calls, on a list that it owns, and does not allocate.
    unsafe {
        command.pre_exec(move || {
            check(libc::setgroups(groups.len(), groups.as_ptr()))?;
            check(libc::setgid(gid))?;
            check(libc::setuid(uid)).map(drop)
        })
    };
    Ok(())
}

/// `None` for what getent would take for an id, as it takes `-0` for root's.
fn as_name(text: &str) -> Option<&str> {
    text.contains(|character: char| character.is_alphabetic()).then_some(text)
}

fn check_look_up(status: i32) -> io::Result<()> {
    match status {
        // A root with no /etc/passwd has no users, which is not a fault.
        0 | libc::ENOENT => Ok(()),
        _ => Err(io::Error::from_raw_os_error(status)),
    }
}
