//! Replacing one real path atomically and durably: a copy beside it is flushed, then exchanged.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{AtFlags, RenameFlags, fsync, renameat, renameat_with, statat, unlinkat};
use rustix::io::Errno;
use unladen_sys::flush;

use super::copy::{Copier, Entry};
use super::layer::Layer;
use super::tree;
use crate::error::{Context, Result};

/// A temporary name in a real directory: first a new version's, and then the old one's.
pub(super) struct Leftover {
    pub parent: Rc<OwnedFd>,
    pub path: PathBuf,
}

impl Leftover {
    fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    pub fn remove(&self) -> Result<()> {
        tree::remove(self.parent.as_fd(), self.name())
            .advise(format_args!("cannot remove {}", self.path.display()), "do so by hand")
    }
}

pub(super) struct Staged<'a> {
    pub path: &'a Path,
    pub leftover: Leftover,
    layer: &'a Layer,
}

/// A real directory made because only the job had it.
struct NewParent<'a> {
    within: Rc<OwnedFd>,
    name: &'a OsStr,
    directory: Rc<OwnedFd>,
    model: OwnedFd,
}

#[derive(Default)]
pub(super) struct Stager<'a> {
    /// One for all paths, so that hard links between them hold.
    copier: Copier,
    new_parents: Vec<NewParent<'a>>,
}

impl<'a> Stager<'a> {
    /// Copies the job's version of `path`, if it has one, and then has `verify` approve the copy.
    pub fn stage(
        &mut self,
        path: &'a Path,
        layer: &'a Layer,
        verify: impl FnOnce() -> Result<()>,
    ) -> Result<Option<Staged<'a>>> {
        let (Some(parents), Some(name)) = (layer.relative(path).parent(), path.file_name()) else {
            return Ok(None);
        };
        let sources = match open_parents(&layer.view, parents, name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            sources => sources.context("cannot reach it on the scratch")?,
        };
        let mut parent = layer.region.real.clone();
        for (name, model) in parents.iter().zip(&sources[1..]) {
            parent =
                self.open_or_make(parent, name, model).context("cannot reach its real place")?;
        }
        let leftover =
            Leftover { parent, path: path.with_file_name(tree::unique_name(".unladen-keep")) };
        let from = Entry { directory: sources[sources.len() - 1].as_fd(), name };
        self.copier.flushes_each = !layer.region.is_on_disk;
        self.copier.withholds_privilege = layer.is_distrusted;
        self.copier.unindexed_upper = layer.unindexed_upper();
        let copied = self.copier.copy(from, path, &leftover.parent, leftover.name());
        if let Err(error) = verify().and(copied) {
            let _ = leftover.remove();
            return Err(error);
        }
        Ok(Some(Staged { path, leftover, layer }))
    }

    fn open_or_make(
        &mut self,
        within: Rc<OwnedFd>,
        name: &'a OsStr,
        model: &OwnedFd,
    ) -> io::Result<Rc<OwnedFd>> {
        match open_parent(&within, name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let (model, directory) =
                    (model.try_clone()?, Rc::new(tree::make_directory(&within, name)?));
                self.new_parents.push(NewParent {
                    within,
                    name,
                    directory: directory.clone(),
                    model,
                });
                Ok(directory)
            }
            opened => opened.map(Rc::new),
        }
    }

    /// Removes the new directories that stayed empty. The rest get their modes only now, since
    /// those may forbid writing.
    pub fn finish_parents(&mut self) -> io::Result<()> {
        while let Some(NewParent { within, name, directory, model }) = self.new_parents.pop() {
            if unlinkat(&within, name, AtFlags::REMOVEDIR).is_err() {
                self.copier.copy_metadata(model.as_fd(), directory.as_fd())?;
                fsync(&directory)?;
                fsync(&within)?;
            }
        }
        Ok(())
    }

    /// See [`Copier::withheld`].
    pub fn withheld(&self) -> u64 {
        self.copier.withheld
    }

    /// See [`Copier::inexact`].
    pub fn inexact(&self) -> u64 {
        self.copier.inexact
    }
}

/// Opens `top` and each directory of `parents`, and checks that the last one holds `name`.
fn open_parents(top: &OwnedFd, parents: &Path, name: &OsStr) -> io::Result<Vec<OwnedFd>> {
    let mut opened = vec![top.try_clone()?];
    for parent in parents {
        opened.push(open_parent(&opened[opened.len() - 1], parent)?);
    }
    statat(&opened[opened.len() - 1], name, AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(opened)
}

fn open_parent(directory: &OwnedFd, name: &OsStr) -> io::Result<OwnedFd> {
    tree::open_directory(directory, name).map_err(|error| match Errno::from_io_error(&error) {
        Some(Errno::NOTDIR | Errno::LOOP) => {
            io::Error::other(format!("{} is a symbolic link or a file", name.display()))
        }
        _ => error,
    })
}

impl Staged<'_> {
    pub fn publish(&self) -> Result<()> {
        let (parent, temporary) = (&self.leftover.parent, self.leftover.name());
        let name = self.path.file_name().unwrap_or_default();
        if self.layer.region.is_on_disk {
            flush::filesystem(self.layer.region.real.as_fd()).context("cannot flush the copy")?;
        }
        let exchange = || renameat_with(parent, temporary, parent, name, RenameFlags::EXCHANGE);
        let exchanged = exchange();
        match exchanged {
            // There is no old one, or no exchange on this filesystem. A file needs none.
            Err(Errno::NOENT | Errno::INVAL) => renameat(parent, temporary, parent, name),
            other => other,
        }
        .context("cannot put the copy in its place in one step")?;
        fsync(parent).context("cannot flush its directory").inspect_err(|_| {
            if exchanged.is_ok() {
                let _ = exchange();
            }
        })
    }
}
