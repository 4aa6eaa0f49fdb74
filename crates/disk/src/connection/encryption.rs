//! TLS over a client's socket.

use std::io::ErrorKind::{InvalidData, UnexpectedEof, WouldBlock};
use std::io::{self, BufReader, IoSlice, Read, Write};
use std::sync::Arc;

use rustix::event::PollFlags;
use rustls::{ServerConfig, ServerConnection};

use super::socket::{Impatient, Socket};

/// rustls asks for 4 KiB at a time, which would be a system call each.
const CIPHERTEXT_BUFFER: usize = 64 << 10;

pub struct Encryption {
    session: ServerConnection,
    ciphertext: BufReader<Socket>,
}

impl Encryption {
    /// Takes the client through the handshake.
    pub fn start(config: Arc<ServerConfig>, socket: &mut Socket) -> io::Result<Self> {
        let session = ServerConnection::new(config).map_err(io::Error::other)?;
        let ciphertext = BufReader::with_capacity(CIPHERTEXT_BUFFER, socket.clone());
        let mut encryption = Self { session, ciphertext };
        while encryption.session.is_handshaking() {
            match encryption.advance(socket) {
                Err(error) if error.kind() == WouldBlock => drop(socket.wait(PollFlags::IN, None)?),
                outcome => outcome?,
            }
        }
        Ok(encryption)
    }

    pub fn certificate(&self) -> Option<&[u8]> {
        Some(self.session.peer_certificates()?.first()?)
    }

    pub fn send(&mut self, socket: &mut Socket, mut bytes: &[u8]) -> io::Result<()> {
        self.send_records(socket)?;
        while !bytes.is_empty() {
            bytes = &bytes[self.session.writer().write(bytes)?..];
            self.send_records(socket)?;
        }
        Ok(())
    }

    /// Says goodbye, if the socket has room.
    pub fn close(&mut self, socket: &Socket) {
        self.session.send_close_notify();
        let _ = self.session.write_tls(&mut Impatient(socket));
    }

    /// Takes in what has arrived. Fails with `WouldBlock` if nothing has.
    fn advance(&mut self, socket: &mut Socket) -> io::Result<()> {
        if self.session.read_tls(&mut self.ciphertext)? == 0 {
            return Err(UnexpectedEof.into());
        }
        let processed = self.session.process_new_packets();
        // After a failure too, since an alert tells the client why.
        let sent = self.send_records(socket);
        processed.map_err(|error| io::Error::new(InvalidData, format!("TLS: {error}")))?;
        sent
    }

    fn send_records(&mut self, socket: &mut Socket) -> io::Result<()> {
        while self.session.wants_write() {
            self.session.write_tls(socket)?;
        }
        Ok(())
    }

    /// Takes as many records as have arrived and fit.
    pub fn receive(&mut self, socket: &mut Socket, into: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < into.len() {
            let outcome = match self.session.reader().read(&mut into[filled..]) {
                Ok(0) => break,
                Err(error) if error.kind() == WouldBlock => self.advance(socket).map(|()| 0),
                outcome => outcome,
            };
            match outcome {
                Ok(length) => filled += length,
                // The next call meets it again.
                Err(error) if filled > 0 && matches!(error.kind(), WouldBlock | UnexpectedEof) => {
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    /// Encrypts and sends until the socket is full. The session keeps what is left of the last records.
    pub fn send_at_once(&mut self, socket: &Socket, parts: [&[u8]; 2]) -> io::Result<usize> {
        let mut parts = parts.map(IoSlice::new);
        let mut rest = &mut parts[..];
        let mut taken = 0;
        while !rest.is_empty() && !self.session.wants_write() {
            let length = self.session.writer().write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, length);
            taken += length;
            self.session.write_tls(&mut Impatient(socket))?;
        }
        Ok(taken)
    }
}
