//! Carrying the kernel's plain requests through TLS, with one thread for each connection.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustls::ClientConnection;

const BUFFER: usize = 128 << 10;

/// Gives the socket for the kernel. When either side ends, so does the other.
pub fn start(mut session: ClientConnection, wire: OwnedFd) -> io::Result<OwnedFd> {
    let (kernels, plain) = UnixStream::pair()?;
    plain.set_nonblocking(true)?;
    rustix::io::ioctl_fionbio(&wire, true)?;
    session.set_buffer_limit(None);
    std::thread::Builder::new().name("relay".into()).spawn(move || {
        // Memory that this thread needs must not wait for writes that only it can carry.
        let _ = rustix::process::configure_io_flusher_behavior(true);
        let wire = BufReader::with_capacity(BUFFER, File::from(wire));
        let mut relay = Relay { session, wire, plain, buffer: vec![0; BUFFER] };
        while relay.turn().is_ok() {}
        let _ = relay.plain.shutdown(Shutdown::Both);
    })?;
    Ok(kernels.into())
}

struct Relay {
    session: ClientConnection,
    wire: BufReader<File>,
    plain: UnixStream,
    buffer: Vec<u8>,
}

impl Relay {
    /// Neither direction waits for the other, since a server may not read until it has been read.
    fn turn(&mut self) -> io::Result<()> {
        let outward = self.send();
        let inward = self.receive();
        let mut on_wire = PollFlags::empty();
        let mut on_plain = PollFlags::empty();
        let mut is_stuck = true;
        for (outcome, is_outward) in [(outward, true), (inward, false)] {
            match outcome {
                Ok(()) => is_stuck = false,
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                Err(_) if is_outward && self.session.wants_write() => on_wire |= PollFlags::OUT,
                Err(_) if is_outward => on_plain |= PollFlags::IN,
                Err(_) if self.session.wants_read() => on_wire |= PollFlags::IN,
                Err(_) => on_plain |= PollFlags::OUT,
            }
        }
        if is_stuck {
            let mut ends =
                [PollFd::new(self.wire.get_ref(), on_wire), PollFd::new(&self.plain, on_plain)];
            poll(&mut ends, None)?;
            if ends.iter().any(|end| {
                end.revents().contains(PollFlags::HUP) && !end.revents().contains(PollFlags::IN)
            }) {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
        }
        Ok(())
    }

    fn send(&mut self) -> io::Result<()> {
        if self.session.wants_write() {
            return self.session.write_tls(self.wire.get_mut()).map(drop);
        }
        let length = more(self.plain.read(&mut self.buffer)?)?;
        self.session.writer().write_all(&self.buffer[..length])
    }

    fn receive(&mut self) -> io::Result<()> {
        if self.session.wants_read() {
            more(self.session.read_tls(&mut self.wire)?)?;
            return self.session.process_new_packets().map(drop).map_err(io::Error::other);
        }
        let mut reader = self.session.reader();
        let length = more(self.plain.write(reader.fill_buf()?)?)?;
        reader.consume(length);
        Ok(())
    }
}

fn more(length: usize) -> io::Result<usize> {
    if length == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(length) }
}
