//! A JSON document that is due after a job, and is checked before the job starts.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::Serialize;

pub struct JsonOutput {
    path: PathBuf,
    /// Opened beforehand, so that the job cannot redirect it. A new file is not there for the job
    /// to see or to clean away.
    existing: Option<File>,
}

impl JsonOutput {
    /// `-` is standard output.
    pub fn reserve(path: &Path) -> anyhow::Result<Self> {
        Self::open(path).with_context(|| format!("cannot write {}", path.display()))
    }

    fn open(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            let stdout = io::stdout().as_fd().try_clone_to_owned()?;
            return Ok(Self { path: path.into(), existing: Some(stdout.into()) });
        }
        let path = std::path::absolute(path)?;
        let existing = match File::options().append(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                File::create_new(&path)?;
                std::fs::remove_file(&path)?;
                None
            }
            opened => Some(opened?),
        };
        Ok(Self { path, existing })
    }

    pub fn write(self, document: &impl Serialize) -> anyhow::Result<()> {
        let text = serde_json::to_string_pretty(document)? + "\n";
        let attempt = format!("cannot write {}", self.path.display());
        match self.emptied().and_then(|mut file| file.write_all(text.as_bytes())) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context(attempt),
        }
    }

    fn emptied(self) -> io::Result<File> {
        // Truncating one of these would lose what the job wrote to the same stream.
        let streams = ["-", "/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
        if let Some(file) = self.existing {
            let metadata = file.metadata()?;
            if !metadata.is_file() || streams.iter().any(|stream| self.path.starts_with(stream)) {
                return Ok(file);
            } else if metadata.nlink() > 0 {
                return file.set_len(0).map(|()| file);
            }
        }
        // Whatever the job put here, a link above all, is replaced and not followed.
        let _ = std::fs::remove_file(&self.path);
        File::create_new(&self.path)
    }
}
