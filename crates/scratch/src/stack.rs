//! The layers of one run, as the lower directories of an overlay or copied onto a scratch.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;

use unladen_host::{Context, Result};
use unladen_layers::Layer;
use unladen_tree::{self as tree, Cursor, Writer, blame, is_directory};

/// The last one is on top.
#[derive(Default)]
pub(crate) struct Stack(Vec<Opened>);

struct Opened {
    layer: Rc<Layer>,
    files: OwnedFd,
}

impl Stack {
    /// An overlay takes only what was opened in its own mount namespace.
    pub fn open(layers: &[Rc<Layer>]) -> Result<Self> {
        let open = |layer: &Rc<Layer>| {
            let files = layer.files()?.directory("/".as_ref())?.try_clone_to_owned()?;
            Ok(Opened { layer: layer.clone(), files })
        };
        // The top directory of an empty one is no version of `/`.
        let layers = layers.iter().filter(|layer| !layer.changes.is_empty());
        layers.map(open).collect::<io::Result<_>>().map(Self).context("cannot open a layer")
    }

    /// Whether a layer has changed anything at, above or beneath `path`.
    pub fn touches(&self, path: &Path) -> bool {
        self.0.iter().any(|opened| opened.touches(path))
    }

    /// The topmost version of a directory or a regular file.
    pub fn version_of(&self, path: &Path, is_directory: bool) -> Option<File> {
        self.0.iter().rev().find_map(|opened| {
            let file = opened.cursor().ok()?.entry(path).ok()?.open().ok()?;
            let kind = file.metadata().ok()?.file_type();
            (if is_directory { kind.is_dir() } else { kind.is_file() }).then_some(file)
        })
    }

    /// The lower directories for an overlay on `top`, the topmost first.
    ///
    /// Each layer's deletions are made into whiteouts in `home`, just beneath its own files. There
    /// one also makes a directory of the layer opaque, since a look-up stops at it.
    pub fn lowers(&self, top: &Path, home: &OwnedFd) -> io::Result<Vec<OwnedFd>> {
        let mut lowers = Vec::new();
        for (number, opened) in self.0.iter().enumerate().rev() {
            let Some(files) = opened.directory(top) else { continue };
            lowers.push(files);
            if opened.deleted_beneath(top).next().is_some() {
                let whiteouts = tree::make_directory(home, format!("deleted-{number}"))?;
                let mut cursor = Cursor::new(&whiteouts, top)?;
                for path in opened.deleted_beneath(top) {
                    cursor.make_directories(path.parent().unwrap_or(top))?;
                    tree::make_whiteout(cursor.entry(path)?)?;
                }
                lowers.push(whiteouts);
            }
        }
        Ok(lowers)
    }

    /// Makes each layer's changes anew, in the `view` of `top`. Nothing may be mounted beneath that.
    pub fn copy_onto(&self, top: &Path, view: &OwnedFd) -> io::Result<()> {
        for opened in self.0.iter().filter(|opened| opened.directory(top).is_some()) {
            let mut writer = Writer::merging(Cursor::new(view, top)?);
            for path in opened.deleted_beneath(top) {
                if writer.cursor().status(path)?.is_some() {
                    let entry = writer.cursor().entry(path)?;
                    tree::remove(entry.directory, entry.name)
                        .map_err(|cause| blame(path, cause))?;
                }
            }
            opened.cursor()?.walk(top, |path, entry, status| writer.copy(path, entry, status))?;
            writer.finish()?;
        }
        Ok(())
    }

    /// Links the layers' hard links anew, for an overlay that has no index and would split them.
    pub fn relink(&self, top: &Path, view: &OwnedFd) -> io::Result<()> {
        for (number, opened) in self.0.iter().enumerate() {
            let mut links = opened.layer.links()?;
            // A layer that changes one name of a file holds all of them.
            let is_current = |path: &Path| {
                path.starts_with(top)
                    && !self.0[number + 1..].iter().any(|later| later.touches(path))
            };
            links.retain(|(name, first)| is_current(name) && is_current(first));
            let mut writer = Writer::merging(Cursor::new(view, top)?);
            for parent in BTreeSet::from_iter(links.iter().filter_map(|(name, _)| name.parent())) {
                writer.preserve(parent)?;
            }
            for (name, first) in &links {
                writer.link(name, first).map_err(|cause| blame(name, cause))?;
            }
            writer.finish()?;
        }
        Ok(())
    }
}

impl Opened {
    fn cursor(&self) -> io::Result<Cursor> {
        Cursor::new(self.files.as_fd(), "/")
    }

    fn directory(&self, path: &Path) -> Option<OwnedFd> {
        self.cursor().ok()?.directory(path).ok()?.try_clone_to_owned().ok()
    }

    fn deleted_beneath(&self, top: &Path) -> impl Iterator<Item = &Path> {
        self.layer.changes.deleted().filter(move |path| path.starts_with(top) && *path != top)
    }

    fn touches(&self, path: &Path) -> bool {
        let Ok(mut files) = self.cursor() else { return true };
        let nearest = path.ancestors().find_map(|part| Some((part, files.status(part).ok()??)));
        nearest.is_some_and(|(part, status)| part == path || !is_directory(&status))
            || self.layer.changes.deleted().any(|deleted| path.starts_with(deleted))
    }
}
