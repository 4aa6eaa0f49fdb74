//! The standing service, which knows its users by their peer credentials.
//!
//! A client sends one byte, with its three standard streams attached, and then one request. A further
//! byte is the number of a signal, and asks for the command's end.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::caller::Caller;
use super::calls::{Call, Reply, Request};
use super::execute::Executor;
use super::server::{Peer, Protocol};
use super::{frames, socket};

/// The first byte.
pub const VERSION: u8 = 1;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Service {
    /// `None` for an abstract socket.
    pub path: Option<PathBuf>,
    /// systemd keeps the socket, and the calls that wait in it, for the next service.
    pub is_activated: bool,
}

impl Protocol for Service {
    const IS_PRIVATE: bool = false;

    fn admits(&self, uid: u32) -> bool {
        uid == 0
    }

    fn note_users(&self, users: &[u32]) -> io::Result<()> {
        self.path.as_ref().map_or(Ok(()), |path| socket::admit(path, Some(users)))
    }

    fn answers_waiting_calls(&self) -> bool {
        !self.is_activated
    }

    fn turn_away(&self, stream: &UnixStream, reply: Reply) {
        // A new socket has room for this much.
        let _ = frames::send(stream, |out| reply.write(out));
    }

    fn converse(&self, peer: &Peer<'_>) -> io::Result<()> {
        peer.stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
        let Some(streams) = receive_streams(&peer.stream)? else {
            let why =
                "nothing was run: the service is short of descriptors, or this is not its client";
            return peer.reply(&Reply::BadRequest(why.into()));
        };
        let call = Request::parse(&peer.receive()?).map(|request| request.call);
        let commands = match &call {
            Ok(Call::One(command)) => std::slice::from_ref(command),
            Ok(Call::Batch { commands, .. }) => commands,
            Ok(_) => {
                return peer.reply(&Reply::BadRequest("the service only runs commands".into()));
            }
            Err(why) => return peer.reply(&Reply::BadRequest(why.clone())),
        };
        let caller = Caller::at(&peer.stream);
        let limits = caller.as_ref().map(Caller::lower_limits).unwrap_or_default();
        // Before the filters decide, since they look at paths too.
        if let Some(Err(error)) = caller.map(|caller| caller.share_temporary_files(commands)) {
            let why = format!(
                "nothing was run: cannot reach the caller's own /tmp: {}",
                unladen_sys::reason(error)
            );
            return peer.reply(&Reply::Failed(why));
        }
        let executor =
            Executor { server: peer.server, caller: Some(peer.stream.as_fd()), limits: &limits };
        peer.reply(&match call {
            Ok(Call::Batch { keep_going, .. }) => {
                drop(streams);
                executor.batch(commands, keep_going)
            }
            _ => executor.one(&commands[0], Some(streams)),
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
