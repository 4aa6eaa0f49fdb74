//! What a set-up did that its tree of files does not show.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use unladen_tree::Totals;

use crate::escaped::Escaped;

/// Deletions are a list and not an overlay's whiteouts, so that any filesystem can hold a layer.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    /// What was there before is gone, though the tree may have something new in its place.
    deleted: Vec<Escaped>,
    pub files: u64,
    pub bytes: u64,
}

/// Each further name of a file, with its first one.
pub(crate) type Links = Vec<(Escaped, Escaped)>;

impl Changes {
    pub(crate) fn new(deleted: Vec<PathBuf>, totals: &Totals) -> Self {
        let deleted = deleted.into_iter().map(Escaped).collect();
        Self { deleted, files: totals.files, bytes: totals.bytes }
    }

    /// Whether the set-up changed nothing at all.
    pub fn is_empty(&self) -> bool {
        self.files == 0
    }

    pub fn deleted(&self) -> impl Iterator<Item = &Path> {
        self.deleted.iter().map(|path| &**path)
    }
}
