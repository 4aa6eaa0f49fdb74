//! Who has connected, and whether they may.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::BorrowedFd;

use rustix::net::{SocketAddrUnix, getsockname};
use unladen_host::user::{own_id, stands_for_unmapped};

use super::local_user;
use crate::config::Access;
use crate::disks::Client;

pub enum Caller {
    /// A socket's mode has let this user in, or whoever started the server on its connection.
    Admitted(u32),
    /// On a socket that every user of a host can reach. The `user` is known if that is this host.
    Unchecked { host: IpAddr, user: Option<u32> },
}

impl Caller {
    /// There is a `peer` on TCP.
    pub fn at(socket: BorrowedFd<'_>, peer: Option<SocketAddr>) -> io::Result<Self> {
        let ours = getsockname(socket)?;
        if let Some(peer) = peer {
            let ours = SocketAddr::try_from(ours)?;
            let is_local = [peer, ours].iter().any(|end| end.ip().to_canonical().is_loopback())
                || peer.ip() == ours.ip();
            let user = is_local.then(|| local_user::owner(peer, ours)).flatten();
            return Ok(Self::Unchecked { host: peer.ip().to_canonical(), user });
        }
        let user = unladen_sys::network::peer(socket)?.uid;
        // An abstract socket has no mode, and so is as open as loopback.
        Ok(match SocketAddrUnix::try_from(ours).is_ok_and(|ours| ours.abstract_name().is_some()) {
            true => Self::Unchecked { host: Ipv4Addr::LOCALHOST.into(), user: Some(user) },
            false => Self::Admitted(user),
        })
    }

    /// A refusal has words for the operator, unless the caller has hung up already.
    pub fn judge(self, access: &Access) -> Result<Client, Option<String>> {
        let (host, user) = match self {
            Self::Admitted(user) => return Ok(Client::User(user)),
            Self::Unchecked { host, user } => (host, user),
        };
        let is_trusted = |user| user == 0 || (user == own_id() && !stands_for_unmapped(user));
        match user {
            _ if !access.allows(host) => Err(Some(format!("{host}, which --allow leaves out"))),
            Some(user) if access.is_guarded() || is_trusted(user) => Ok(Client::User(user)),
            None if access.is_guarded() => Ok(Client::Host(host)),
            Some(user) => {
                Err(Some(format!("user {user}; --allow {host} lets in every user of this host")))
            }
            None if host.is_loopback() => Err(None),
            None => Err(Some(format!("{host}, since no --allow names it"))),
        }
    }
}
