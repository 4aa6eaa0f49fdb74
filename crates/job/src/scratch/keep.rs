//! `--keep`: replacing a real path with the job's version of it, atomically and durably.
//!
//! Each path is copied beside its destination, flushed, and exchanged with the old one, which is
//! removed only when the exchange is on disk.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;

use rustix::fs::{AtFlags, RenameFlags, fsync, renameat, renameat_with, statat};
use rustix::io::Errno;
use unladen_sys::flush;

use super::copy::{Copier, Entry};
use super::layer::Layer;
use super::{Scratches, tree};
use crate::error::{Context, Error, Result};
use crate::report::Report;
use crate::setup::Setup;

/// A finished copy under a temporary name. Whatever has that name at the end is removed.
struct Staged<'a> {
    path: &'a Path,
    layer: &'a Layer,
    parent: Rc<OwnedFd>,
    temporary: OsString,
}

pub(super) fn copy_out(scratches: &Scratches, setup: &Setup, report: &mut Report) {
    let mut changed = Vec::new();
    for path in &setup.keep {
        match scratches.layer_to_keep(path) {
            Ok(layer) if layer.is_untouched(relative(path, layer)) => not_produced(path, report),
            Ok(layer) => changed.push((path.as_path(), layer)),
            Err(error) => report.errors.push(error),
        }
    }
    let Some(user) = &setup.user else { return replace_all(&changed, report) };
    let acted = user.acting_as(|| replace_all(&changed, report));
    report.errors.extend(acted.context("cannot take on the rights of --user for --keep").err());
}

fn replace_all(paths: &[(&Path, &Layer)], report: &mut Report) {
    let mut copier = Copier::default();
    // All are copied before any is renamed, so that links between them can be made.
    let mut copies = Vec::new();
    for &(path, layer) in paths {
        match stage(path, layer, &mut copier) {
            Ok(Some(staged)) => copies.push(staged),
            Ok(None) => not_produced(path, report),
            Err(error) => report.errors.push(not_kept(path, error)),
        }
    }
    for staged in copies {
        let path = staged.path;
        match staged.publish() {
            Ok(()) => report.kept.push(path.to_string_lossy().into_owned()),
            Err(error) => report.errors.push(not_kept(path, error)),
        }
        let left = path.with_file_name(&staged.temporary);
        let removed = staged
            .discard()
            .advise(format_args!("cannot remove {}", left.display()), "do so by hand");
        report.notices.extend(removed.err().map(|error| error.to_string()));
    }
    if copier.inexact > 0 {
        report.notices.push(format!(
            "{} kept files lack their owner, set-id bits or extended attributes, which this user \
             or filesystem cannot give them",
            copier.inexact
        ));
    }
}

fn not_produced(path: &Path, report: &mut Report) {
    let path = path.display();
    report.notices.push(format!("the job did not produce {path}, so it stays as it was"));
}

fn not_kept(path: &Path, cause: Error) -> Error {
    Error::new(format_args!("{} was not kept and stays as it was: {cause}", path.display()))
}

fn relative<'a>(path: &'a Path, layer: &Layer) -> &'a Path {
    path.strip_prefix(&layer.region.path).unwrap_or(path)
}

/// Returns `None` if the job left nothing at `path`.
fn stage<'a>(path: &'a Path, layer: &'a Layer, copier: &mut Copier) -> Result<Option<Staged<'a>>> {
    let (Some(parents), Some(name)) = (relative(path, layer).parent(), path.file_name()) else {
        return Ok(None);
    };
    let sources = match open_parents(&layer.view, parents, name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        sources => sources.context("cannot reach it on the scratch")?,
    };
    copier.flushes_each = !layer.region.is_on_disk;
    copier.unindexed_upper = layer.unindexed_upper();
    let mut parent = layer.region.real.clone();
    for (name, source) in parents.iter().zip(&sources[1..]) {
        let opened = open_or_recreate(&parent, name, source, copier);
        parent = Rc::new(opened.context("cannot reach its real directory")?);
    }
    let staged = Staged { path, layer, parent, temporary: tree::unique_name(".unladen-keep") };
    let from = Entry { directory: sources[sources.len() - 1].as_fd(), name };
    match copier.copy(from, path, &staged.parent, &staged.temporary) {
        Ok(()) => Ok(Some(staged)),
        Err(error) => {
            let _ = staged.discard();
            Err(error)
        }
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

/// Opens a real directory, first making it like `model` if only the job had it.
fn open_or_recreate(
    parent: &OwnedFd,
    name: &OsStr,
    model: &OwnedFd,
    copier: &mut Copier,
) -> io::Result<OwnedFd> {
    match open_parent(parent, name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let directory = tree::make_directory(parent, name)?;
            copier.copy_metadata(model.as_fd(), directory.as_fd())?;
            fsync(parent)?;
            Ok(directory)
        }
        opened => opened,
    }
}

impl Staged<'_> {
    fn publish(&self) -> Result<()> {
        let name = self.path.file_name().unwrap_or_default();
        if self.layer.region.is_on_disk {
            flush::filesystem(self.layer.region.real.as_fd()).context("cannot flush the copy")?;
        }
        let rename =
            |flags| renameat_with(&self.parent, &self.temporary, &self.parent, name, flags);
        let exchanged = rename(RenameFlags::EXCHANGE);
        match exchanged {
            // There is no old one, or no exchange on this filesystem. A file needs none.
            Err(Errno::NOENT | Errno::INVAL) => {
                renameat(&self.parent, &self.temporary, &self.parent, name)
            }
            other => other,
        }
        .context("cannot put the copy in its place in one step")?;
        fsync(&self.parent).context("cannot flush its directory").inspect_err(|_| {
            if exchanged.is_ok() {
                let _ = rename(RenameFlags::EXCHANGE);
            }
        })
    }

    fn discard(self) -> io::Result<()> {
        tree::remove(self.parent.as_fd(), &self.temporary)
    }
}
