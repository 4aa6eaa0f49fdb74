//! Making a tree of files with exact metadata, beneath one directory.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::copy::{copy_data, create_file};
use crate::cursor::Cursor;
use crate::metadata::Metadata;
use crate::walk::{self, Entry};

/// A smaller file is left to the final flush, which writes many at once.
const WRITTEN_EARLY: u64 = 256 << 10;

pub struct Writer {
    cursor: Cursor,
    /// The directory has files already, which give way to new ones.
    merges: bool,
    /// Their metadata is set last, since adding to one changes its times.
    directories: Vec<(PathBuf, Metadata)>,
    /// For each inode with several names, where the first one was copied to.
    copied: HashMap<(u64, u64), PathBuf>,
    totals: Totals,
}

#[derive(Debug, Default)]
pub struct Totals {
    pub files: u64,
    /// On the disk.
    pub bytes: u64,
    /// Each further name of a file, with its first one.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Writer {
    /// For an empty directory that will be flushed.
    pub fn new(cursor: Cursor) -> Self {
        Self {
            cursor,
            merges: false,
            directories: Vec::new(),
            copied: HashMap::new(),
            totals: Totals::default(),
        }
    }

    /// For a directory whose files give way to the new ones.
    pub fn merging(cursor: Cursor) -> Self {
        Self { merges: true, ..Self::new(cursor) }
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    pub fn cursor(&mut self) -> &mut Cursor {
        &mut self.cursor
    }

    /// Files whose `status` has the same inode become links to each other.
    pub fn copy(&mut self, path: &Path, from: Entry<'_>, status: &Stat) -> io::Result<()> {
        self.take(path, from, status, Metadata::read(from, status)?, None)
    }

    /// Like [`copy`](Self::copy). `spare` is the same file where nobody needs it any more, and is
    /// moved here if it is on the same mount.
    pub fn take(
        &mut self,
        path: &Path,
        from: Entry<'_>,
        status: &Stat,
        metadata: Metadata,
        spare: Option<Entry<'_>>,
    ) -> io::Result<()> {
        if !walk::is_directory(status) && status.st_nlink > 1 {
            let inode = (status.st_dev, status.st_ino);
            if let Some(first) = self.copied.get(&inode).cloned() {
                return self.link(path, &first);
            }
            self.copied.insert(inode, path.into());
        }
        if let Some(spare) = spare {
            let at = self.cursor.entry(path)?;
            if fs::renameat(spare.directory, spare.name, at.directory, at.name).is_ok() {
                self.totals.files += 1;
                self.totals.bytes += status.st_blocks as u64 * 512;
                if status.st_size as u64 >= WRITTEN_EARLY {
                    unladen_sys::flush::start_writing(at.open()?.as_fd());
                }
                return Ok(());
            }
        }
        self.add(path, metadata, |file| copy_data(&from.open()?, file))
    }

    /// `fill` writes the data of a regular file.
    pub fn add(
        &mut self,
        path: &Path,
        metadata: Metadata,
        fill: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        self.totals.files += 1;
        let at = self.cursor.entry(path)?;
        let is_directory = metadata.kind.is_dir();
        if is_directory && at.status().is_ok_and(|old| walk::is_directory(&old)) {
            self.directories.push((path.into(), metadata));
            return Ok(());
        }
        if self.merges {
            walk::remove(at.directory, at.name)?;
        }
        match metadata.kind {
            FileType::Directory => {
                fs::mkdirat(at.directory, at.name, Mode::RWXU)?;
                self.totals.bytes += 4096;
                self.directories.push((path.into(), metadata));
                return Ok(());
            }
            FileType::RegularFile => {
                let file = create_file(at)?;
                fill(&file)?;
                let bytes = fs::fstat(&file)?.st_blocks as u64 * 512;
                self.totals.bytes += bytes;
                if !self.merges && bytes >= WRITTEN_EARLY {
                    unladen_sys::flush::start_writing(file.as_fd());
                }
            }
            FileType::Symlink => fs::symlinkat(&metadata.target, at.directory, at.name)?,
            kind => fs::mknodat(at.directory, at.name, kind, Mode::empty(), metadata.device)?,
        }
        metadata.apply(at, self.merges)
    }

    /// Makes `path` another name of `first`.
    pub fn link(&mut self, path: &Path, first: &Path) -> io::Result<()> {
        let source = self.cursor.entry(first)?;
        let directory = source.directory.try_clone_to_owned()?;
        let name = source.name.to_owned();
        let at = self.cursor.entry(path)?;
        if self.merges {
            walk::remove(at.directory, at.name)?;
        }
        let link = || fs::linkat(&directory, &name, at.directory, at.name, AtFlags::empty());
        match link() {
            // An overlay links a lower file whose path is long only once it has copied its data.
            Err(Errno::XDEV) => {
                fs::openat(&directory, &name, OFlags::WRONLY | OFlags::NOFOLLOW, Mode::empty())?;
                link()?;
            }
            linked => linked?,
        }
        self.totals.files += 1;
        self.totals.links.push((path.into(), first.into()));
        Ok(())
    }

    /// Has a directory end up as it is now, whatever is added to it or removed.
    pub fn preserve(&mut self, directory: &Path) -> io::Result<()> {
        let entry = self.cursor.entry(directory)?;
        self.directories.push((directory.into(), Metadata::read(entry, &entry.status()?)?));
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Totals> {
        for (path, metadata) in self.directories.iter().rev() {
            let applied = self.cursor.entry(path).and_then(|at| metadata.apply(at, true));
            applied.map_err(|cause| walk::blame(path, cause))?;
        }
        Ok(self.totals)
    }
}
