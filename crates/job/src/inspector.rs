//! Looking into the process that made a trapped call.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags, Statx, statat};
use rustix::process::Pid;
use unladen_host::access::Access;
use unladen_host::mounts::identify;
use unladen_host::procfs::Procfs;
use unladen_sys::seccomp::{Listener, Trapped};

pub(crate) struct Inspector {
    listener: Arc<Listener>,
    access: Access,
    /// The last caller's `/proc/PID/fd`. Flushes come in runs, and finding it is much of their cost.
    last_descriptors: Option<(Pid, File)>,
}

impl Inspector {
    pub fn new(listener: Arc<Listener>) -> io::Result<Self> {
        Ok(Self { listener, access: Access::new()?, last_descriptors: None })
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    pub fn procfs(&self) -> &Procfs {
        self.access.procfs()
    }

    pub fn with_access<T>(&self, thread: Pid, look: impl Fn() -> io::Result<T>) -> io::Result<T> {
        self.access.to(thread, look)
    }

    /// The file behind a descriptor, or `None` if a flush of that descriptor gives `EBADF`.
    pub fn open_file(&mut self, thread: Pid, descriptor: u32) -> io::Result<Option<Statx>> {
        let link = descriptor.to_string();
        let look = |directory: &File| {
            // The link's mode shows the access that the file was opened for: none with O_PATH.
            let mode = statat(directory, &link, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
            let usable = Mode::from_raw_mode(mode).intersects(Mode::RUSR | Mode::WUSR);
            usable.then(|| identify(directory, link.as_ref())).transpose()
        };
        // This fails if the thread has ended, even if another now has its id.
        if let Some((last, directory)) = &self.last_descriptors
            && *last == thread
            && let Ok(found) = look(directory)
        {
            return Ok(found);
        }
        let directory = self.procfs().file(&format!("{thread}/fd"), OFlags::PATH)?;
        let found = self.with_access(thread, || look(&directory));
        self.last_descriptors = Some((thread, directory));
        match found {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found,
        }
    }

    pub fn has_lease(&self, thread: Pid, descriptor: u32) -> io::Result<bool> {
        let path = format!("{thread}/fdinfo/{descriptor}");
        let details = self.with_access(thread, || self.procfs().read(&path, u64::MAX))?;
        Ok(String::from_utf8_lossy(&details).contains(" LEASE "))
    }

    pub fn memory<'a>(&'a self, trapped: &'a Trapped) -> io::Result<Memory<'a>> {
        let path = format!("{}/mem", trapped.thread);
        let file = self.with_access(trapped.thread, || self.procfs().file(&path, OFlags::RDWR))?;
        Ok(Memory { file, listener: &self.listener, trapped })
    }
}

/// The memory of a caller.
pub(crate) struct Memory<'a> {
    file: File,
    listener: &'a Listener,
    trapped: &'a Trapped,
}

impl Memory<'_> {
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, address)?;
        self.check_still_waiting()
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.check_still_waiting()?;
        self.file.write_all_at(bytes, address)
    }

    /// Otherwise the memory may have been put to other use, or be another process's.
    fn check_still_waiting(&self) -> io::Result<()> {
        match self.listener.is_waiting(self.trapped) {
            true => Ok(()),
            false => Err(io::ErrorKind::Interrupted.into()),
        }
    }
}
