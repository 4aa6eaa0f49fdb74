//! Who could change what a path leads to.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{StatVfsMountFlags, statvfs};

const MOST_LINKS: usize = 40;

/// Says how someone but root and `owner` could change `path`, or a directory or link on its way.
///
/// In a sticky directory others can add names but not replace them. That is enough on the way, and
/// at the end only if `may_be_sticky`.
pub fn writer_other_than(owner: u32, path: &Path, may_be_sticky: bool) -> Option<String> {
    let mut walk = Walk { owner, real: PathBuf::new(), links: 0 };
    let whole = std::path::absolute(path).map_err(|error| unreadable(path, error));
    whole.and_then(|whole| walk.along(&whole)).and_then(|()| walk.check(may_be_sticky)).err()
}

/// Whether it is on a read-only mount, where a mode grants nothing. Kubernetes leaves a ConfigMap's
/// directory at 1777.
pub fn is_read_only(path: &Path) -> bool {
    statvfs(path).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
}

fn unreadable(path: &Path, error: std::io::Error) -> String {
    format!("{}: {}", path.display(), unladen_sys::reason(error))
}

struct Walk {
    owner: u32,
    real: PathBuf,
    links: usize,
}

impl Walk {
    fn along(&mut self, path: &Path) -> Result<(), String> {
        for part in path.components() {
            match part {
                Component::ParentDir => drop(self.real.pop()),
                _ => self.real.push(part),
            }
            self.check(true)?;
            if let Ok(target) = fs::read_link(&self.real) {
                self.links += 1;
                if self.links > MOST_LINKS {
                    return Err(format!("{} is a loop of links", self.real.display()));
                }
                self.real.pop();
                self.along(&target)?;
            }
        }
        Ok(())
    }

    fn check(&self, may_be_sticky: bool) -> Result<(), String> {
        let name = self.real.display();
        let file = self.real.symlink_metadata().map_err(|error| unreadable(&self.real, error))?;
        let is_sticky = file.is_dir() && file.mode() & libc::S_ISVTX != 0;
        if ![0, self.owner].contains(&file.uid()) {
            Err(format!("{name} belongs to user {}; chown it to root", file.uid()))
        } else if file.is_symlink() || (is_sticky && may_be_sticky) {
            Ok(())
        } else if file.mode() & (libc::S_IWGRP | libc::S_IWOTH) != 0 && !is_read_only(&self.real) {
            // With an ACL, the group's bits are the most that any entry grants.
            Err(format!("others can write to {name}; run chmod go-w on it"))
        } else {
            Ok(())
        }
    }
}
