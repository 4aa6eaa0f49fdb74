//! The real files that a layer replaces, deletes or adds, as they were when it was made.
//!
//! A layer hides those, so it is right only while they stay the same. Only the top of a new directory
//! is recorded, and so the check costs what the layer covers and not what it holds.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::Stat;
use serde::{Deserialize, Serialize};
use unladen_tree::{self as tree, Cursor, changed_at, is_directory};

use crate::changes::Changes;
use crate::escaped::Escaped;

/// With more new names than this, listing a directory is quicker than asking for each.
const LOOKED_UP: usize = 256;
/// Some filesystems keep times no finer than this, so a change so soon after another may not show.
const COARSEST_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Covered(Vec<Directory>);

/// A real directory that the layer adds to. A parent comes before those in it.
#[derive(Debug, Serialize, Deserialize)]
struct Directory {
    path: Escaped,
    /// Of its own mode, owner and attributes.
    digest: String,
    absent: Vec<Escaped>,
    present: Vec<Present>,
}

/// A file, or a whole tree, that the layer hides. It is unchanged if either of these is.
#[derive(Debug, Serialize, Deserialize)]
struct Present {
    name: Escaped,
    /// Of its contents. `None` if they could not be read.
    digest: Option<String>,
    /// Of its inode numbers and times, which spares reading it on the host that made the layer.
    stamp: Option<String>,
}

impl Covered {
    /// For the layer whose tree is `files`, of a set-up that began at `started`. Also gives a path that
    /// has changed since then, so that the set-up may have seen it otherwise.
    pub fn record(
        files: &mut Cursor,
        changes: &Changes,
        scratch: &[&Path],
        started: SystemTime,
    ) -> io::Result<(Self, Option<PathBuf>)> {
        let mut changed = None;
        let mut real = Cursor::at("/".as_ref())?;
        let mut deleted = BTreeMap::<_, BTreeSet<PathBuf>>::new();
        for path in changes.deleted() {
            deleted.entry(path.parent()).or_default().insert(path.into());
        }
        let is_outermost =
            |path: &&&Path| !scratch.iter().any(|o| o != *path && path.starts_with(o));
        let mut pending: Vec<_> = scratch.iter().filter(is_outermost).map(PathBuf::from).collect();
        pending.retain(|top| files.directory(top).is_ok());
        let mut directories = Vec::new();
        while let Some(path) = pending.pop() {
            let status = real.entry(&path)?.status()?;
            // Its time also moves with each unrelated file that is added to it.
            if changed_at(&status) >= started
                && status.st_mode != files.entry(&path)?.status()?.st_mode
            {
                changed = Some(path.clone());
            }
            let deleted = deleted.get(&Some(&*path)).cloned().unwrap_or_default();
            let mut directory = Directory {
                digest: own_digest(&mut real, &path)?,
                path: Escaped(path),
                absent: Vec::new(),
                present: Vec::new(),
            };
            let written = files.children(&directory.path)?;
            for inner in written.iter().filter(|path| !deleted.contains(*path)).chain(&deleted) {
                let name = Escaped(inner.file_name().unwrap_or_default().into());
                match real.status(inner)? {
                    None => directory.absent.push(name),
                    Some(status)
                        if is_directory(&status)
                            && !deleted.contains(inner)
                            && files
                                .directory(inner)
                                .and_then(|it| tree::open_directory(it, "."))
                                .is_ok() =>
                    {
                        pending.push(inner.clone());
                    }
                    Some(_) => {
                        let (present, latest) = Present::record(&mut real, inner, name);
                        directory.present.push(present);
                        changed = changed.or((latest >= started).then(|| inner.clone()));
                    }
                }
            }
            directories.push(directory);
        }
        Ok((Self(directories), changed))
    }

    /// The first path that is no longer as it was.
    pub fn first_change(&self, scratch: &[&Path]) -> io::Result<Option<PathBuf>> {
        let mut real = Cursor::at("/".as_ref())?;
        Ok(self.0.iter().find_map(|directory| {
            let path = &directory.path;
            // The record may have come from another host.
            let is_ours = scratch.iter().any(|top| path.starts_with(top));
            match is_ours.then(|| directory.first_change(&mut real)) {
                Some(Ok(name)) => name.map(|name| path.join(name)),
                _ => Some(path.0.clone()),
            }
        }))
    }
}

impl Directory {
    /// Fails if it is the directory itself that has changed.
    fn first_change(&self, real: &mut Cursor) -> io::Result<Option<PathBuf>> {
        if own_digest(real, &self.path)? != self.digest {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let appeared = if self.absent.len() > LOOKED_UP {
            let names = tree::entries(real.directory(&self.path)?)?;
            let names: HashSet<&OsStr> = names.iter().map(AsRef::as_ref).collect();
            self.absent.iter().find(|name| names.contains(name.as_os_str()))
        } else {
            self.absent
                .iter()
                .find(|name| !matches!(real.status(&self.path.join(&name.0)), Ok(None)))
        };
        let altered = || {
            let mut present = self.present.iter();
            present
                .find(|it| !it.is_unchanged(real, &self.path.join(&it.name.0)))
                .map(|it| &it.name)
        };
        Ok(appeared.or_else(altered).map(|name| name.0.clone()))
    }
}

impl Present {
    /// Also gives the time of its latest change.
    fn record(real: &mut Cursor, path: &Path, name: Escaped) -> (Self, SystemTime) {
        let digest = whole_digest(real, path).ok();
        let Ok((stamp, latest)) = stamp(real, path) else {
            return (Self { name, digest: None, stamp: None }, SystemTime::UNIX_EPOCH);
        };
        let is_settled = latest + COARSEST_TIME < SystemTime::now() || digest.is_none();
        (Self { name, digest, stamp: is_settled.then_some(stamp) }, latest)
    }

    fn is_unchanged(&self, real: &mut Cursor, path: &Path) -> bool {
        (self.stamp.is_some() && stamp(real, path).ok().map(|(stamp, _)| stamp) == self.stamp)
            || (self.digest.is_some() && whole_digest(real, path).ok() == self.digest)
    }
}

fn own_digest(real: &mut Cursor, path: &Path) -> io::Result<String> {
    let entry = real.entry(path)?;
    Ok(tree::digest(entry, &entry.status()?)?.to_string())
}

fn whole_digest(real: &mut Cursor, top: &Path) -> io::Result<String> {
    let mut hasher = blake3::Hasher::new();
    real.walk(top, |path, entry, status| {
        hasher.update(path.as_os_str().as_bytes()).update(b"\0");
        hasher.update(tree::digest(entry, status)?.as_bytes());
        Ok(())
    })?;
    Ok(hasher.finalize().to_string())
}

/// Also gives the time of the latest change.
fn stamp(real: &mut Cursor, top: &Path) -> io::Result<(String, SystemTime)> {
    let mut hasher = blake3::Hasher::new();
    let mut latest = SystemTime::UNIX_EPOCH;
    real.walk(top, |_, _, status: &Stat| {
        latest = latest.max(changed_at(status));
        for number in
            [status.st_ino, status.st_size as u64, status.st_ctime as u64, status.st_ctime_nsec]
        {
            hasher.update(&number.to_le_bytes());
        }
        Ok(())
    })?;
    Ok((hasher.finalize().to_string(), latest))
}
