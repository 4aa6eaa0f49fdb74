//! Telling `weigh` which of a job's flushes `--flush defer` would skip.

use std::io;

use rustix::fs::FileType;
use rustix::process::Pid;
use unladen_host::access::Access;
use unladen_host::mounts::identify;
use unladen_host::procfs::Procfs;

use super::policy::{self, Scope};
use super::volumes::Volumes;

/// The file that a flush is for.
pub struct FlushedFile {
    pub is_directory: bool,
    /// Device and inode.
    pub identity: (u64, u64),
    pub bytes: u64,
    pub is_deferrable: bool,
}

/// To be made before the job starts, since it tells the job's own mounts from the others.
pub struct DeferForecast(Volumes);

impl DeferForecast {
    pub fn new(procfs: &Procfs) -> io::Result<Self> {
        Volumes::new(procfs).map(Self)
    }

    pub fn file(
        &mut self,
        access: &Access,
        thread: Pid,
        number: u32,
        is_syncfs: bool,
    ) -> io::Result<FlushedFile> {
        let procfs = access.procfs();
        let link = format!("{thread}/fd/{number}");
        let file = access.to(thread, || identify(procfs, link.as_ref()))?;
        let kind = FileType::from_raw_mode(file.stx_mode.into());
        let volume = self.0.of(procfs, thread, &file)?;
        let scope = if is_syncfs { Scope::Filesystem } else { Scope::File };
        Ok(FlushedFile {
            is_directory: kind.is_dir(),
            identity: (rustix::fs::makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino),
            bytes: if kind.is_file() { file.stx_size } else { 0 },
            is_deferrable: policy::for_file(kind, volume, scope).skips(),
        })
    }

    pub fn defers_sync(&mut self, access: &Access, thread: Pid) -> io::Result<bool> {
        self.0.are_all_deferrable(access, thread)
    }
}
