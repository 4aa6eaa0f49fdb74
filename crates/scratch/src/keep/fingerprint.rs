//! Telling whether anything at or beneath a path has changed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use unladen_tree as tree;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint(u64);

impl Fingerprint {
    /// `None` if there is nothing at `path`.
    pub fn of(top: &OwnedFd, path: &Path) -> Option<Self> {
        let mut sum = None;
        tree::visit(top.as_fd(), path, &mut |file| {
            // Not the time of change, which a new hard link anywhere would move.
            let mut hasher = DefaultHasher::new();
            (file.st_ino, file.st_mode, file.st_uid, file.st_gid).hash(&mut hasher);
            (file.st_size, file.st_mtime, file.st_mtime_nsec).hash(&mut hasher);
            // A sum, since a directory's order need not stay the same.
            sum = Some(hasher.finish().wrapping_add(sum.unwrap_or(0)));
        });
        sum.map(Self)
    }
}
