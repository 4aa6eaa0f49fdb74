//! Taking connections from clients, from `disk list` and from Prometheus.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{SocketAddrAny, SocketFlags, acceptfrom_with, sockopt};
use unladen_endpoint::discovery::{self, LiveServer};
use unladen_host::sync::Permits;
use unladen_host::{Context, Result};

use super::caller::Caller;
use super::lifetime::{self, Lifetime};
use crate::connection::{self, Service};
use crate::disks::Disks;
use crate::metrics;

/// The kernel doubles it, which is room for two pieces of a reply: the client and the server work
/// at the same time, and what lies between them stays in the processor's cache.
const UNIX_SEND_BUFFER: usize = 288 << 10;
/// What waits in a socket is sent on the processor that takes the acknowledgement, which on one
/// host is the client's.
const MOST_UNSENT: u32 = 64 << 10;
/// A host that has vanished gives up its disk after about two minutes.
const PROBE_AFTER: Duration = Duration::from_secs(60);
const PROBE_EVERY: Duration = Duration::from_secs(10);
const PROBES: u32 = 6;
/// How long to leave clients in the backlog when there is no room for them.
const PAUSE: Duration = Duration::from_micros(200);
const MOST_QUERIES: usize = 16;

pub struct Sockets {
    pub clients: Vec<OwnedFd>,
    /// Where those are.
    pub uris: Vec<String>,
    pub discovery: Option<UnixListener>,
    pub metrics: Option<TcpListener>,
}

impl Sockets {
    /// Gives the exit status, and closes the sockets.
    pub fn accept_until_end(self, service: &Arc<Service>, lifetime: &mut Lifetime) -> Result<u8> {
        loop {
            if let Some(status) = lifetime.exit_status() {
                return Ok(status);
            }
            let listeners = self.clients.iter().map(AsFd::as_fd);
            let listeners = listeners.chain(self.discovery.iter().map(AsFd::as_fd));
            let listeners = listeners.chain(self.metrics.iter().map(AsFd::as_fd));
            let watch = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
            let mut events: Vec<_> = listeners.chain(lifetime.events()).map(watch).collect();
            match poll(&mut events, lifetime.timeout().as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error).context("cannot wait for clients"),
            }
            let ready = self.clients.iter().zip(&events).filter(|(_, at)| !at.revents().is_empty());
            let mut outcome = Ok(());
            for (listener, _) in ready {
                outcome = outcome.and(accept_client(listener.as_fd(), service));
            }
            if let Some(listener) = &self.discovery {
                let service = service.clone();
                let uris = self.uris.clone();
                let answer =
                    move |stream| discovery::answer(stream, || describe(&service.disks, uris));
                outcome = outcome.and(answer_query(listener.accept(), answer));
            }
            if let Some(listener) = &self.metrics {
                let service = service.clone();
                let answer = move |stream| {
                    metrics::answer(
                        stream,
                        &service.config.access,
                        &service.disks,
                        &service.connections,
                    )
                };
                outcome = outcome.and(answer_query(listener.accept(), answer));
            }
            // Out of places, descriptors or threads. Stalled handshakes may be what holds them.
            if outcome.is_err() {
                service.connections.make_way();
                thread::sleep(PAUSE);
            }
        }
    }
}

fn accept_client(listener: BorrowedFd<'_>, service: &Arc<Service>) -> io::Result<()> {
    if !service.connections.has_room_to_greet() {
        return Err(io::ErrorKind::ResourceBusy.into());
    }
    let (socket, address) =
        acceptfrom_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
    start_client(socket, address, service).map(drop)
}

/// Gives the client's thread, unless it is refused.
pub fn start_client(
    socket: OwnedFd,
    address: Option<SocketAddrAny>,
    service: &Arc<Service>,
) -> io::Result<Option<JoinHandle<()>>> {
    let peer = address.and_then(|address| SocketAddr::try_from(address).ok());
    let caller = Caller::at(socket.as_fd(), peer)?;
    let client = match caller.judge(&service.config.access) {
        Ok(client) => client,
        Err(reason) => {
            reason.inspect(|reason| service.notices.sparingly(format_args!("refused {reason}")));
            service.connections.count_refusal();
            return Ok(None);
        }
    };
    if peer.is_some() {
        sockopt::set_tcp_nodelay(&socket, true)?;
        unladen_sys::network::limit_unsent(socket.as_fd(), MOST_UNSENT)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, PROBE_AFTER)?;
        sockopt::set_tcp_keepintvl(&socket, PROBE_EVERY)?;
        sockopt::set_tcp_keepcnt(&socket, PROBES)?;
    } else {
        sockopt::set_socket_send_buffer_size(&socket, UNIX_SEND_BUFFER)?;
    }
    let admitted = service.connections.enter(socket, client.clone());
    let service = service.clone();
    let serve = move || {
        connection::serve(&service, &admitted, client);
        if admitted.leave() && service.config.operation.ends_with_clients {
            lifetime::end();
        }
    };
    thread::Builder::new().name("connection".into()).spawn(serve).map(Some)
}

fn describe(disks: &Disks, uris: Vec<String>) -> LiveServer {
    LiveServer {
        pid: std::process::id(),
        uris,
        stored_bytes: disks.factory.quota.used(),
        quota_bytes: disks.factory.quota_bytes(),
        disks: disks.list(),
    }
}

/// Answers on a thread of its own, so that a slow asker delays nobody.
fn answer_query<S: Send + 'static, A>(
    accepted: io::Result<(S, A)>,
    answer: impl FnOnce(S) -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    static QUERIES: Permits = Permits::new();
    let stream = match accepted {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
        accepted => accepted?.0,
    };
    let Some(permit) = QUERIES.take_one_of(MOST_QUERIES) else { return Ok(()) };
    let answer = move || drop((answer(stream), permit));
    thread::Builder::new().name("query".into()).spawn(answer).map(drop)
}
