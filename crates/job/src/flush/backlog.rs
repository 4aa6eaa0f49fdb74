//! The files whose flushes were skipped, held open until a background thread has flushed them.
//!
//! Each is opened anew, for reading, when its flush is skipped. The kernel then reports to us every
//! write error from that moment on, as it would have to the job. A copy of the job's own descriptor
//! would keep the job's locks, and make a new program fail with `ETXTBSY`.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::fs::{Statx, fstat, fstatvfs};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use unladen_host::mounts::Device;
use unladen_host::sync::{Lock, wait};
use unladen_host::{Error, batch_flush};
use unladen_sys::flush;

use super::failure::failure;
use super::policy::Scope;

/// Beyond this many files a flush is real, so a job goes no faster than its disk for long.
const MOST_FILES: u64 = 4096;
/// What the rest of the supervisor needs.
const SPARE_DESCRIPTORS: u64 = 64;
/// This many files are flushed together, whether or not they are due.
const BATCH: usize = 256;
/// A held file keeps its blocks when the job deletes it. So we look for deleted ones this often,
/// and hold no more than this share of a filesystem's free space.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const SHARE_OF_FREE_SPACE: u64 = 16;
const MOST_ERRORS_NAMED: usize = 10;

/// A file or a filesystem. While it is held, its inode number cannot be given to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    device: Device,
    inode: u64,
    scope: Scope,
}

impl Key {
    pub fn new(file: &Statx, scope: Scope) -> Self {
        let inode = if scope == Scope::File { file.stx_ino } else { 0 };
        Self { device: Device::of(file), inode, scope }
    }
}

#[derive(Clone)]
struct Entry {
    file: Arc<File>,
    /// The space that holding it could keep from being freed.
    bytes: u64,
    /// A file made with `O_TMPFILE` has no name yet, which is not the same as being deleted.
    had_name: bool,
    due: Instant,
}

impl Entry {
    /// The room for it was checked at its old size.
    fn has_room_for(&self, bytes: u64) -> bool {
        bytes <= self.bytes.saturating_mul(2).max(1 << 20)
    }
}

/// What became of a job's flushes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub skipped: u64,
    pub kept: u64,
    failed: u64,
    /// Whether more files failed than `errors` names.
    has_more_errors: bool,
    pub errors: Vec<Error>,
    /// How long the job's end was kept waiting.
    pub final_seconds: f64,
}

/// Is told how many flushes have failed so far.
type Waiter = Box<dyn FnOnce(u64) + Send>;

#[derive(Default)]
struct State {
    entries: HashMap<Key, Entry>,
    /// These count the files that are being flushed too.
    held_files: u64,
    held_bytes: u64,
    /// When the thread next looks, if it has anything to look at.
    next_look: Option<Instant>,
    owes_sync: bool,
    waiters: Vec<Waiter>,
    /// Whether any of them waits for more than the closing of deleted files.
    must_catch_up: bool,
    is_closed: bool,
    outcome: Outcome,
}

pub(crate) struct Backlog {
    state: Mutex<State>,
    changed: Condvar,
    most_files: u64,
}

impl Backlog {
    /// To be called while this process has one thread.
    pub fn start() -> io::Result<Arc<Self>> {
        let most_files = make_room_for_descriptors();
        let backlog =
            Arc::new(Self { state: Mutex::default(), changed: Condvar::new(), most_files });
        let shared = backlog.clone();
        std::thread::Builder::new().spawn(move || shared.work())?;
        Ok(backlog)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.locked()
    }

    pub fn is_open(&self) -> bool {
        !self.lock().is_closed
    }

    pub fn failures(&self) -> u64 {
        self.lock().outcome.failed
    }

    pub(super) fn count(&self, was_skipped: bool) {
        let outcome = &mut self.lock().outcome;
        outcome.skipped += u64::from(was_skipped);
        outcome.kept += u64::from(!was_skipped);
    }

    /// Takes on a flush of `key`, which has `bytes`, to be made within `delay`. Says if it did.
    pub(super) fn add(
        &self,
        key: Key,
        bytes: u64,
        delay: Duration,
        open: impl FnOnce() -> io::Result<File>,
    ) -> io::Result<bool> {
        let due = Instant::now() + delay;
        let mut state = self.lock();
        let is_open = !state.is_closed;
        if let Some(entry) = state.entries.get_mut(&key) {
            let is_covered = is_open && entry.has_room_for(bytes);
            entry.due = if is_covered { entry.due.min(due) } else { Instant::now() };
            let due = entry.due;
            self.look_by(&mut state, due);
            return Ok(is_covered);
        }
        if !is_open || state.held_files >= self.most_files {
            return Ok(false);
        }
        let held_bytes = state.held_bytes + bytes;
        let held_files = state.held_files + 1;
        drop(state);

        let file = open()?;
        let space = fstatvfs(&file)?;
        let has_inodes = space.f_files == 0 || held_files <= space.f_favail / SHARE_OF_FREE_SPACE;
        if held_bytes > space.f_bavail * space.f_frsize / SHARE_OF_FREE_SPACE || !has_inodes {
            return Ok(false);
        }
        let had_name = fstat(&file)?.st_nlink > 0;

        let mut state = self.lock();
        if state.is_closed {
            return Ok(false);
        }
        state.entries.insert(key, Entry { file: Arc::new(file), bytes, had_name, due });
        state.held_files += 1;
        state.held_bytes += bytes;
        let is_batch = state.entries.len() >= BATCH;
        self.look_by(&mut state, if is_batch { Instant::now() } else { due });
        Ok(true)
    }

    /// Takes on a `sync`, and says whether it did. That reports no errors, so it can wait until last.
    pub(super) fn add_sync(&self) -> bool {
        let mut state = self.lock();
        state.owes_sync |= !state.is_closed;
        !state.is_closed
    }

    /// Calls `waiter` once all that has been skipped so far is flushed, and its files are closed.
    pub fn catch_up(&self, waiter: impl FnOnce(u64) + Send + 'static) {
        self.after_next_look(true, waiter);
    }

    /// Calls `waiter` once no file that has been deleted so far is held.
    pub fn release_deleted(&self, waiter: impl FnOnce() + Send + 'static) {
        self.after_next_look(false, |_| waiter());
    }

    fn after_next_look(&self, catches_up: bool, waiter: impl FnOnce(u64) + Send + 'static) {
        let mut state = self.lock();
        if state.held_files == 0 && !state.owes_sync {
            let failed = state.outcome.failed;
            drop(state);
            return waiter(failed);
        }
        state.waiters.push(Box::new(waiter));
        state.must_catch_up |= catches_up;
        self.look_by(&mut state, Instant::now());
    }

    /// Makes the final flush. From now on every flush is real.
    pub fn finish(&self) -> Outcome {
        let began = Instant::now();
        self.lock().is_closed = true;
        let (sender, flushed) = std::sync::mpsc::channel();
        self.catch_up(move |_| {
            let _ = sender.send(());
        });
        let _ = flushed.recv();
        let mut outcome = self.lock().outcome.clone();
        if outcome.has_more_errors {
            outcome.errors.push(Error::new("the final flush of more files failed too"));
        }
        outcome.final_seconds = began.elapsed().as_secs_f64();
        outcome
    }

    /// Wakes the thread only if it would otherwise be late, since that costs the job time.
    fn look_by(&self, state: &mut State, due: Instant) {
        let due = due.min(Instant::now() + LOOK_EVERY);
        if state.next_look.is_none_or(|planned| due < planned) {
            state.next_look = Some(due);
            self.changed.notify_one();
        }
    }

    fn work(&self) -> ! {
        loop {
            let mut state = self.await_look();
            let waiters = std::mem::take(&mut state.waiters);
            let catches_up = std::mem::take(&mut state.must_catch_up);
            let makes_sync = state.owes_sync && catches_up;
            let held: Vec<_> = state.entries.iter().map(|(key, e)| (*key, e.clone())).collect();
            // Counted as a held file meanwhile, so that a new waiter waits for it too.
            state.held_files += u64::from(makes_sync);
            state.owes_sync &= !makes_sync;
            drop(state);

            self.flush_due(held, catches_up);
            if makes_sync {
                flush::everything();
            }

            let mut state = self.lock();
            state.held_files -= u64::from(makes_sync);
            if let Some(due) = state.entries.values().map(|entry| entry.due).min() {
                self.look_by(&mut state, due);
            }
            let failed = state.outcome.failed;
            drop(state);
            waiters.into_iter().for_each(|waiter| waiter(failed));
        }
    }

    fn await_look(&self) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        loop {
            let left = state.next_look.map(|due| due.saturating_duration_since(Instant::now()));
            state = match left {
                Some(Duration::ZERO) => break,
                left => wait(&self.changed, state, left),
            };
        }
        state.next_look = None;
        state
    }

    /// Lets go of the deleted files among those `held`, and flushes those that are due, or `all`.
    fn flush_due(&self, held: Vec<(Key, Entry)>, all: bool) {
        let (deleted, mut due): (Vec<_>, Vec<_>) = held.into_iter().partition(|(key, entry)| {
            key.scope == Scope::File
                && entry.had_name
                && fstat(&entry.file).is_ok_and(|status| status.st_nlink == 0)
        });
        // Not quite a whole batch, or a few deletions would have us look again for every file.
        if !all && due.len() < BATCH / 2 {
            let now = Instant::now();
            let has_grown = |entry: &Entry| {
                fstat(&entry.file)
                    .is_ok_and(|status| !entry.has_room_for(status.st_blocks as u64 * 512))
            };
            due.retain(|(_, entry)| entry.due <= now || has_grown(entry));
        }
        // First, so that a flush that is skipped from now on gets a new entry and a later flush.
        let mut state = self.lock();
        for (key, _) in deleted.iter().chain(&due) {
            state.entries.remove(key);
        }
        drop(state);

        // The job may have read back what was lost before it deleted the file.
        for (key, entry) in &deleted {
            self.note(key, entry, flush::check_written(entry.file.as_fd()).err());
        }
        self.release(deleted);

        let (files, filesystems): (Vec<_>, Vec<_>) =
            due.iter().partition(|(key, _)| key.scope == Scope::File);
        let descriptors: Vec<_> = files.iter().map(|(_, entry)| entry.file.as_fd()).collect();
        for (position, cause) in batch_flush::flush_all(&descriptors) {
            let (key, entry) = files[position];
            self.note(key, entry, Some(cause));
        }
        for (key, entry) in filesystems {
            self.note(key, entry, flush::filesystem(entry.file.as_fd()).err());
        }
        self.release(due);
    }

    fn note(&self, key: &Key, entry: &Entry, cause: Option<io::Error>) {
        // fuse-overlayfs flushes a directory by its path, so this means that the job has removed it.
        let Some(cause) = cause.filter(|cause| cause.kind() != io::ErrorKind::NotFound) else {
            return;
        };
        let path = std::fs::read_link(format!("/proc/self/fd/{}", entry.file.as_raw_fd()));
        let path = path.unwrap_or_else(|_| "a file".into());
        let error = match key.scope {
            Scope::File => failure(path.display(), &cause),
            Scope::Filesystem => {
                failure(format_args!("the filesystem of {}", path.display()), &cause)
            }
        };
        let outcome = &mut self.lock().outcome;
        outcome.failed += 1;
        if outcome.errors.len() == MOST_ERRORS_NAMED {
            outcome.has_more_errors = true;
        } else if !outcome.errors.contains(&error) {
            outcome.errors.push(error);
        }
    }

    fn release(&self, entries: Vec<(Key, Entry)>) {
        let files = entries.len() as u64;
        // This closes them.
        let bytes: u64 = entries.into_iter().map(|(_, entry)| entry.bytes).sum();
        let mut state = self.lock();
        state.held_files -= files;
        state.held_bytes -= bytes;
    }
}

/// Raises our own open-files limit, and returns how many files can be held.
fn make_room_for_descriptors() -> u64 {
    let limits = getrlimit(Resource::Nofile);
    let room = limits.maximum.unwrap_or(u64::MAX).min(MOST_FILES + SPARE_DESCRIPTORS);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(room), ..limits });
    // Growing a descriptor table that threads share stalls them for milliseconds, so grow it now.
    let _ = rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdin(), room as i32 - 1);
    room.saturating_sub(SPARE_DESCRIPTORS)
}
