//! Disks that are existing files: one, or those of a directory.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::OFlags;
use unladen_host::{Context, Result, refuse_if};

use super::disk::Disk;
use super::{file_id, image_lock};
use crate::config::{Sharing, Storage};
use crate::store::ExistingFile;

/// With their longest names, the list is within what a connection may hold.
const MOST_LISTED: usize = 4096;

pub struct Files {
    path: PathBuf,
    is_directory: bool,
    descriptor: Option<RawFd>,
    is_read_only: bool,
    may_be_read_only: bool,
    avoids_cache: bool,
}

impl Files {
    pub fn of(storage: &Storage) -> Option<Self> {
        Some(Self {
            path: storage.file.clone()?,
            is_directory: storage.sharing == Sharing::ByFile,
            descriptor: storage.descriptor,
            is_read_only: storage.readonly,
            may_be_read_only: storage.may_be_read_only,
            avoids_cache: storage.avoids_cache,
        })
    }

    pub fn names(&self) -> Result<Vec<String>> {
        if !self.is_directory {
            return Ok(vec![String::new()]);
        }
        let entries =
            self.path.read_dir().context(format_args!("cannot list {}", self.path.display()))?;
        let is_disk = |path: &Path| {
            path.metadata().is_ok_and(|it| it.is_file() || it.file_type().is_block_device())
        };
        let disks = entries.flatten().filter(|entry| is_disk(&entry.path()));
        Ok(disks
            .filter_map(|entry| entry.file_name().into_string().ok())
            .take(MOST_LISTED)
            .collect())
    }

    /// One name for a file in the directory and for every symbolic link to it.
    pub fn real_name(&self, name: &str) -> Result<String> {
        refuse_if(
            name.is_empty() || name.contains('/'),
            "the export name must be that of a file in the server's directory",
        )?;
        let resolved = || {
            let path = self.path.join(name).canonicalize().ok()?;
            let real = path.strip_prefix(self.path.canonicalize().ok()?).unwrap_or(&path);
            real.to_str().map(String::from)
        };
        Ok(resolved().unwrap_or_else(|| name.into()))
    }

    /// Only a directory heeds `name`, which must have passed [`real_name`](Self::real_name).
    pub fn open(&self, name: &str) -> Result<Disk> {
        let (path, attempt) = if self.is_directory {
            (self.path.join(name), format!("cannot serve {name:?}"))
        } else {
            (self.path.clone(), format!("cannot serve {}", self.path.display()))
        };
        let (mut file, is_read_only) = self.open_as_allowed(&path).advise(
            &attempt,
            "that takes an existing file or unmounted device, writable unless -r is given",
        )?;
        match is_read_only {
            true => image_lock::lock_for_reading(&file.file),
            false => image_lock::lock_for_writing(&file.file).context(&attempt)?,
        }
        file.avoids_cache = self.avoids_cache;
        Ok(Disk {
            id: file_id::of_file(&file.file).context(&attempt)?,
            size: file.size,
            is_read_only,
            store: Box::new(file),
            quota: None,
            tenant: None,
            made: Instant::now(),
        })
    }

    /// Says too whether it is read-only.
    fn open_as_allowed(&self, path: &Path) -> io::Result<(ExistingFile, bool)> {
        let is_unwritable = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
        };
        if let Some(number) = self.descriptor {
            let file = File::from(unladen_sys::descriptors::adopt(number)?);
            let flags = rustix::fs::fcntl_getfl(&file)?;
            if flags.intersects(OFlags::WRONLY | OFlags::APPEND) {
                return Err(io::Error::other("it was opened for appending, or not for reading"));
            }
            let is_read_only = self.is_read_only || !flags.contains(OFlags::RDWR);
            // Opened anew, a mounted device is refused, and our locks do not stay with the caller.
            let file = match ExistingFile::open(path, is_read_only) {
                Err(error) if is_unwritable(&error) || error.kind() == ErrorKind::NotFound => {
                    let is_device = ExistingFile::is_device(&file.metadata()?)?;
                    ExistingFile::over(file, is_device)
                }
                reopened => reopened,
            };
            return Ok((file?, is_read_only));
        }
        match ExistingFile::open(path, self.is_read_only) {
            Err(error) if self.may_be_read_only && is_unwritable(&error) => {
                Ok((ExistingFile::open(path, true)?, true))
            }
            file => Ok((file?, self.is_read_only)),
        }
    }
}
