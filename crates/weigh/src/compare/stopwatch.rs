//! Timing one command, and remembering the end of its output.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

const REMEMBERED_BYTES: usize = 4096;

pub(super) struct Timed {
    pub status: ExitStatus,
    pub elapsed: Duration,
    /// Empty if the output was shown.
    pub last_output: String,
}

/// Output is shown on standard error or not at all, since standard output may be carrying JSON.
pub(super) fn time(mut command: Command, show_output: bool) -> io::Result<Timed> {
    let tail = Arc::new(Mutex::new(VecDeque::new()));
    let (reading, closed) = channel::<()>();
    if show_output {
        command.stdout(io::stderr());
        drop(reading);
    } else {
        let (output, input) = io::pipe()?;
        command.stdout(input.try_clone()?).stderr(input);
        let tail = tail.clone();
        // Never joined, because a daemon may hold the pipe for good.
        std::thread::Builder::new().spawn(move || {
            remember_tail(output, &tail);
            drop(reading);
        })?;
    }
    let started = Instant::now();
    let status =
        unladen_sys::process::end_with_parent(&mut command).stdin(Stdio::null()).status()?;
    let elapsed = started.elapsed();
    drop(command);

    let _ = closed.recv_timeout(Duration::from_millis(200));
    let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
    let last_output = String::from_utf8_lossy(tail.make_contiguous()).into_owned();
    Ok(Timed { status, elapsed, last_output })
}

fn remember_tail(mut output: impl Read, tail: &Mutex<VecDeque<u8>>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = output.read(&mut buffer) {
        let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
        tail.extend(&buffer[length.saturating_sub(REMEMBERED_BYTES)..length]);
        let excess = tail.len().saturating_sub(REMEMBERED_BYTES);
        tail.drain(..excess);
    }
}
