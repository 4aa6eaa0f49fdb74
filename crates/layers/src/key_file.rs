//! What `--key-file` adds to a key: names and contents, and not the times or owners of a checkout.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use unladen_tree::{DEEPEST, INNER_PARENT, blame, too_deep};

/// From a pipe or a command, which could go on for ever.
pub const MOST_PIPED_BYTES: u64 = 64 << 20;

/// The layers' own directory is left out, since each run changes it.
pub fn digest_key_file(path: &Path, layers: &Path) -> io::Result<[u8; 32]> {
    let mut hasher = blake3::Hasher::new();
    let kind = fs::metadata(path)?.file_type();
    if kind.is_fifo() || kind.is_char_device() {
        hasher.update_reader(File::open(path)?.take(MOST_PIPED_BYTES + 1))?;
        if hasher.count() > MOST_PIPED_BYTES {
            return Err(io::Error::other("it gives more than 64 MiB"));
        }
    } else {
        add(&mut hasher, &path.canonicalize()?, layers, &mut Vec::new())?;
    }
    Ok(hasher.finalize().into())
}

/// A link counts for its text, and for what the set-up would read through it.
fn add(
    hasher: &mut blake3::Hasher,
    path: &Path,
    layers: &Path,
    entered: &mut Vec<(u64, u64)>,
) -> io::Result<()> {
    let at_fault = |cause| blame(path, cause);
    let target = path.read_link().ok();
    hasher.update(target.as_deref().map_or(&[][..], |to| to.as_os_str().as_bytes())).update(b"\0");
    let metadata = match fs::metadata(path) {
        Err(_) if target.is_some() => return Ok(()),
        metadata => metadata.map_err(at_fault)?,
    };
    let inode = (metadata.dev(), metadata.ino());
    if metadata.is_file() {
        let mut contents = blake3::Hasher::new();
        File::open(path).and_then(|file| contents.update_reader(file)).map_err(at_fault)?;
        let kind = if metadata.mode() & 0o100 == 0 { b"f" } else { b"x" };
        hasher.update(kind).update(contents.finalize().as_bytes());
    } else if metadata.is_dir() && !entered.contains(&inode) {
        if entered.len() == DEEPEST {
            return Err(at_fault(too_deep()));
        }
        let entries = fs::read_dir(path).map_err(at_fault)?;
        let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.retain(|inner| inner != layers && !inner.ends_with(INNER_PARENT));
        paths.sort();
        hasher.update(b"d").update(&(paths.len() as u64).to_le_bytes());
        entered.push(inode);
        for inner in paths {
            hasher.update(inner.file_name().unwrap_or_default().as_bytes()).update(b"\0");
            add(hasher, &inner, layers, entered)?;
        }
        entered.pop();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn what_a_set_up_could_read_counts_and_times_do_not() {
        let temporary = tempfile::tempdir().unwrap();
        let top = temporary.path().canonicalize().unwrap();
        let at = |path| top.join(path);
        let digest = || digest_key_file(&at("tree"), &at("tree/layers")).unwrap();
        fs::create_dir(at("tree")).unwrap();
        let mut seen = BTreeSet::from([digest()]);
        let mut differs = |change: io::Result<()>| change.is_ok() && seen.insert(digest());

        assert!(differs(fs::write(at("tree/a"), "1")));
        assert!(differs(fs::write(at("tree/a"), "2")));
        assert!(!differs(fs::write(at("tree/a"), "2")));
        assert!(!differs(fs::create_dir(at("tree/layers"))));
        assert!(differs(fs::rename(at("tree/a"), at("tree/b"))));
        assert!(differs(fs::set_permissions(at("tree/b"), fs::Permissions::from_mode(0o700))));
        assert!(differs(symlink("../outside", at("tree/link"))));
        assert!(differs(fs::write(at("outside"), "")));
        assert!(differs(symlink(".", at("tree/circle"))));
    }
}
