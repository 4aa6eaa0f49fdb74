//! Taking connections from clients, from `disk list` and from Prometheus.

use std::fmt::Arguments;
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
use rustix::process::geteuid;
use unladen_endpoint::discovery::{self, LiveServer};
use unladen_host::sync::Permits;
use unladen_host::{Context, Result};

use super::lifetime::{self, Lifetime};
use super::local_user;
use crate::connection::{self, Service};
use crate::disks::{Client, Disks};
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
    let client = match address.and_then(|address| SocketAddr::try_from(address).ok()) {
        Some(address) if !may_connect(&socket, address, service)? => {
            service.connections.count_refusal();
            return Ok(None);
        }
        Some(address) => {
            sockopt::set_tcp_nodelay(&socket, true)?;
            unladen_sys::network::limit_unsent(socket.as_fd(), MOST_UNSENT)?;
            sockopt::set_socket_keepalive(&socket, true)?;
            sockopt::set_tcp_keepidle(&socket, PROBE_AFTER)?;
            sockopt::set_tcp_keepintvl(&socket, PROBE_EVERY)?;
            sockopt::set_tcp_keepcnt(&socket, PROBES)?;
            Client::Host(address.ip().to_canonical())
        }
        None => {
            sockopt::set_socket_send_buffer_size(&socket, UNIX_SEND_BUFFER)?;
            Client::User(unladen_sys::network::peer(socket.as_fd())?.uid)
        }
    };
    let admitted = service.connections.enter(socket);
    let service = service.clone();
    let serve = move || {
        connection::serve(&service, &admitted, client);
        if admitted.leave() && service.config.operation.ends_with_clients {
            lifetime::end();
        }
    };
    thread::Builder::new().name("connection".into()).spawn(serve).map(Some)
}

/// Tells the operator why not.
fn may_connect(socket: &OwnedFd, peer: SocketAddr, service: &Service) -> io::Result<bool> {
    let host = peer.ip().to_canonical();
    let refuse = |who: Arguments<'_>| {
        service.notices.sparingly(format_args!("refused {who}"));
        Ok(false)
    };
    if !service.config.access.allows(host) {
        return refuse(format_args!("{host}, which --allow leaves out"));
    } else if service.config.access.is_guarded() {
        return Ok(true);
    }
    match local_user::owner(peer, rustix::net::getsockname(socket)?.try_into()?) {
        Some(uid) if uid == 0 || uid == geteuid().as_raw() => Ok(true),
        Some(uid) => {
            refuse(format_args!("user {uid}; --allow {host} lets in every user of this host"))
        }
        // It has hung up already.
        None if host.is_loopback() => Ok(false),
        None => refuse(format_args!("{host}, since no --allow names it")),
    }
}

fn describe(disks: &Disks, uris: Vec<String>) -> LiveServer {
    let quota = &disks.factory.quota;
    LiveServer {
        pid: std::process::id(),
        uris,
        stored_bytes: quota.used(),
        quota_bytes: Some(quota.limit()).filter(|&limit| limit < u64::MAX),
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
