//! A client's socket as a stream. Reading never waits, and writing waits for room.

use std::io::{self, IoSlice, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

#[derive(Clone)]
pub struct Socket {
    /// Does not block. The server holds it too, to hang up from another thread.
    pub fd: Arc<OwnedFd>,
    pub deadline: Option<Instant>,
}

impl Socket {
    /// `false` if `timeout` ran out. Past the deadline it fails.
    pub fn wait(&self, event: PollFlags, timeout: Option<Duration>) -> io::Result<bool> {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.or(timeout).and_then(|timeout| timeout.try_into().ok());
        match poll(&mut [PollFd::new(&self.fd, event)], timeout.as_ref()) {
            Ok(0) if left.is_some() => Err(io::ErrorKind::TimedOut.into()),
            Ok(count) => Ok(count > 0),
            Err(Errno::INTR) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }

    pub fn with_room(&self, mut put: impl FnMut() -> Result<usize, Errno>) -> io::Result<usize> {
        loop {
            match put() {
                Err(Errno::AGAIN) => self.wait(PollFlags::OUT, None)?,
                outcome => return Ok(outcome?),
            };
        }
    }
}

impl Read for Socket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        Ok(recv(&self.fd, into, RecvFlags::empty())?.0)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with_room(|| send(&self.fd, bytes, SendFlags::NOSIGNAL))
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.with_room(|| rustix::io::writev(&self.fd, slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes nothing where there is no room.
pub struct Impatient<'a>(pub &'a Socket);

impl Write for Impatient<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match rustix::io::writev(&self.0.fd, slices) {
            Err(Errno::AGAIN) => Ok(0),
            outcome => Ok(outcome?),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
