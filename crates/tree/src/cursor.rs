//! Finding paths beneath one directory, through no symbolic link and no `..`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, Stat, openat};
use rustix::io::Errno;
use unladen_host::batch_flush;

use crate::walk::{self, DEEPEST, Entry};

/// It keeps the directories of the last path open, so paths in a tree's order cost little, and a
/// path may be of any length.
pub struct Cursor {
    top: OwnedFd,
    /// What the paths call `top`.
    base: PathBuf,
    open: Vec<(OsString, OwnedFd)>,
}

impl Cursor {
    pub fn new(top: impl AsFd, base: impl Into<PathBuf>) -> io::Result<Self> {
        Ok(Self { top: top.as_fd().try_clone_to_owned()?, base: base.into(), open: Vec::new() })
    }

    /// A cursor for which `directory` is `/`.
    pub fn at(directory: &Path) -> io::Result<Self> {
        Self::new(walk::open_directory(CWD, directory)?, "/")
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Self::new(&self.top, &self.base)
    }

    pub fn directory(&mut self, path: &Path) -> io::Result<BorrowedFd<'_>> {
        self.descend(path, false)
    }

    /// Like `mkdir -p`.
    pub fn make_directories(&mut self, path: &Path) -> io::Result<BorrowedFd<'_>> {
        self.descend(path, true)
    }

    /// The entry need not exist, but its directory must.
    pub fn entry<'a>(&'a mut self, path: &'a Path) -> io::Result<Entry<'a>> {
        match path.parent().zip(path.file_name()) {
            Some((parent, name)) if path != self.base => {
                Ok(Entry { directory: self.directory(parent)?, name })
            }
            _ => Ok(Entry { directory: self.directory(path)?, name: OsStr::new(".") }),
        }
    }

    /// `None` if nothing is there, or something on the way is no directory.
    pub fn status(&mut self, path: &Path) -> io::Result<Option<Stat>> {
        use io::ErrorKind::{NotADirectory, NotFound};
        match self.entry(path).and_then(Entry::status) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
            status => status.map(Some),
        }
    }

    /// The paths in a directory, sorted.
    pub fn children(&mut self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let mut names = walk::entries(self.directory(path)?)?;
        names.sort_unstable();
        Ok(names.into_iter().map(|name| path.join(name)).collect())
    }

    /// Shows `visitor` what is at `top` and all beneath it, sorted, a directory before its entries.
    pub fn walk(
        &mut self,
        top: &Path,
        mut visitor: impl FnMut(&Path, Entry<'_>, &Stat) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut pending = vec![top.to_owned()];
        while let Some(path) = pending.pop() {
            let mut visit = || {
                let entry = self.entry(&path)?;
                let status = entry.status()?;
                visitor(&path, entry, &status)?;
                if walk::is_directory(&status) {
                    pending.extend(self.children(&path)?.into_iter().rev());
                }
                Ok(())
            };
            visit().map_err(|cause| walk::blame(&path, cause))?;
        }
        Ok(())
    }

    /// Puts all beneath `top` on disk. It uses threads.
    pub fn flush(&mut self, top: &Path) -> io::Result<()> {
        let flush = |files: &mut Vec<File>| {
            let failures = batch_flush::flush_all(&Vec::from_iter(files.iter().map(AsFd::as_fd)));
            files.clear();
            failures.into_iter().next().map_or(Ok(()), |(_, cause)| Err(cause))
        };
        let most = crate::copy::flushed_together();
        let mut files = Vec::new();
        self.walk(top, |_, entry, status| {
            // The other kinds cannot be opened, and go with their directory.
            if matches!(
                FileType::from_raw_mode(status.st_mode),
                FileType::RegularFile | FileType::Directory
            ) {
                files.push(entry.open()?);
            }
            if files.len() < most { Ok(()) } else { flush(&mut files) }
        })?;
        flush(&mut files)
    }

    fn descend(&mut self, path: &Path, makes: bool) -> io::Result<BorrowedFd<'_>> {
        let outside = || io::Error::other("the path leads out of its directory");
        let mut depth = 0;
        for component in path.strip_prefix(&self.base).map_err(|_| outside())?.components() {
            let Component::Normal(name) = component else { return Err(outside()) };
            if depth == DEEPEST {
                return Err(walk::too_deep());
            }
            if self.open.get(depth).is_none_or(|(open, _)| open != name) {
                self.open.truncate(depth);
                let parent = self.deepest();
                if makes {
                    match rustix::fs::mkdirat(parent, name, Mode::RWXU) {
                        Err(Errno::EXIST) => {}
                        made => made?,
                    }
                }
                let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                self.open.push((name.into(), openat(parent, name, flags, Mode::empty())?));
            }
            depth += 1;
        }
        // The caller may be about to remove what lies deeper.
        self.open.truncate(depth);
        Ok(self.deepest())
    }

    fn deepest(&self) -> BorrowedFd<'_> {
        self.open.last().map_or(self.top.as_fd(), |(_, directory)| directory.as_fd())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_out() {
        let temporary = tempfile::tempdir().unwrap();
        let top = temporary.path().join("top");
        std::fs::create_dir_all(top.join("real")).unwrap();
        std::os::unix::fs::symlink("..", top.join("link")).unwrap();
        let mut cursor = Cursor::at(&top).unwrap();
        for path in ["/link/f", "/../f", "/real/../../f", "/real/..", "real/f", ""] {
            assert!(cursor.entry(path.as_ref()).is_err(), "{path}");
        }
        assert!(cursor.make_directories("/link/made".as_ref()).is_err());
        assert!(cursor.status("/link/top".as_ref()).unwrap().is_none());
        assert_eq!(cursor.entry("/real/f".as_ref()).unwrap().name, "f");
    }
}
