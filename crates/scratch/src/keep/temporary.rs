//! The temporary names that `--keep` uses in real directories, and clearing those of killed runs.
//!
//! A name ends in a number, and its run holds the directory's [lock](locks) of that number. So a
//! name with no lock has been abandoned.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{CWD, renameat};
use unladen_host::{Context, Result};
use unladen_sys::locks;

use unladen_tree as tree;

const PREFIX: &str = ".unladen-keep-";

/// First a new version's name, and then the old one's.
pub(crate) struct Temporary {
    pub parent: Rc<OwnedFd>,
    pub path: PathBuf,
}

impl Temporary {
    /// `parent` is open at `directory`. The name is ours for as long as that stays open.
    pub(super) fn reserve(parent: Rc<OwnedFd>, directory: &Path) -> Self {
        let number = fastrand::u64(..);
        // Where there are no locks, nothing is ever taken for abandoned.
        let _ = locks::share(parent.as_fd(), number);
        Self { parent, path: directory.join(format!("{PREFIX}{number:016x}")) }
    }

    pub(super) fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    pub fn remove(&self) -> Result<()> {
        tree::remove(self.parent.as_fd(), self.name())
            .advise(format_args!("cannot remove {}", self.path.display()), "do so by hand")
    }
}

/// Returns what to tell the user.
pub(super) fn clear_abandoned(directory: &Path) -> Vec<String> {
    let Ok(parent) = tree::open_directory(CWD, directory).map(Rc::new) else { return Vec::new() };
    let is_abandoned = |name: &OsStr| {
        let digits = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        let number = digits.filter(|d| d.len() == 16).and_then(|d| u64::from_str_radix(d, 16).ok());
        number.is_some_and(|n| matches!(locks::is_held_by_another(parent.as_fd(), n), Ok(false)))
    };
    let mut notices = Vec::new();
    for name in tree::entries(&parent).unwrap_or_default().iter().filter(|name| is_abandoned(name))
    {
        // Another host's lock would not show. Its run must then fail, and not publish half a tree.
        let ours = Temporary::reserve(parent.clone(), directory);
        if renameat(&parent, name, &parent, ours.name()).is_ok() {
            notices.push(match ours.remove() {
                Ok(()) => {
                    format!("removed {}, which a killed run left", directory.join(name).display())
                }
                Err(error) => error.to_string(),
            });
        }
    }
    notices
}
