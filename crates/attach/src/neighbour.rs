//! Noticing a server that shares this process's memory cgroup.
//!
//! To free memory there the kernel writes to the disk, and to store that the server needs memory.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use unladen_endpoint::discovery::live_servers;

/// The process id of such a server at the other end of `wire`.
pub fn in_our_memory_group(wire: BorrowedFd<'_>) -> Option<u32> {
    let address = |address| SocketAddr::try_from(address).ok();
    let pid = match rustix::net::getpeername(wire).ok()?.and_then(address) {
        None => unladen_sys::network::peer(wire).ok()?.pid?,
        Some(peer) => {
            let own = address(rustix::net::getsockname(wire).ok()?)?;
            let mut servers = (peer.ip() == own.ip() || peer.ip().is_loopback())
                .then(live_servers)?
                .ok()?
                .into_iter()
                .flatten();
            servers.find(|server| server.listens_at(&peer.port().to_string()))?.pid
        }
    };
    let ours = memory_group("self")?;
    let theirs = memory_group(&pid.to_string())?;
    (theirs == ours || (theirs.starts_with(&ours) && ours != Path::new("/"))).then_some(pid)
}

fn memory_group(process: &str) -> Option<PathBuf> {
    let groups = std::fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
    let of = |controller| {
        groups.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(controller))
    };
    of("memory:").or(of(":")).map(PathBuf::from)
}
