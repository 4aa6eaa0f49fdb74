//! What the Rust runtime changes before `main`, and a way to hand a job the original.
//!
//! The runtime ignores SIGPIPE and opens `/dev/null` on any closed standard stream. A job would
//! inherit both.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::signal;

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static STREAM_WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

// SAFETY: the C runtime calls each pointer in this section once before `main`, and `record` needs
// nothing that the Rust runtime sets up.
#[unsafe(link_section = ".init_array")]
#[used]
static RECORD: extern "C" fn() = record;

extern "C" fn record() {
    SIGPIPE_WAS_IGNORED.store(signal::is_ignored(libc::SIGPIPE), Relaxed);
    for (stream, was_closed) in (0..).zip(&STREAM_WAS_CLOSED) {
        // SAFETY: F_GETFD takes no pointer and changes nothing.
        was_closed.store(unsafe { libc::fcntl(stream, libc::F_GETFD) } == -1, Relaxed);
    }
}

/// Makes the next `exec` pass on SIGPIPE and the standard streams as this process received them.
pub fn restore() {
    signal::set_ignored(libc::SIGPIPE, SIGPIPE_WAS_IGNORED.load(Relaxed));
    for (stream, was_closed) in (0..).zip(&STREAM_WAS_CLOSED) {
        if was_closed.load(Relaxed) {
            // SAFETY: F_SETFD takes no pointer, and the stream stays open until `exec`.
            unsafe { libc::fcntl(stream, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
}
