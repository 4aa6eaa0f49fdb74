//! Making one connection that is ready for the kernel.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType,
};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};
use unladen_endpoint::{Endpoint, Uri};
use unladen_host::{Context, Result};
use unladen_nbd::client::{Answer, Denial, Offer, Question, greet};
use unladen_nbd::{Claim, GREETING};

use crate::relay;

/// A server that takes longer to accept and greet counts as down.
const GREETS_WITHIN: Duration = Duration::from_secs(2);
/// An idle connection to a host that has gone or restarted ends within these.
const PROBE_EVERY: Duration = Duration::from_secs(5);
const PROBES: u32 = 18;
const UNIX_SEND_BUFFER: usize = 1 << 20;

pub struct Dialler {
    pub uri: Uri,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    /// A name can stand for several servers, and every connection must reach the first one's.
    address: OnceLock<SocketAddr>,
}

pub struct Connection {
    pub offer: Offer,
    wire: OwnedFd,
    /// The kernel has no TLS of this kind, so it gets one end of a relay.
    relayed: Option<OwnedFd>,
}

impl Connection {
    pub fn for_kernel(&self) -> BorrowedFd<'_> {
        self.relayed.as_ref().unwrap_or(&self.wire).as_fd()
    }

    pub fn wire(&self) -> BorrowedFd<'_> {
        self.wire.as_fd()
    }

    /// Ends it, even in the kernel's hands. TCP would otherwise deliver old writes once the link
    /// came back.
    pub fn abort(&self) {
        let _ = rustix::net::shutdown(self.for_kernel(), Shutdown::Both);
        let _ = rustix::net::shutdown(&self.wire, Shutdown::Both);
        let _ = rustix::net::connect_unspec(&self.wire);
    }
}

impl Dialler {
    pub fn new(uri: Uri) -> Result<Self> {
        let host = match (&uri.tls_hostname, &uri.endpoint) {
            (Some(host), _) | (None, Endpoint::Tcp { host, .. }) => host.clone(),
            (None, Endpoint::Unix(_)) => "localhost".into(),
        };
        let tls = (uri.requires_tls || uri.tls_certificates.is_some()).then(|| {
            let name = ServerName::try_from(host.clone())
                .context(format_args!("cannot verify {host:?}"))?;
            Ok((unladen_endpoint::tls::for_client(uri.tls_certificates.as_deref())?, name))
        });
        Ok(Self { tls: tls.transpose()?, uri, address: OnceLock::new() })
    }

    /// `timeout` is for all after the greeting, in which a server may be formatting the disk.
    pub fn dial(&self, claim: Claim, timeout: Duration) -> io::Result<Connection> {
        let mut wire = Timed { socket: self.connect()?, deadline: Instant::now() + GREETS_WITHIN };
        let mut greeting = [0; GREETING.len()];
        wire.read_exact(&mut greeting).map_err(plainly)?;
        wire.deadline = Instant::now() + timeout;
        wire.write_all(&greet(&greeting).map_err(io::Error::other)?)?;
        let (offer, session) = self.negotiate(&mut wire, claim).map_err(plainly)?;
        for direction in [Timeout::Recv, Timeout::Send] {
            sockopt::set_socket_timeout(&wire.socket, direction, None)?;
        }
        let relayed =
            session.map(|session| relay::start(session, wire.socket.try_clone()?)).transpose()?;
        Ok(Connection { offer, wire: wire.socket, relayed })
    }

    fn negotiate(
        &self,
        wire: &mut Timed,
        claim: Claim,
    ) -> io::Result<(Offer, Option<ClientConnection>)> {
        let Some((config, name)) = self.tls.clone() else {
            return Ok((choose_export(wire, &self.uri.export, claim)?, None));
        };
        ask(wire, Question::StartTls)?
            .map_err(|denial| io::Error::other(format!("it offers no TLS: {denial}")))?;
        let mut session = ClientConnection::new(config, name).map_err(io::Error::other)?;
        let offer =
            choose_export(&mut rustls::Stream::new(&mut session, wire), &self.uri.export, claim)?;
        Ok((offer, Some(session)))
    }

    fn connect(&self) -> io::Result<OwnedFd> {
        match &self.uri.endpoint {
            Endpoint::Unix(path) => {
                let address = match path.as_os_str().as_bytes() {
                    [0, name @ ..] => SocketAddrUnix::new_abstract_name(name)?,
                    _ => SocketAddrUnix::new(path)?,
                };
                let socket = rustix::net::socket_with(
                    AddressFamily::UNIX,
                    SocketType::STREAM,
                    SocketFlags::CLOEXEC,
                    None,
                )?;
                sockopt::set_socket_timeout(&socket, Timeout::Send, Some(GREETS_WITHIN))?;
                sockopt::set_socket_send_buffer_size(&socket, UNIX_SEND_BUFFER)?;
                rustix::net::connect(&socket, &address)?;
                Ok(socket)
            }
            Endpoint::Tcp { host, port } => {
                let mut outcome = Err(io::ErrorKind::NotFound.into());
                let addresses = match self.address.get() {
                    Some(&address) => vec![address],
                    None => unladen_sys::network::resolve((host.as_str(), *port))?,
                };
                for address in addresses {
                    outcome =
                        outcome.or_else(|_| TcpStream::connect_timeout(&address, GREETS_WITHIN));
                }
                let socket = outcome?;
                let _ = self.address.set(socket.peer_addr()?);
                socket.set_nodelay(true)?;
                sockopt::set_socket_keepalive(&socket, true)?;
                sockopt::set_tcp_keepidle(&socket, PROBE_EVERY)?;
                sockopt::set_tcp_keepintvl(&socket, PROBE_EVERY)?;
                sockopt::set_tcp_keepcnt(&socket, PROBES)?;
                Ok(socket.into())
            }
        }
    }
}

fn plainly(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::other("it did not answer in time"),
        io::ErrorKind::UnexpectedEof => io::Error::other("it hung up"),
        _ => match error
            .get_ref()
            .and_then(|cause| unladen_endpoint::tls::way_out(cause.downcast_ref()?))
        {
            Some(way_out) => io::Error::other(format!("{error}; {way_out}")),
            None => error,
        },
    }
}

fn choose_export(stream: &mut (impl Read + Write), name: &str, claim: Claim) -> io::Result<Offer> {
    // Other servers turn this down, which does no harm.
    let _ = ask(stream, Question::Claim(claim))?;
    match ask(stream, Question::Go(name))? {
        Ok(offer) => Ok(offer),
        Err(Denial::Unsupported) => {
            stream.write_all(&Question::ExportName(name).to_bytes())?;
            let mut reply = [0; Offer::OLD_FORM];
            stream.read_exact(&mut reply).map(|()| Offer::from_export_name(&reply))
        }
        Err(Denial::TlsRequired) => Err(io::Error::other("it requires TLS, so the URI needs nbds")),
        Err(denial) => Err(io::Error::other(denial)),
    }
}

fn ask(
    stream: &mut (impl Read + Write),
    question: Question<'_>,
) -> io::Result<Result<Offer, Denial>> {
    stream.write_all(&question.to_bytes())?;
    let mut offer = Offer::default();
    let mut header = [0; _];
    loop {
        stream.read_exact(&mut header)?;
        let answer = Answer::parse(&header).map_err(io::Error::other)?;
        let mut payload = vec![0; answer.length];
        stream.read_exact(&mut payload)?;
        if answer.is_final() {
            return Ok(answer.verdict(&payload).map(|()| offer));
        }
        offer.learn(answer, &payload).map_err(io::Error::other)?;
    }
}

/// A socket that fails with `WouldBlock` after a deadline.
struct Timed {
    socket: OwnedFd,
    deadline: Instant,
}

impl Timed {
    fn limit(&self, direction: Timeout) -> io::Result<()> {
        let left =
            self.deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        Ok(sockopt::set_socket_timeout(
            &self.socket,
            direction,
            Some(left.ok_or(io::ErrorKind::WouldBlock)?),
        )?)
    }
}

impl Read for Timed {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.limit(Timeout::Recv)?;
        Ok(rustix::net::recv(&self.socket, into, RecvFlags::empty())?.0)
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.limit(Timeout::Send)?;
        Ok(rustix::net::send(&self.socket, bytes, SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
