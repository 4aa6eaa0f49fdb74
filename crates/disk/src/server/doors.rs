//! Taking connections from clients, from `disk list` and from Prometheus.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{SocketFlags, acceptfrom_with, sockopt};

use super::Shared;
use super::lifetime::Lifetime;
use crate::disks::Client;
use crate::error::{Explain, Result};
use crate::sync::Seats;
use crate::{connection, control, metrics};

/// Room for a few large replies, so that the client and the server work at the same time.
const UNIX_SEND_BUFFER: usize = 1 << 20;
/// A host that has vanished gives up its disk after about two minutes.
const PROBE_AFTER: Duration = Duration::from_secs(60);
const PROBE_EVERY: Duration = Duration::from_secs(10);
const PROBES: u32 = 6;
/// How long to leave clients in the backlog when there is no room for them.
const PAUSE: Duration = Duration::from_micros(200);
const MOST_VISITORS: usize = 16;

pub struct Doors {
    pub clients: Vec<OwnedFd>,
    pub control: Option<UnixListener>,
    pub metrics: Option<TcpListener>,
}

impl Doors {
    /// Gives the exit status, and closes the doors.
    pub fn attend(self, shared: &Arc<Shared>, lifetime: &mut Lifetime) -> Result<u8> {
        loop {
            if let Some(status) = lifetime.exit_status() {
                return Ok(status);
            }
            let doors = self.clients.iter().map(AsFd::as_fd);
            let doors = doors.chain(self.control.iter().map(AsFd::as_fd));
            let doors = doors.chain(self.metrics.iter().map(AsFd::as_fd));
            let watch = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
            let mut events: Vec<_> = doors.chain(lifetime.events()).map(watch).collect();
            match poll(&mut events, lifetime.patience().as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error).during("cannot wait for clients"),
            }
            let knocks =
                self.clients.iter().zip(&events).filter(|(_, at)| !at.revents().is_empty());
            let mut outcome = Ok(());
            for (door, _) in knocks {
                outcome = outcome.and(let_client_in(door.as_fd(), shared));
            }
            if let Some(door) = &self.control {
                outcome = outcome.and(visit(door.accept(), shared, control::answer));
            }
            if let Some(door) = &self.metrics {
                outcome = outcome.and(visit(door.accept(), shared, metrics::answer));
            }
            // Out of places, descriptors or threads. Stalled handshakes may be what holds them.
            if outcome.is_err() {
                shared.connections.make_way();
                thread::sleep(PAUSE);
            }
        }
    }
}

fn let_client_in(door: BorrowedFd<'_>, shared: &Arc<Shared>) -> io::Result<()> {
    if !shared.connections.has_room_to_greet() {
        return Err(io::ErrorKind::ResourceBusy.into());
    }
    let (socket, address) = acceptfrom_with(door, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
    let client = match address.and_then(|address| SocketAddr::try_from(address).ok()) {
        Some(address) => {
            let host = address.ip().to_canonical();
            if !shared.config.access.allows(host) {
                shared.connections.count_refusal();
                shared.notices.sparingly(format_args!("refused {host}, which --allow leaves out"));
                return Ok(());
            }
            sockopt::set_tcp_nodelay(&socket, true)?;
            sockopt::set_socket_keepalive(&socket, true)?;
            sockopt::set_tcp_keepidle(&socket, PROBE_AFTER)?;
            sockopt::set_tcp_keepintvl(&socket, PROBE_EVERY)?;
            sockopt::set_tcp_keepcnt(&socket, PROBES)?;
            Client::Host(host)
        }
        None => {
            sockopt::set_socket_send_buffer_size(&socket, UNIX_SEND_BUFFER)?;
            Client::User(unladen_sys::network::peer(socket.as_fd())?.uid)
        }
    };
    let (ticket, shared) = (shared.connections.enter(socket), shared.clone());
    let serve = move || connection::serve(&shared, &ticket, client);
    thread::Builder::new().name("connection".into()).spawn(serve).map(drop)
}

/// Answers one question on a thread of its own, so that a slow visitor delays nobody.
fn visit<S: Send + 'static, A>(
    accepted: io::Result<(S, A)>,
    shared: &Arc<Shared>,
    answer: fn(S, &Shared) -> io::Result<()>,
) -> io::Result<()> {
    static VISITORS: Seats = Seats::new();
    let stream = match accepted {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
        accepted => accepted?.0,
    };
    let (Some(seat), shared) = (VISITORS.take_one_of(MOST_VISITORS), shared.clone()) else {
        return Ok(());
    };
    let answer = move || drop((answer(stream, &shared), seat));
    thread::Builder::new().name("visitor".into()).spawn(answer).map(drop)
}
