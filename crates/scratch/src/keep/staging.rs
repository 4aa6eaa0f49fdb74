//! Replacing one real path atomically and durably: a copy beside it is flushed, then exchanged.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{
    AtFlags, Mode, RenameFlags, fchmod, fstat, fsync, renameat, renameat_with, statat, unlinkat,
};
use rustix::io::Errno;
use unladen_host::{Context, Result};

use super::aside;
use super::policy::Reason;
use super::temporary::Temporary;
use crate::cover::Cover;
use unladen_tree as tree;
use unladen_tree::Entry;
use unladen_tree::copy::Copier;

/// Where the job's version is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// As the job saw it.
    View,
    /// Only what it wrote, from the overlay's upper directory.
    Changes,
}

/// A flushed copy of the job's version, beside its place.
pub(super) struct Staged<'a> {
    pub path: &'a Path,
    pub temporary: Temporary,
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
    /// Copies the job's version of `path`, if it has one.
    pub fn stage(
        &mut self,
        path: &'a Path,
        cover: &Cover,
        source: Source,
    ) -> Result<Option<Staged<'a>>> {
        let (parents, name) = split(cover.relative(path));
        let top = cover.upper().filter(|_| source == Source::Changes).unwrap_or(&cover.view);
        let sources = match open_parents(top, parents, name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            sources => sources.context("cannot reach it on the scratch")?,
        };
        let mut parent = cover.region.real.clone();
        for (name, model) in parents.iter().zip(&sources[1..]) {
            parent =
                self.open_or_make(parent, name, model).context("cannot reach its real place")?;
        }
        let temporary = Temporary::reserve(parent, split(path).0);
        let from = Entry { directory: sources[sources.len() - 1].as_fd(), name };
        self.copier.flushes = true;
        self.copier.reads_upper = source == Source::Changes;
        self.copier.withholds_privilege = cover.is_distrusted;
        self.copier.unindexed_upper = cover.unindexed_upper();
        if let Err(error) = self.copier.copy(from, path, &temporary.parent, temporary.name()) {
            let _ = temporary.remove();
            return Err(error);
        }
        Ok(Some(Staged { path, temporary }))
    }

    /// Reserves the name that the real `path` will have while it is removed.
    pub fn stage_removal(&self, path: &'a Path, cover: &Cover) -> Result<Staged<'a>> {
        let (parents, name) = split(cover.relative(path));
        let opened = open_parents(&cover.region.real, parents, name);
        let parent =
            opened.context("cannot reach its real place")?.pop().expect("the top is there");
        Ok(Staged { path, temporary: Temporary::reserve(parent.into(), split(path).0) })
    }

    fn open_or_make(
        &mut self,
        within: Rc<OwnedFd>,
        name: &'a OsStr,
        model: &OwnedFd,
    ) -> io::Result<Rc<OwnedFd>> {
        match open_parent(&within, name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let directory = match tree::make_directory(&within, name) {
                    // Another run has just made it.
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                        return open_parent(&within, name).map(Rc::new);
                    }
                    made => Rc::new(made?),
                };
                // So that it is of use to others even if we are killed.
                fchmod(&directory, Mode::from_raw_mode(fstat(model)?.st_mode) | Mode::RWXU)?;
                let model = model.try_clone()?;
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

    /// What the copies lack.
    pub fn notices(&self) -> Vec<String> {
        let Copier { inexact, withheld, .. } = self.copier;
        let mut notices = Vec::new();
        if inexact > 0 {
            notices.push(format!(
                "{inexact} kept files lack their owner, set-id bits or extended attributes, which \
                 this user or filesystem cannot give them"
            ));
        }
        if withheld > 0 {
            notices.push(format!(
                "the set-id bits, capabilities or device nodes of {withheld} files were not kept, \
                 since a storage server could have forged them; to keep them, add trust=true to \
                 --scratch"
            ));
        }
        notices
    }
}

/// A kept path's directory and its name.
fn split(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default())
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
    /// Puts the copy in place, and returns the name that any old version then has.
    pub fn replace(self) -> Result<Temporary> {
        let parent = &self.temporary.parent;
        let temporary = self.temporary.name();
        let name = split(self.path).1;
        let exchange = || renameat_with(parent, temporary, parent, name, RenameFlags::EXCHANGE);
        let exchanged = exchange();
        let placed = match exchanged {
            // There is no old one, or no exchange on this filesystem. A file needs none.
            Err(Errno::NOENT | Errno::INVAL) => renameat(parent, temporary, parent, name),
            other => other,
        };
        let flushed = placed
            .context("cannot put the copy in its place in one step")
            .and_then(|()| self.flush());
        if let Err(error) = flushed {
            if exchanged.is_err() || exchange().is_ok() {
                let _ = self.temporary.remove();
            }
            return Err(error);
        }
        Ok(self.temporary)
    }

    /// Takes the old version away in one step, and returns the name that it then has.
    pub fn remove_old(self) -> Result<Temporary> {
        let parent = &self.temporary.parent;
        renameat(parent, split(self.path).1, parent, self.temporary.name())
            .context("cannot remove it as the job did")?;
        self.flush().map(|()| self.temporary)
    }

    /// Gives the copy a lasting name beside the path, and returns that.
    pub fn set_aside(self, reason: Reason) -> Result<PathBuf> {
        let parent = &self.temporary.parent;
        let name = split(self.path).1;
        if matches!(reason, Reason::JobFailed | Reason::Doubtful(_)) {
            aside::remove_oldest_failed(parent, name);
        }
        let aside = std::iter::repeat_with(|| aside::name_for(name, reason))
            .find(|aside| statat(parent, aside, AtFlags::SYMLINK_NOFOLLOW).is_err())
            .expect("the names have no end");
        renameat(parent, self.temporary.name(), parent, &aside)
            .context("cannot put the job's version beside it")
            .inspect_err(|_| drop(self.temporary.remove()))?;
        self.flush().map(|()| self.path.with_file_name(aside))
    }

    fn flush(&self) -> Result<()> {
        fsync(&self.temporary.parent).context("cannot flush its directory")
    }
}
