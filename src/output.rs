//! A document that is due after a job, and is checked before the job starts.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::Serialize;

pub struct Output {
    path: PathBuf,
    /// Opened beforehand, so that the job cannot redirect it. A new file is not there for the job
    /// to see or to clean away.
    existing: Option<File>,
    appends: bool,
    is_private: bool,
}

impl Output {
    /// `-` is standard output.
    pub fn reserve(path: &Path) -> anyhow::Result<Self> {
        Self::check(path)?.cleared()
    }

    /// An old document must not pass for that of a job that never started.
    pub fn cleared(self) -> anyhow::Result<Self> {
        if let Some(file) = self.existing.as_ref().filter(|file| !self.is_stream(file)) {
            file.set_len(0).with_context(|| cannot_write(&self.path))?;
        }
        Ok(self)
    }

    /// Like `reserve`, but leaves an existing file as it is.
    pub fn check(path: &Path) -> anyhow::Result<Self> {
        Self::open(path).with_context(|| cannot_write(path))
    }

    /// Like `check`, but GitHub's summary of a step keeps what it holds, and is made now if it is missing.
    pub fn summary(path: &Path) -> anyhow::Result<Self> {
        if !is_step_summary(path) {
            return Self::check(path);
        }
        let file = File::options().append(true).create(true).open(path);
        let existing = Some(file.with_context(|| cannot_write(path))?);
        Ok(Self { path: path.into(), existing, appends: true, is_private: false })
    }

    /// Lets only its owner read it.
    pub fn private(self) -> anyhow::Result<Self> {
        if let Some(file) = self.existing.as_ref().filter(|file| !self.is_stream(file)) {
            let attempt = || format!("cannot make {} private", self.path.display());
            unladen_host::private::make_private(file, None).with_context(attempt)?;
        }
        Ok(Self { is_private: true, ..self })
    }

    /// Whether writing would replace an earlier document.
    pub fn would_replace(&self) -> bool {
        let holds_any = |file: &File| file.metadata().is_ok_and(|metadata| metadata.len() > 0);
        self.existing.as_ref().is_some_and(|file| !self.is_stream(file) && holds_any(file))
    }

    fn open(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            let stdout = io::stdout().as_fd().try_clone_to_owned()?;
            return Ok(Self {
                path: path.into(),
                existing: Some(stdout.into()),
                appends: false,
                is_private: false,
            });
        }
        let path = std::path::absolute(path)?;
        if is_program(&path) {
            let why = "it is a program; give the option a file of its own, and put -- before a job";
            return Err(io::Error::other(why));
        }
        let existing = match File::options().append(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                File::create_new(&path)?;
                std::fs::remove_file(&path)?;
                None
            }
            opened => Some(opened?),
        };
        Ok(Self { path, existing, appends: false, is_private: false })
    }

    pub fn write_json(self, document: &impl Serialize) -> anyhow::Result<()> {
        self.write(|out| {
            serde_json::to_writer_pretty(&mut *out, document)?;
            writeln!(out)
        })
    }

    pub fn write(
        self,
        render: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let attempt = cannot_write(&self.path);
        let written = self.emptied().map(BufWriter::new).and_then(|mut out| {
            render(&mut out)?;
            out.flush()
        });
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context(attempt),
        }
    }

    /// Truncating one of these would lose what the job wrote to the same stream.
    fn is_stream(&self, file: &File) -> bool {
        let streams = ["-", "/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
        self.appends
            || streams.iter().any(|stream| self.path.starts_with(stream))
            || !file.metadata().is_ok_and(|metadata| metadata.is_file())
    }

    fn emptied(mut self) -> io::Result<File> {
        if let Some(file) = self.existing.take() {
            if self.is_stream(&file) {
                return Ok(file);
            } else if is_same_file(&self.path, &file) {
                return file.set_len(0).map(|()| file);
            }
        }
        // Whatever the job put here, a link above all, is replaced and not followed.
        let _ = std::fs::remove_file(&self.path);
        let mode = if self.is_private { 0o600 } else { 0o666 };
        File::options().write(true).create_new(true).mode(mode).open(&self.path)
    }
}

pub fn is_step_summary(path: &Path) -> bool {
    std::env::var_os("GITHUB_STEP_SUMMARY").is_some_and(|summary| path == summary)
}

/// As after `--json ./job all`, where the option was taken for a switch.
fn is_program(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && matches!(&start, [b'#', b'!', ..] | b"\x7fELF")
}

/// Whether a document for `path` would go to standard output, and leave no room for text there.
pub fn takes_stdout(path: Option<&Path>) -> bool {
    let names = ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];
    path.is_some_and(|path| names.iter().any(|name| path == Path::new(name)))
}

pub fn is_same_file(path: &Path, file: &File) -> bool {
    let identity = |metadata: Metadata| (metadata.dev(), metadata.ino());
    path.metadata()
        .is_ok_and(|named| file.metadata().is_ok_and(|open| identity(open) == identity(named)))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Fails if two options name one file, however they spell it.
pub fn refuse_clashes<'a>(
    options: impl IntoIterator<Item = (&'a str, Option<&'a Path>)>,
) -> anyhow::Result<()> {
    let mut taken = HashMap::new();
    for (flag, path) in options {
        let Some(path) = path else { continue };
        let place = resolved(path);
        if let Some(other) = taken.insert(place.clone(), flag)
            && place != Path::new("/dev/null")
        {
            bail!("{other} and {flag} both name {}; give each its own file", path.display());
        }
    }
    Ok(())
}

/// One spelling for all the names of a file, which need not exist.
fn resolved(path: &Path) -> PathBuf {
    let in_directory = || {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    let path = if path == Path::new("-") { Path::new("/dev/stdout") } else { path };
    path.canonicalize().ok().or_else(in_directory).unwrap_or_else(|| path.into())
}
