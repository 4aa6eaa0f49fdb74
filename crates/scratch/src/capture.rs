//! Finding what a set-up changed, and saving that as a layer.
//!
//! Only the tree that takes the writes is compared with how it began: an overlay's upper directory,
//! or else the whole copy. The files themselves are read through the view, where the overlay has
//! resolved its renames and its copies of metadata alone.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::Stat;
use unladen_host::mounts::SCRATCH_DIRECTORY;
use unladen_layers::Draft;
use unladen_tree::{
    self as tree, Cursor, Entry, INNER_PARENT, Metadata, blame, changed_at, is_directory,
    is_whiteout,
};

use crate::cover::Cover;
use crate::overlay::hiding_marks;

/// One cover, as it was when the set-up started.
pub(crate) struct Capture {
    /// Its index among the covers.
    cover: usize,
    view: Cursor,
    written: Cursor,
    /// It is an overlay that has no index.
    is_unindexed: bool,
    before: BTreeMap<PathBuf, State>,
    /// Sorted, so that a directory comes before its entries.
    changed: BTreeSet<PathBuf>,
    deleted: Vec<PathBuf>,
}

/// Contents are compared too, since a tmpfs moves no time for a write through a mapping.
#[derive(PartialEq)]
enum State {
    Whiteout,
    Directory { digest: [u8; 32], modified: (i64, u64), identity: Identity },
    Other { digest: [u8; 32], modified: (i64, u64), inode: u64, names: u64 },
}

/// What tells a directory from one that has taken its place, whose inode number may be the same.
#[derive(PartialEq)]
struct Identity {
    marks: Vec<Vec<u8>>,
    inode: u64,
    born: Option<SystemTime>,
}

impl Identity {
    fn of(entry: Entry<'_>, status: &Stat) -> Self {
        let born = entry.path().symlink_metadata().and_then(|it| it.created()).ok();
        Self { marks: hiding_marks(entry), inode: status.st_ino, born }
    }
}

impl State {
    fn of(entry: Entry<'_>, status: &Stat) -> io::Result<Self> {
        if is_whiteout(status) {
            return Ok(Self::Whiteout);
        }
        let digest = tree::digest(entry, status)?.into();
        let modified = (status.st_mtime, status.st_mtime_nsec);
        Ok(match is_directory(status) {
            true => Self::Directory { digest, modified, identity: Identity::of(entry, status) },
            // The field is narrower on AArch64.
            #[allow(clippy::useless_conversion)]
            false => Self::Other {
                digest,
                modified,
                inode: status.st_ino,
                names: status.st_nlink.into(),
            },
        })
    }
}

impl Capture {
    pub fn begin(index: usize, cover: &Cover, view: Cursor) -> io::Result<Self> {
        let top = &cover.region.path;
        let mut written =
            cover.upper().map_or_else(|| view.try_clone(), |upper| Cursor::new(upper, top))?;
        let mut before = BTreeMap::new();
        written.walk(top, |path, entry, status| {
            before.insert(path.into(), State::of(entry, status)?);
            Ok(())
        })?;
        Ok(Self {
            cover: index,
            view,
            written,
            is_unindexed: cover.unindexed_upper().is_some(),
            before,
            changed: BTreeSet::new(),
            deleted: Vec::new(),
        })
    }

    fn compare(&mut self, cover: &Cover, mounts: &[&Path]) -> io::Result<()> {
        let mut pending = vec![cover.region.path.clone()];
        while let Some(path) = pending.pop() {
            let is_merged = self.compare_one(&path).map_err(|cause| blame(&path, cause))?;
            if is_merged {
                let children = self.written.children(&path)?;
                let beneath =
                    self.before.range::<Path, _>((Bound::Excluded(&*path), Bound::Unbounded));
                let gone =
                    beneath.take_while(|(old, _)| old.starts_with(&path)).filter(|(old, state)| {
                        old.parent() == Some(&path)
                            && **state != State::Whiteout
                            && children.binary_search(old).is_err()
                    });
                self.deleted.extend(gone.map(|(old, _)| old.clone()));
                pending.extend(children.into_iter().filter(|child| !child.ends_with(INNER_PARENT)));
            }
        }
        // The kernel marks every new directory as opaque, whether or not it hides anything.
        let mut real = Cursor::new(&cover.region.real, &cover.region.path)?;
        self.deleted
            .retain(|path| !matches!(real.status(path), Ok(None)) || cover.stack.touches(path));
        self.add_other_names(cover, mounts)
    }

    /// Says whether it is a directory whose entries have to be compared in turn.
    fn compare_one(&mut self, path: &Path) -> io::Result<bool> {
        let entry = self.written.entry(path)?;
        let status = entry.status()?;
        let old = self.before.get(path);
        let is_same = match old {
            Some(old) => *old == State::of(entry, &status)?,
            None => false,
        };
        if is_whiteout(&status) {
            self.deleted.extend((!is_same).then(|| path.into()));
            return Ok(false);
        }
        let is_replaced = is_directory(&status)
            && match old {
                None => !hiding_marks(entry).is_empty(),
                Some(State::Directory { identity, .. }) => {
                    *identity != Identity::of(entry, &status)
                }
                Some(_) => true,
            };
        if is_replaced {
            self.deleted.push(path.into());
            self.view.walk(path, |inner, _, _| {
                self.changed.insert(inner.into());
                Ok(())
            })?;
        } else if !is_same {
            self.changed.insert(path.into());
        }
        Ok(is_directory(&status) && !is_replaced)
    }

    /// The view's status, but for the inode: with no index, only the upper directory knows which
    /// names are one file.
    fn status(&mut self, path: &Path) -> io::Result<Stat> {
        let mut status = self.view.entry(path)?.status()?;
        if !is_directory(&status)
            && self.is_unindexed
            && let Some(upper) = self.written.status(path)?
        {
            status.st_dev = u64::MAX;
            status.st_ino = upper.st_ino;
            status.st_nlink = upper.st_nlink;
        }
        Ok(status)
    }

    /// A change through one name of a file shows at the others, which the upper directory may lack.
    fn add_other_names(&mut self, cover: &Cover, mounts: &[&Path]) -> io::Result<()> {
        let mut unseen = HashMap::new();
        for path in self.changed.clone() {
            let status = self.status(&path)?;
            if !is_directory(&status) && status.st_nlink > 1 {
                let names = unseen.entry((status.st_dev, status.st_ino)).or_insert(status.st_nlink);
                *names = names.saturating_sub(1);
            }
        }
        unseen.retain(|_, names| *names > 0);
        // The view shows the times of an indexed file at each of its names.
        let times =
            |file: &Stat| (file.st_ctime, file.st_ctime_nsec, file.st_mtime, file.st_mtime_nsec);
        let indexed = cover.overlay.iter().flat_map(|overlay| overlay.indexed());
        let indexed: HashSet<_> = indexed.map(|file| times(&file)).collect();
        if unseen.is_empty() && indexed.is_empty() {
            return Ok(());
        }
        let mut pending = vec![cover.region.path.clone()];
        while let Some(path) = pending.pop() {
            // What cannot be read was out of the set-up's reach too.
            let Ok(status) = self.status(&path) else { continue };
            if is_directory(&status) {
                // A store holds the indexed files themselves.
                let is_seen = |inner: &PathBuf| !mounts.contains(&&**inner) && !is_store(inner);
                pending.extend(
                    self.view.children(&path).unwrap_or_default().into_iter().filter(is_seen),
                );
            } else if unseen.contains_key(&(status.st_dev, status.st_ino))
                || indexed.contains(&times(&status))
            {
                self.changed.insert(path);
            }
        }
        Ok(())
    }

    /// A real file that the set-up changed, and that was removed while it ran.
    fn vanished(&mut self, cover: &Cover, started: SystemTime) -> io::Result<Option<&PathBuf>> {
        let mut real = Cursor::new(&cover.region.real, &cover.region.path)?;
        let mut has_vanished = |path: &Path| {
            let parent = real.status(path.parent()?).ok()??;
            if changed_at(&parent) < started
                || real.status(path).ok()?.is_some()
                || cover.stack.touches(path)
            {
                return None;
            }
            let entry = self.written.entry(path).ok()?;
            let attributes = Metadata::read(entry, &entry.status().ok()?).ok()?.attributes;
            let was_copied_up = attributes
                .iter()
                .any(|(name, _)| name.as_encoded_bytes().ends_with(b".overlay.origin"));
            (was_copied_up || self.before.contains_key(path)).then_some(())
        };
        Ok(self.changed.iter().find(|path| has_vanished(path).is_some()))
    }

    /// Adds the directories of this cover that lead to `path`.
    fn add_parents(&mut self, top: &Path, path: &Path) {
        for parent in path.ancestors().skip(1).take_while(|parent| parent.starts_with(top)) {
            if self.changed.contains(parent) {
                continue;
            }
            if self
                .view
                .status(parent)
                .is_ok_and(|status| status.is_some_and(|it| is_directory(&it)))
            {
                self.changed.insert(parent.into());
            }
        }
    }
}

fn is_store(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(SCRATCH_DIRECTORY.as_bytes())
}

/// Whether a file of the store is a regular one that owes nothing to a lower directory.
fn is_whole(file: Entry<'_>) -> bool {
    let metadata = file.status().and_then(|status| Metadata::read(file, &status));
    metadata.is_ok_and(|it| {
        it.kind.is_file() && !it.attributes.iter().any(|(name, _)| tree::is_overlay_mark(name))
    })
}

/// Writes the changes to all `covers` into the draft, whose `directory` this is. Files are moved
/// there where they can be, so the scratch is of no use afterwards. `mounts` hide what is beneath them.
pub(crate) fn save(
    mut captures: Vec<Capture>,
    covers: &[Cover],
    mounts: &[&Path],
    draft: &Draft,
    directory: &OwnedFd,
) -> io::Result<()> {
    let mut touched = Vec::new();
    for capture in &mut captures {
        let cover = &covers[capture.cover];
        capture.compare(cover, mounts)?;
        capture
            .vanished(cover, draft.started)?
            .map(|path| draft.mark_outdated(path.display()))
            .transpose()?;
        let top = &cover.region.path;
        let mut inner: Vec<_> = capture.changed.iter().chain(&capture.deleted).cloned().collect();
        inner.dedup_by(|a, b| a.parent() == b.parent());
        inner.iter().for_each(|path| capture.add_parents(top, path));
        touched.extend((!inner.is_empty()).then_some(top));
    }
    let mut writer = draft.writer(directory)?;
    let mut deleted = Vec::new();
    // A cover comes before those inside it, so the directories on the way to those are its own.
    for mut capture in captures {
        let cover = &covers[capture.cover];
        let top = &cover.region.path;
        touched.iter().for_each(|inner| capture.add_parents(top, inner));
        deleted.append(&mut capture.deleted);
        let mut stored =
            cover.stored.as_ref().map(|stored| Cursor::new(stored, top)).transpose()?;
        for path in std::mem::take(&mut capture.changed) {
            let mut copy = || {
                writer.cursor().make_directories(path.parent().unwrap_or(&path))?;
                let status = capture.status(&path)?;
                let entry = capture.view.entry(&path)?;
                let metadata = Metadata::read(entry, &status)?;
                // As a lower directory, the layer would obey them.
                if metadata.attributes.iter().any(|(name, _)| tree::is_overlay_mark(name)) {
                    return Err(io::Error::other(
                        "a layer cannot hold an overlay's own attributes",
                    ));
                }
                let spare = stored.as_mut().and_then(|stored| stored.entry(&path).ok());
                writer.take(&path, entry, &status, metadata, spare.filter(|&file| is_whole(file)))
            };
            copy().map_err(|cause| blame(&path, cause))?;
        }
    }
    draft.complete(writer, deleted)
}
