//! Finding the wrappers of this host that have been switched.
//!
//! One in a usual directory is known by the original beside it. Any other has a link in our own.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::wrapper::{KEPT, Wrapper, is_there};

/// sudo's usual `secure_path`.
pub const DIRECTORIES: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
const LINKS: &str = "/var/lib/unladen-rootwrap";

/// Some may have gone back to Python since.
pub fn wrappers() -> BTreeSet<Wrapper> {
    let kept = DIRECTORIES
        .into_iter()
        .flat_map(files_in)
        .filter(|file| file.extension().is_some_and(|it| it == KEPT));
    let usual = kept.filter_map(|file| Wrapper::at(real(&file.with_extension("")).ok()?));
    usual.chain(remembered()).filter(|wrapper| is_there(&wrapper.path)).collect()
}

pub fn remembered() -> impl Iterator<Item = Wrapper> {
    files_in(LINKS).flat_map(fs::read_link).filter_map(|path| Wrapper::at(real(&path).ok()?))
}

fn files_in(directory: &str) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn has_link(wrapper: &Wrapper) -> bool {
    real(&wrapper.path).is_ok_and(|path| is_there(&link_to(&path)))
}

pub fn remember(wrapper: &Wrapper) -> io::Result<()> {
    let Some(link) = missing_link(wrapper) else { return Ok(()) };
    DirBuilder::new().recursive(true).mode(0o755).create(LINKS)?;
    symlink(real(&wrapper.path)?, link)
}

pub fn is_remembered(wrapper: &Wrapper) -> bool {
    missing_link(wrapper).is_none()
}

pub fn forget(wrapper: &Wrapper) {
    let _ = real(&wrapper.path).and_then(|path| fs::remove_file(link_to(&path)));
}

fn missing_link(wrapper: &Wrapper) -> Option<PathBuf> {
    let path = real(&wrapper.path).ok()?;
    let is_usual = DIRECTORIES.iter().any(|usual| path.parent() == Some(usual.as_ref()));
    Some(link_to(&path)).filter(|link| !is_usual && !is_there(link))
}

fn link_to(path: &Path) -> PathBuf {
    let digest = Sha256::digest(path.as_os_str().as_bytes());
    Path::new(LINKS).join(String::from_iter(digest[..8].iter().map(|byte| format!("{byte:02x}"))))
}

/// With the links of its directory resolved, but not its own.
pub fn real(path: &Path) -> io::Result<PathBuf> {
    let directory = std::path::absolute(path)?.with_file_name("").canonicalize()?;
    Ok(directory.join(path.file_name().unwrap_or_default()))
}
