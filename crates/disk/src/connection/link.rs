//! The way to a client, with or without TLS. Receiving never waits, and sending waits for room.

use std::io::{self, IoSlice, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::ioctl_fionread;
use rustix::net::sockopt::socket_domain;
use rustix::net::{AddressFamily, SendFlags, send};
use rustix::pipe::{SpliceFlags, splice};
use rustls::ServerConfig;

use super::encryption::Encryption;
use super::socket::{Impatient, Socket};

pub struct Link {
    socket: Socket,
    is_tcp: bool,
    encryption: Option<Box<Encryption>>,
}

impl Link {
    pub fn new(fd: Arc<OwnedFd>) -> Self {
        let is_tcp = socket_domain(&fd) != Ok(AddressFamily::UNIX);
        Self { socket: Socket { fd, deadline: None }, is_tcp, encryption: None }
    }

    /// After it, waiting fails with `TimedOut`.
    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.socket.deadline = deadline;
    }

    /// Gives the client's certificate, if it showed one.
    pub fn start_tls(&mut self, config: Arc<ServerConfig>) -> io::Result<Option<&[u8]>> {
        let encryption = Encryption::start(config, &mut self.socket)?;
        Ok(self.encryption.insert(Box::new(encryption)).certificate())
    }

    pub fn is_tcp(&self) -> bool {
        self.is_tcp
    }

    pub fn is_encrypted(&self) -> bool {
        self.encryption.is_some()
    }

    /// How many bytes had arrived, which may be none. The end of the stream is `UnexpectedEof`.
    pub fn receive(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let outcome = match &mut self.encryption {
            Some(encryption) => encryption.receive(&mut self.socket, into),
            None => self.socket.read(into),
        };
        match outcome {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            outcome => outcome,
        }
    }

    /// How many bytes a link without TLS could receive now.
    pub fn arrived(&self) -> io::Result<usize> {
        Ok(ioctl_fionread(&self.socket.fd)? as usize)
    }

    /// For after a receive that gave nothing. `false` if `timeout` ran out.
    pub fn await_input(&self, timeout: Option<Duration>) -> io::Result<bool> {
        self.socket.wait(PollFlags::IN, timeout)
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.encryption {
            Some(encryption) => encryption.send(&mut self.socket, bytes),
            None => self.socket.write_all(bytes),
        }
    }

    /// Takes what there is room for now, and says how much that was. A [`send`](Self::send) must
    /// follow, if only of nothing.
    pub fn send_at_once(&mut self, parts: [&[u8]; 2]) -> io::Result<usize> {
        match &mut self.encryption {
            Some(encryption) => encryption.send_at_once(&self.socket, parts),
            None => Impatient(&self.socket).write_vectored(&parts.map(IoSlice::new)),
        }
    }

    /// Sends `first`, and then bytes from a pipe, on a link without TLS.
    pub fn send_from(
        &mut self,
        mut first: &[u8],
        pipe: &PipeReader,
        mut length: usize,
    ) -> io::Result<()> {
        let socket = &self.socket;
        while !first.is_empty() {
            let flags = SendFlags::NOSIGNAL | SendFlags::MORE;
            first = &first[socket.with_room(|| send(&socket.fd, first, flags))?..];
        }
        let flags = SpliceFlags::NONBLOCK;
        while length > 0 {
            length -= socket.with_room(|| splice(pipe, None, &socket.fd, None, length, flags))?;
        }
        Ok(())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(encryption) = &mut self.encryption {
            encryption.close(&self.socket);
        }
    }
}

/// The error that ends a link whose client broke the protocol.
pub fn violation(cause: unladen_nbd::Violation) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
