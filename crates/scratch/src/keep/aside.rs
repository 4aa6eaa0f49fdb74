//! Naming a version that is put beside its path, such as `out.failed-20300102T030405Z-1a2b`.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use super::policy::Reason;
use unladen_tree as tree;

/// A job that keeps failing must not fill the disk.
const MOST_FAILED_VERSIONS: usize = 10;
/// What a name may have before the part that we add.
const LONGEST_STEM: usize = 200;
const STAMP: &[u8] = b"00000000T000000Z-0000";

fn prefix(name: &OsStr, reason: Reason) -> OsString {
    let mut prefix = OsStr::from_bytes(&name.as_bytes()[..name.len().min(LONGEST_STEM)]).to_owned();
    prefix.push(match reason {
        Reason::JobFailed | Reason::Doubtful(_) => ".failed-",
        Reason::ChangedMeanwhile | Reason::OtherPath => ".conflict-",
    });
    prefix
}

pub(super) fn name_for(name: &OsStr, reason: Reason) -> OsString {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let mut aside = prefix(name, reason);
    aside.push(format!("{}-{:04x}", time.replace(['-', ':'], ""), fastrand::u16(..)));
    aside
}

/// Makes room for one more failed version of `name`. Those of jobs that succeeded all stay.
pub(super) fn remove_oldest_failed(parent: &OwnedFd, name: &OsStr) {
    let prefix = prefix(name, Reason::JobFailed);
    let fits =
        |(&byte, &model): (&u8, &u8)| byte == model || (model == b'0' && byte.is_ascii_hexdigit());
    let is_stamp = |rest: &[u8]| rest.len() == STAMP.len() && rest.iter().zip(STAMP).all(fits);
    let mut versions = tree::entries(parent).unwrap_or_default();
    versions.retain(|entry| entry.as_bytes().strip_prefix(prefix.as_bytes()).is_some_and(is_stamp));
    versions.sort();
    for old in versions.iter().rev().skip(MOST_FAILED_VERSIONS - 1) {
        let _ = tree::remove(parent.as_fd(), old);
    }
}
