//! Flushing many files for little more than the price of one.
//!
//! One `syncfs` would be as quick, but it waits for other programs' data, reports their errors, and
//! on an overlay misses our own.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use unladen_sys::flush;

/// Flushes that wait at the same time share a commit of the journal and a flush of the disk's cache.
const MOST_THREADS: usize = 8;
const FILES_PER_THREAD: usize = 4;

/// Returns the position of each file that could not be flushed, with the cause.
pub fn flush_all(files: &[BorrowedFd<'_>]) -> Vec<(usize, io::Error)> {
    // With every block allocated first, the first commit covers all the files.
    files.iter().copied().for_each(flush::start_writing);
    let next = AtomicUsize::new(0);
    let failures = Mutex::new(Vec::new());
    let work = || {
        loop {
            let position = next.fetch_add(1, Relaxed);
            let Some(file) = files.get(position) else { return };
            if let Err(cause) = flush::file(*file) {
                failures.lock().expect("pushing does not panic").push((position, cause));
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..(files.len() / FILES_PER_THREAD).min(MOST_THREADS) {
            // If no thread can be had, this one does its share.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    failures.into_inner().expect("pushing does not panic")
}
