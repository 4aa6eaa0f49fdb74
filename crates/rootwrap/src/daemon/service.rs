//! The standing service, which knows its users by their peer credentials.
//!
//! A client sends one byte, with its three standard streams attached, and then one request.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use rustix::net::sockopt::{socket_acceptconn, socket_type};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketType, recvmsg};

use super::calls::{Call, Reply, Request};
use super::execute::Executor;
use super::frames;
use super::server::{Peer, Protocol, Server};

/// The first byte.
pub const VERSION: u8 = 1;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// The socket from systemd, if that is what started us.
pub fn activated() -> io::Result<Option<UnixListener>> {
    let mut sockets = match unladen_sys::descriptors::activated() {
        Ok(sockets) if sockets.is_empty() => return Ok(None),
        sockets => sockets.unwrap_or_default(),
    };
    let listener = sockets.pop().map(UnixListener::from).filter(|socket| {
        let listens =
            socket_type(socket) == Ok(SocketType::STREAM) && socket_acceptconn(socket) == Ok(true);
        sockets.is_empty() && listens && socket.local_addr().is_ok()
    });
    let why =
        "systemd must pass one Unix socket: give the socket unit ListenStream=PATH and Accept=no";
    listener.map(Some).ok_or_else(|| io::Error::other(why))
}

/// Anyone may connect, and is then asked who they are.
pub fn listen(socket: &Path) -> io::Result<UnixListener> {
    let attempt = || {
        let listener = UnixListener::bind(socket)?;
        fs::set_permissions(socket, Permissions::from_mode(0o666)).map(|()| listener)
    };
    attempt().map_err(|error| {
        io::Error::other(format!("cannot listen on {}: {error}", socket.display()))
    })
}

pub fn serve<'a>(server: &'a Server<'a>, listener: UnixListener) -> io::Result<()> {
    server.run(listener, &Service)
}

/// Without systemd. The socket stays when the service stops, and the next one replaces it.
pub fn serve_at<'a>(server: &'a Server<'a>, socket: &Path) -> io::Result<()> {
    // Root must not follow a link that another user swaps in.
    let directory = std::path::absolute(socket)?.with_file_name("");
    if let Some(why) =
        crate::trust::writer_other_than(rustix::process::geteuid().as_raw(), &directory, true)
    {
        return Err(io::Error::other(format!("cannot listen on {}: {why}", socket.display())));
    }
    let is_socket = socket.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket
        && UnixStream::connect(socket).is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(socket)?;
    }
    serve(server, listen(socket)?)
}

struct Service;

impl Protocol for Service {
    const IS_PRIVATE: bool = false;

    fn admits(&self, uid: u32) -> bool {
        uid == 0
    }

    fn turn_away(&self, stream: &UnixStream, reply: Reply) {
        // A new socket has room for this much.
        let _ = frames::send(stream, |out| reply.write(out));
    }

    fn converse(&self, peer: &Peer<'_>) -> io::Result<()> {
        peer.stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
        let Some(streams) = receive_streams(&peer.stream)? else {
            let why = "nothing was run: the service is stopping or short of descriptors, or this is not its client";
            return peer.reply(&Reply::BadRequest(why.into()));
        };
        let executor = Executor { server: peer.server, caller: Some(peer.stream.as_fd()) };
        let request = Request::parse(&peer.receive()?);
        peer.reply(&match request.map(|request| request.call) {
            Ok(Call::One(command)) => executor.one(&command, Some(streams)),
            Ok(Call::Batch { commands, keep_going }) => {
                drop(streams);
                executor.batch(&commands, keep_going)
            }
            Ok(_) => Reply::BadRequest("the service only runs commands".into()),
            Err(why) => Reply::BadRequest(why),
        })
    }
}

fn receive_streams(stream: &UnixStream) -> io::Result<Option<[OwnedFd; 3]>> {
    let mut version = [0];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        recvmsg(
            stream,
            &mut [IoSliceMut::new(&mut version)],
            &mut attached,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    Ok(match attached.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(streams)) if version == [VERSION] => {
            streams.collect::<Vec<_>>().try_into().ok()
        }
        _ => None,
    })
}
