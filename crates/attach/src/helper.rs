//! The process that a supervisor runs in, and what it tells the one that started it.

use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{RecvFlags, SendFlags};
use serde::{Deserialize, Serialize};
use unladen_host::{Context, Error, Result};
use unladen_sys::{descriptors, process, signal};

use crate::device::Device;

#[derive(Serialize, Deserialize)]
pub enum Event {
    Notice(String),
    Attached(Device),
    /// The disk could not be attached, or is lost.
    Failed(String),
}

/// The helper's end.
pub struct Line(UnixStream);

impl Line {
    /// Nobody may be listening, and that must not delay a reconnection.
    pub fn tell(&self, event: &Event) {
        let line = serde_json::to_string(event).unwrap_or_default() + "\n";
        let _ =
            rustix::net::send(&self.0, line.as_bytes(), SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
    }

    /// Readable once the starter is done with the disk, or has been killed.
    pub fn hang_up(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub fn has_hung_up(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        rustix::net::recv(&self.0, &mut [0], flags) != Err(rustix::io::Errno::AGAIN)
    }
}

/// The starter's end.
pub struct Helper {
    pub events: BufReader<UnixStream>,
}

impl Helper {
    /// Runs `work` in a session of its own, with every signal blocked, until it has attached a disk.
    pub fn start(
        work: impl FnOnce(&Line) -> Result<()>,
        mut notice: impl FnMut(&str),
    ) -> Result<(Self, Device)> {
        let attempt = "cannot start the disk's supervisor";
        let (ours, theirs) = UnixStream::pair().context(attempt)?;
        let forked = process::fork(move || {
            signal::block_all();
            let _ = rustix::process::setsid();
            process::rename(c"nbd-supervisor");
            // Memory may be short of exactly the pages that wait to be written through us.
            let _ = std::fs::write("/proc/self/oom_score_adj", "-1000");
            descriptors::shed_and_finish(&[theirs.as_raw_fd()], || {
                let line = Line(theirs);
                if let Err(error) = work(&line) {
                    line.tell(&Event::Failed(error.to_string()));
                }
            })
        });
        forked.context(attempt)?;
        let mut helper = Self { events: BufReader::new(ours) };
        loop {
            match helper.next().context(attempt)? {
                Event::Notice(text) => notice(&text),
                Event::Attached(device) => return Ok((helper, device)),
                Event::Failed(message) => return Err(Error::new(message)),
            }
        }
    }

    /// Fails with `UnexpectedEof` once the helper has gone.
    pub fn next(&mut self) -> io::Result<Event> {
        let mut line = String::new();
        self.events.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}
