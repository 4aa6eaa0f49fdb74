//! Answering the flushes that the filter traps under `--flush defer`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{FileType, Mode, OFlags, Statx, openat};
use rustix::process::Pid;
use unladen_host::mounts::{Medium, identify};
use unladen_host::procfs::Procfs;
use unladen_sys::seccomp::{Answer, Call, Trapped};

use super::backlog::{Backlog, Key};
use super::mapped;
use super::policy::{self, Scope, Verdict};
use super::volumes::{Location, Volumes};
use crate::inspector::Inspector;

/// Long enough for most temporary files to be deleted first, and never written at all.
const FILE_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct Deferrer {
    backlog: Arc<Backlog>,
    volumes: Volumes,
    durable_paths: Vec<PathBuf>,
    durable_locations: Vec<Location>,
}

/// A valid flush, and the file that it names.
struct Request {
    thread: Pid,
    file: Statx,
    way: Way,
    scope: Scope,
    /// How soon it must be made up for. `None` if it promises the job nothing.
    delay: Option<Duration>,
}

/// How the job holds the file.
enum Way {
    Descriptor(u32),
    Mapping { route: PathBuf, path: PathBuf },
}

impl Deferrer {
    pub fn new(procfs: &Procfs, keep_flush: &[PathBuf], backlog: Arc<Backlog>) -> io::Result<Self> {
        let volumes = Volumes::new(procfs)?;
        let durable_locations = keep_flush.iter().filter_map(|p| volumes.locate_ours(p)).collect();
        Ok(Self { backlog, volumes, durable_paths: keep_flush.to_vec(), durable_locations })
    }

    pub fn answer(&mut self, trapped: &Trapped, inspector: &mut Inspector) -> Answer {
        if !self.backlog.is_open() {
            return Answer::Proceed;
        }
        let verdict = self.take_on(trapped, inspector).unwrap_or(Verdict::Keep);
        if verdict != Verdict::Invalid {
            self.backlog.count(verdict.skips());
        }
        if verdict.skips() { Answer::Return(0) } else { Answer::Proceed }
    }

    /// A flush that is deferred is in the backlog by the time that this returns.
    fn take_on(&mut self, trapped: &Trapped, inspector: &mut Inspector) -> io::Result<Verdict> {
        let thread = trapped.thread;
        let (scope, delay) = match trapped.call {
            // These cover the durable paths along with everything else.
            Call::Sync | Call::Syncfs if !self.durable_paths.is_empty() => {
                return Ok(Verdict::Keep);
            }
            Call::Sync => {
                let is_deferred = self.volumes.are_all_deferrable(inspector.access(), thread)?
                    && self.backlog.add_sync();
                return Ok(if is_deferred { Verdict::Defer } else { Verdict::Keep });
            }
            Call::Msync => {
                let Some(mapped) = mapped::file(trapped, inspector)? else {
                    return Ok(Verdict::Keep);
                };
                let way = Way::Mapping { route: mapped.route, path: mapped.path };
                let delay = Some(mapped::DELAY);
                let request =
                    Request { thread, file: mapped.status, way, scope: Scope::File, delay };
                return self.take_on_file(&request, inspector);
            }
            // At once, so that we see the errors that the job would have seen, and no later ones.
            Call::Syncfs => (Scope::Filesystem, Some(Duration::ZERO)),
            Call::SyncFileRange | Call::SyncFileRange2 => {
                match policy::range_flags(trapped.call, trapped.width, trapped.arguments) {
                    None => return Ok(Verdict::Invalid),
                    Some(0 | libc::SYNC_FILE_RANGE_WRITE) => (Scope::File, None),
                    Some(_) => (Scope::File, Some(FILE_DELAY)),
                }
            }
            _ => (Scope::File, Some(FILE_DELAY)),
        };
        let number = trapped.arguments[0] as u32;
        let Some(file) = inspector.open_file(thread, number)? else { return Ok(Verdict::Invalid) };
        self.take_on_file(
            &Request { thread, file, way: Way::Descriptor(number), scope, delay },
            inspector,
        )
    }

    fn take_on_file(&mut self, request: &Request, inspector: &Inspector) -> io::Result<Verdict> {
        let Request { thread, ref file, scope, .. } = *request;
        let kind = FileType::from_raw_mode(file.stx_mode.into());
        let volume = self.volumes.of(inspector.procfs(), thread, file)?;
        let verdict = policy::for_file(kind, volume, scope);
        if verdict.skips() && self.is_durable(request, inspector.procfs())? {
            return Ok(Verdict::Keep);
        }
        let (Verdict::Defer, Some(delay)) = (verdict, request.delay) else { return Ok(verdict) };
        // `syncfs` only hands the data to a FUSE server.
        if scope == Scope::Filesystem && volume.is_some_and(|v| v.medium == Medium::Layered) {
            self.backlog.add_sync();
        }
        let bytes = file.stx_blocks * 512;
        let is_added =
            self.backlog.add(Key::new(file, scope), bytes, delay, || reopen(request, inspector))?;
        Ok(if is_added { Verdict::Defer } else { Verdict::Keep })
    }

    fn is_durable(&self, request: &Request, procfs: &Procfs) -> io::Result<bool> {
        if self.durable_paths.is_empty() {
            return Ok(false);
        }
        let path = match &request.way {
            Way::Descriptor(number) => procfs.link(&format!("{}/fd/{number}", request.thread))?,
            Way::Mapping { path, .. } => path.clone(),
        };
        let location = self.volumes.locate(procfs, request.thread, &request.file, &path);
        Ok(self.durable_paths.iter().any(|durable| path.starts_with(durable))
            || location.is_some_and(|(device, place)| {
                let mut durable = self.durable_locations.iter();
                durable.any(|(on, under)| *on == device && place.starts_with(under))
            }))
    }
}

fn reopen(request: &Request, inspector: &Inspector) -> io::Result<File> {
    let thread = request.thread;
    let procfs = inspector.procfs();
    let route = match &request.way {
        Way::Descriptor(number) => {
            // Opening a file breaks a lease on it, and the signal for that would kill the job.
            if inspector.has_lease(thread, *number)? {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            format!("{thread}/fd/{number}").into()
        }
        Way::Mapping { route, .. } => route.clone(),
    };
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file =
        inspector.with_access(thread, || Ok(openat(procfs, &route, flags, Mode::empty())?))?;
    // Another thread of the job may have put another file there since we looked.
    let opened = Key::new(&identify(&file, Path::new(""))?, Scope::File);
    if opened != Key::new(&request.file, Scope::File) {
        return Err(io::ErrorKind::StaleNetworkFileHandle.into());
    }
    Ok(file.into())
}
