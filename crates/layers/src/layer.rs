//! One layer's directory in the store.
//!
//! ```text
//! layer.json     the manifest
//! changes.json   deletions, and the size
//! covered.json   the real files that it hides
//! links.json     the hard links
//! files/         what the set-up wrote, by absolute path
//! ```

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{CWD, FileType, Stat};
use rustix::process::geteuid;
use serde::Serialize;
use serde::de::DeserializeOwned;
use unladen_host::{Context, Result, memory, user};
use unladen_sys::flush;
use unladen_tree::{self as tree, Cursor, Writer};

use crate::changes::{Changes, Links};
use crate::covered::Covered;
use crate::escaped::Escaped;
use crate::manifest::{Manifest, VERSION};

pub(crate) const MANIFEST: &str = "layer.json";
pub(crate) const CHANGES: &str = "changes.json";
pub(crate) const COVERED: &str = "covered.json";
const LINKS: &str = "links.json";
const OUTDATED: &str = "outdated";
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

    /// Gains the right to read all of it, if a mode that the set-up left forbids that. This may put the
    /// process in a user namespace for good.
    pub fn make_readable(&self) {
        let open = |_: &Path, entry: tree::Entry<'_>, status: &Stat| match FileType::from_raw_mode(
            status.st_mode,
        ) {
            FileType::RegularFile => entry.open().map(drop),
            _ => Ok(()),
        };
        if !geteuid().is_root()
            && self.files().and_then(|mut it| it.walk("/".as_ref(), open)).is_err()
        {
            let _ = user::enter_own_namespace();
        }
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
    pub started: SystemTime,
}

impl Draft {
    /// It is reached by its descriptor, since the store may be hidden.
    pub(crate) fn part(&self, name: &str) -> PathBuf {
        self.lock.as_ref().map_or(self.path.clone(), tree::handle).join(name)
    }

    /// Opens its directory through the mounts of the present namespace, since a file can be moved
    /// only within one mount.
    pub fn open(&self) -> io::Result<OwnedFd> {
        tree::open_directory(CWD, &self.path)
    }

    /// `directory` is from [`open`](Self::open).
    pub fn writer(&self, directory: &OwnedFd) -> io::Result<Writer> {
        Ok(Writer::new(Cursor::new(tree::make_directory(directory, FILES)?, "/")?))
    }

    /// Completes what the [`writer`](Self::writer) wrote, and puts it on disk. It uses threads.
    pub fn complete(&self, writer: Writer, deleted: Vec<PathBuf>) -> io::Result<()> {
        let totals = writer.finish()?;
        self.flush_files(totals.bytes)?;
        write_json(&self.part(CHANGES), &Changes::new(deleted, &totals))?;
        let escape = |(name, first)| (Escaped(name), Escaped(first));
        write_json(&self.part(LINKS), &Links::from_iter(totals.links.into_iter().map(escape)))
    }

    /// Flushing the whole filesystem is quicker, but not if it waits for much of other jobs' data.
    fn flush_files(&self, bytes: u64) -> io::Result<()> {
        let whole = || flush::filesystem(File::open(self.part(FILES))?.as_fd());
        if memory::unwritten_bytes() <= 2 * bytes {
            return whole();
        }
        match Cursor::at(&self.part(FILES))?.flush("/".as_ref()) {
            // An ordinary user cannot open a file whose mode forbids it.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => whole(),
            flushed => flushed,
        }
    }

    /// Notes the real files that the layer hides.
    pub fn record_covered(&self, scratch: &[&Path]) -> Result<()> {
        let record = || {
            let changes = read_json(&self.part(CHANGES))?;
            let mut files = Cursor::at(&self.part(FILES))?;
            let (covered, changed) = Covered::record(&mut files, &changes, scratch, self.started)?;
            changed.map(|path| self.mark_outdated(path.display())).transpose()?;
            write_json(&self.part(COVERED), &covered)
        };
        record().context("cannot note the files that the layer covers")
    }

    /// Notes that `what` changed while the set-up ran, so that only this run may have the layer.
    pub fn mark_outdated(&self, what: impl Display) -> io::Result<()> {
        fs::write(self.part(OUTDATED), what.to_string())
    }

    /// Whether the set-up changed nothing at all.
    pub fn is_empty(&self) -> bool {
        read_json(&self.part(CHANGES)).is_ok_and(|changes: Changes| changes.is_empty())
    }

    /// What was given to [`mark_outdated`](Self::mark_outdated).
    pub fn outdated_by(&self) -> Option<String> {
        fs::read_to_string(self.part(OUTDATED)).ok()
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

/// It is on disk when this returns.
pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    fs::write(path, serde_json::to_vec(value)?)?;
    flush_at(path)
}

pub(crate) fn flush_at(path: &Path) -> io::Result<()> {
    flush::file(File::open(path)?.as_fd())
}
