//! The files that a server makes and removes again.

use std::fs::{self, Metadata, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use unladen_host::{Context, Result};

#[derive(Default)]
pub struct CreatedFiles {
    files: Vec<(PathBuf, Metadata)>,
    directory: Option<TempDir>,
}

impl CreatedFiles {
    pub fn private_directory(&mut self) -> Result<&Path> {
        let made = crate::disks::private_directory(&std::env::temp_dir());
        let made = made.advise("cannot make a private socket", "set TMPDIR, or give -U a path")?;
        Ok(self.directory.insert(made).path())
    }

    /// Its appearance says that the server is ready, so it appears whole.
    pub fn write_pid_file(&mut self, path: &Path) -> Result<()> {
        let attempt = format!("cannot write {}", path.display());
        let path = std::path::absolute(path).context(&attempt)?;
        let line = format!("{}\n", std::process::id());
        let mut builder = tempfile::Builder::new();
        let is_replaceable = path.symlink_metadata().map_or(true, |old| old.is_file());
        let beside = path.parent().filter(|_| is_replaceable).and_then(|directory| {
            builder.permissions(Permissions::from_mode(0o644)).tempfile_in(directory).ok()
        });
        let Some(mut new) = beside else { return fs::write(&path, line).context(attempt) };
        new.write_all(line.as_bytes()).context(&attempt)?;
        new.persist(&path).map_err(|failure| failure.error).context(attempt)?;
        self.remove_at_exit(&path);
        Ok(())
    }

    pub fn remove_at_exit(&mut self, path: &Path) {
        self.files.extend(path.symlink_metadata().map(|metadata| (path.into(), metadata)));
    }
}

impl Drop for CreatedFiles {
    fn drop(&mut self) {
        let identity = |file: &Metadata| (file.dev(), file.ino(), file.created().ok());
        for (path, ours) in &self.files {
            // A later server may have put its own there.
            if path.symlink_metadata().is_ok_and(|file| identity(&file) == identity(ours)) {
                let _ = fs::remove_file(path);
            }
        }
    }
}
