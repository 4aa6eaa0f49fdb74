//! One layer's directory in the store.
//!
//! ```text
//! layer.json     the manifest
//! changes.json   deletions, and the size
//! covered.json   the real files that it hides
//! links.json     the hard links
//! files/         what the set-up wrote, by absolute path
//! ```

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use unladen_host::{Context, Result};
use unladen_tree::{self as tree, Cursor, Totals, Writer};

use crate::changes::{Changes, Links};
use crate::covered::Covered;
use crate::escaped::Escaped;
use crate::manifest::{Manifest, VERSION};

pub(crate) const MANIFEST: &str = "layer.json";
pub(crate) const CHANGES: &str = "changes.json";
pub(crate) const COVERED: &str = "covered.json";
const LINKS: &str = "links.json";
pub(crate) const FILES: &str = "files";

/// A saved layer, which is not removed while this exists.
#[derive(Debug)]
pub struct Layer {
    pub manifest: Manifest,
    pub changes: Changes,
    pub(crate) path: PathBuf,
    /// The directory, with a shared lock.
    pub(crate) lock: File,
}

impl Layer {
    pub(crate) fn read(path: PathBuf, lock: File) -> io::Result<Self> {
        let manifest: Manifest = read_json(&path.join(MANIFEST))?;
        if manifest.version != VERSION || !path.join(FILES).is_dir() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Self { manifest, changes: read_json(&path.join(CHANGES))?, path, lock })
    }

    /// Opens its tree, through the mounts of the present namespace.
    pub fn files(&self) -> io::Result<Cursor> {
        Cursor::at(&self.path.join(FILES))
    }

    /// Each further name of a file, with its first one. This works once the store is hidden, too.
    pub fn links(&self) -> io::Result<Vec<(PathBuf, PathBuf)>> {
        let links: Links = read_json(&tree::handle(&self.lock).join(LINKS))?;
        Ok(links.into_iter().map(|(name, first)| (name.0, first.0)).collect())
    }

    /// What keeps it from being removed for as long as it is open.
    pub fn lock(&self) -> BorrowedFd<'_> {
        self.lock.as_fd()
    }

    pub fn note_use(&self) {
        let _ = self.lock.set_modified(SystemTime::now());
    }

    pub(crate) fn covered(&self) -> io::Result<Covered> {
        read_json(&self.path.join(COVERED))
    }
}

/// A layer that is being made. No key leads to it, so nothing uses it, and it goes when dropped.
#[derive(Debug)]
pub struct Draft {
    pub(crate) path: PathBuf,
    /// The directory, with a shared lock. `None` once it is published.
    pub(crate) lock: Option<File>,
}

impl Draft {
    /// It is reached by its descriptor, since the store may be hidden.
    pub(crate) fn part(&self, name: &str) -> PathBuf {
        self.lock.as_ref().map_or(self.path.clone(), tree::handle).join(name)
    }

    pub fn writer(&self) -> io::Result<Writer> {
        fs::create_dir(self.part(FILES))?;
        Ok(Writer::new(Cursor::at(&self.part(FILES))?))
    }

    /// Completes what the [`writer`](Self::writer) wrote.
    pub fn record_changes(&self, deleted: Vec<PathBuf>, totals: Totals) -> io::Result<()> {
        write_json(&self.part(CHANGES), &Changes::new(deleted, &totals))?;
        let escape = |(name, first)| (Escaped(name), Escaped(first));
        write_json(&self.part(LINKS), &Links::from_iter(totals.links.into_iter().map(escape)))
    }

    /// Notes the real files that the layer hides, for a set-up that began at `started`.
    pub fn record_covered(&self, scratch: &[&Path], started: SystemTime) -> Result<()> {
        let record = || {
            let changes = read_json(&self.part(CHANGES))?;
            let mut files = Cursor::at(&self.part(FILES))?;
            write_json(
                &self.part(COVERED),
                &Covered::record(&mut files, &changes, scratch, started)?,
            )
        };
        record().context("cannot note the files that the layer covers")
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.lock.is_some() {
            // Whatever is left goes at the next pruning.
            let _ = remove(&self.path);
        }
    }
}

pub(crate) fn remove(directory: &Path) -> io::Result<()> {
    let parent = File::open(directory.parent().unwrap_or(directory))?;
    tree::remove(parent.as_fd(), directory.file_name().unwrap_or_default())
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    fs::write(path, serde_json::to_vec(value)?)
}
