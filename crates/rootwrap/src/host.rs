//! What filters need to know of the machine. Nothing here changes anything.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Access, access};

/// As in the kernel.
const MOST_LINKS: usize = 40;

/// An answer that is left out refuses.
pub trait Host {
    fn is_executable(&self, _file: &Path) -> bool {
        false
    }

    fn is_same_file(&self, _one: &Path, _other: &Path) -> bool {
        false
    }

    /// Absolute, with links and `..` resolved. Parts of it need not exist.
    fn real_path(&self, _path: &Path) -> Option<PathBuf> {
        None
    }

    /// The file that a process is running.
    fn program_of(&self, _pid: u32) -> Option<PathBuf> {
        None
    }

    /// Whether a directory of `PATH` has a program of this name.
    fn is_in_path(&self, _name: &OsStr) -> bool {
        false
    }

    /// Whether `PATH` lists the directory, in just this spelling.
    fn is_searched(&self, _directory: &OsStr) -> bool {
        false
    }
}

pub struct EmptyHost;

impl Host for EmptyHost {}

pub struct ThisHost;

impl Host for ThisHost {
    fn is_executable(&self, file: &Path) -> bool {
        access(file, Access::EXEC_OK).is_ok()
    }

    fn is_same_file(&self, one: &Path, other: &Path) -> bool {
        let identity = |path: &Path| path.metadata().map(|file| (file.dev(), file.ino())).ok();
        identity(one).is_some_and(|one| identity(other) == Some(one))
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        let mut real =
            if path.is_absolute() { "/".into() } else { std::env::current_dir().ok()? };
        follow(&mut real, path, &mut 0).map(|()| real)
    }

    fn program_of(&self, pid: u32) -> Option<PathBuf> {
        let link = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
        let link = before_nul(link.as_os_str().as_bytes());
        let program =
            Path::new(OsStr::from_bytes(link.strip_suffix(b" (deleted)").unwrap_or(link)));
        if program.is_file() {
            return Some(program.into());
        }
        // A package upgrade renames the old executable before it removes it.
        let mut command_line = String::new();
        let mut file = fs::File::open(format!("/proc/{pid}/cmdline")).ok()?;
        file.read_to_string(&mut command_line).ok()?;
        let first = Path::new(OsStr::from_bytes(before_nul(command_line.as_bytes())));
        let found = searched().into_iter().map(|directory| Path::new(&directory).join(first));
        let is_bare = !first.as_os_str().as_bytes().contains(&b'/');
        let mut found = found.filter(|file| is_bare && self.is_executable(file) && !file.is_dir());
        let named = found.next().unwrap_or_else(|| first.into());
        Some(if named.is_file() { named } else { program.into() })
    }

    fn is_in_path(&self, name: &OsStr) -> bool {
        let mut files = searched().into_iter().map(|directory| Path::new(&directory).join(name));
        files.any(|file| self.is_executable(&file) && !file.is_dir())
    }

    fn is_searched(&self, directory: &OsStr) -> bool {
        searched().iter().any(|listed| listed == directory)
    }
}

/// `None` also if it is empty, as Python would have it.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn searched() -> Vec<OsString> {
    variable("PATH").iter().flat_map(std::env::split_paths).map(PathBuf::into_os_string).collect()
}

fn before_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

/// Walks from `real` along `path`.
fn follow(real: &mut PathBuf, path: &Path, links: &mut usize) -> Option<()> {
    use ErrorKind::{InvalidInput, NotADirectory, NotFound};
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(real.pop()),
            _ => {
                real.push(part);
                match fs::read_link(&real) {
                    Ok(target) if *links < MOST_LINKS => {
                        *links += 1;
                        real.pop();
                        follow(real, &target, links)?;
                    }
                    Err(error)
                        if matches!(error.kind(), InvalidInput | NotFound | NotADirectory) => {}
                    _ => return None,
                }
            }
        }
    }
    Some(())
}
