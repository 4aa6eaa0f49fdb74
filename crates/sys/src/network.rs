//! This network namespace's interfaces, hosts' addresses, and who is at the other end of a socket.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::check;

/// Lists every interface and address, as sudo does at each start, and counts the interfaces.
pub fn count_interfaces() -> io::Result<u64> {
    let mut list = std::ptr::null_mut();
    let mut count = 0;
    // SAFETY: on success the list and all that it points to are valid until it is freed.
    unsafe {
        check(libc::getifaddrs(&mut list))?;
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let family = entry.ifa_addr.as_ref().map(|address| i32::from(address.sa_family));
            count += u64::from(family.is_none_or(|family| family == libc::AF_PACKET));
        }
        libc::freeifaddrs(list);
    }
    Ok(count)
}

/// Makes std's own look-ups safe in a static program, for a library that uses them.
pub fn prepare_to_resolve() {
    crate::static_names::prepare();
}

/// Like std's way, but safe in a static program too.
pub fn resolve(name: impl ToSocketAddrs) -> io::Result<Vec<SocketAddr>> {
    crate::static_names::prepare();
    Ok(name.to_socket_addrs()?.collect())
}

/// The process that connected or listened at the other end of a Unix socket.
pub struct Peer {
    /// Its effective user.
    pub uid: u32,
    /// `None` if it is outside our PID namespace, which rustix's way does not allow for.
    pub pid: Option<u32>,
}

/// See [`Peer`].
pub fn peer(socket: BorrowedFd<'_>) -> io::Result<Peer> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let fd = socket.as_raw_fd();
    let level = libc::SOL_SOCKET;
    let into = (&raw mut peer).cast();
    // SAFETY: the kernel writes at most `size` bytes to the live structure.
    check(unsafe { libc::getsockopt(fd, level, libc::SO_PEERCRED, into, &mut size) })?;
    Ok(Peer { uid: peer.uid, pid: Some(peer.pid as u32).filter(|&pid| pid > 0) })
}

/// Has a TCP socket take no more while so many bytes wait to be sent for the first time.
pub fn limit_unsent(socket: BorrowedFd<'_>, bytes: u32) -> io::Result<()> {
    let value = (&raw const bytes).cast();
    let size = size_of_val(&bytes) as libc::socklen_t;
    // SAFETY: the value is live, and of the stated size.
    check(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_NOTSENT_LOWAT,
            value,
            size,
        )
    })
    .map(drop)
}
