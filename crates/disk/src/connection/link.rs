//! A client's socket, with or without TLS. Receiving never waits, and sending waits for room.

use std::io::{self, BufReader, IoSlice, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionread};
use rustix::net::{RecvFlags, SendFlags, recv, send};
use rustix::pipe::{SpliceFlags, splice};
use rustls::{ServerConfig, ServerConnection};

/// rustls asks for 4 KiB at a time, which would be a system call each.
const CIPHERTEXT_BUFFER: usize = 64 << 10;

#[derive(Clone)]
struct Socket {
    /// Does not block. The server holds it too, to hang up from another thread.
    fd: Arc<OwnedFd>,
    deadline: Option<Instant>,
}

impl Socket {
    /// `false` if `timeout` ran out. Past the deadline it fails.
    fn wait(&self, event: PollFlags, timeout: Option<Duration>) -> io::Result<bool> {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.or(timeout).and_then(|timeout| timeout.try_into().ok());
        match poll(&mut [PollFd::new(&self.fd, event)], timeout.as_ref()) {
            Ok(0) if left.is_some() => Err(io::ErrorKind::TimedOut.into()),
            Ok(count) => Ok(count > 0),
            Err(Errno::INTR) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }

    fn with_room(&self, mut put: impl FnMut() -> Result<usize, Errno>) -> io::Result<usize> {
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

struct Encryption {
    session: ServerConnection,
    ciphertext: BufReader<Socket>,
}

impl Encryption {
    /// Takes in what has arrived. Fails with `WouldBlock` if nothing has.
    fn advance(&mut self, socket: &mut Socket) -> io::Result<()> {
        if self.session.read_tls(&mut self.ciphertext)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let processed = self.session.process_new_packets();
        // After a failure too, since an alert tells the client why.
        let sent = self.send_records(socket);
        processed
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, format!("TLS: {error}")))?;
        sent
    }

    fn send_records(&mut self, socket: &mut Socket) -> io::Result<()> {
        while self.session.wants_write() {
            self.session.write_tls(socket)?;
        }
        Ok(())
    }

    fn receive(&mut self, socket: &mut Socket, into: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.session.reader().read(into) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.advance(socket)?,
                outcome => return outcome,
            }
        }
    }
}

pub struct Link {
    socket: Socket,
    encryption: Option<Box<Encryption>>,
}

impl Link {
    pub fn new(fd: Arc<OwnedFd>) -> Self {
        Self { socket: Socket { fd, deadline: None }, encryption: None }
    }

    /// After it, waiting fails with `TimedOut`.
    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.socket.deadline = deadline;
    }

    /// Gives the client's certificate, if it showed one.
    pub fn start_tls(&mut self, config: Arc<ServerConfig>) -> io::Result<Option<&[u8]>> {
        let session = ServerConnection::new(config).map_err(io::Error::other)?;
        let ciphertext = BufReader::with_capacity(CIPHERTEXT_BUFFER, self.socket.clone());
        let encryption = self.encryption.insert(Box::new(Encryption { session, ciphertext }));
        while encryption.session.is_handshaking() {
            match encryption.advance(&mut self.socket) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.socket.wait(PollFlags::IN, None)?;
                }
                outcome => outcome?,
            }
        }
        Ok(encryption.session.peer_certificates().and_then(|chain| Some(&**chain.first()?)))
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

    pub fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let Some(encryption) = &mut self.encryption else { return self.socket.write_all(bytes) };
        while !bytes.is_empty() {
            bytes = &bytes[encryption.session.writer().write(bytes)?..];
            encryption.send_records(&mut self.socket)?;
        }
        Ok(())
    }

    /// Moves bytes from a pipe to a link without TLS.
    pub fn send_from(&mut self, pipe: &PipeReader, mut length: usize) -> io::Result<()> {
        let socket = &self.socket;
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
            self.socket.deadline = Some(Instant::now());
            encryption.session.send_close_notify();
            let _ = encryption.send_records(&mut self.socket);
        }
    }
}

/// The error that ends a link whose client broke the protocol.
pub fn violation(cause: unladen_nbd::Violation) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
