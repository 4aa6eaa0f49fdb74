//! Which user is at the other end of a TCP connection on loopback.
//!
//! The kernel reports a socket that has been closed as root's, with no inode. A client could send all
//! of its requests and close at once, so such a socket counts as nobody's.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

/// From `linux/sock_diag.h`. The offsets below are those of `struct inet_diag_msg`, after its header.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER: usize = 16;
const PORTS: usize = HEADER + 4;
const UID: usize = HEADER + 64;
const INODE: usize = HEADER + 68;

/// The owner of the socket at `client` that is connected to `server`.
pub fn owner(client: SocketAddr, server: SocketAddr) -> Option<u32> {
    let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    let client = plain(client);
    let server = plain(server);
    // The first takes a module that a kernel may lack, and the second reads every socket.
    let found = ask_kernel(client, server).ok().or_else(|| search_tables(client, server));
    found.filter(|&(_, inode)| inode != 0).map(|(uid, _)| uid)
}

fn ask_kernel(client: SocketAddr, server: SocketAddr) -> io::Result<(u32, u32)> {
    let family = if client.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let ports = [client.port().to_be_bytes(), server.port().to_be_bytes()].concat();
    let padded = |address: IpAddr| [octets(address), vec![0; 12]].concat()[..16].to_vec();
    let any_state = [0xff; 4];
    let any_cookie = [0xff; 8];
    let request = [
        &72u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &any_state,
        &ports,
        &padded(client.ip()),
        &padded(server.ip()),
        &[0; 4],
        &any_cookie,
    ];
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    rustix::net::send(&socket, &request.concat(), SendFlags::empty())?;
    let mut reply = [0; 1024];
    rustix::net::recv(&socket, &mut reply, RecvFlags::DONTWAIT)?;
    // With no such connection, it describes whatever listens at the client's port.
    if reply[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() || reply[PORTS..PORTS + 4] != ports {
        return Err(io::ErrorKind::NotFound.into());
    }
    let number = |at: usize| u32::from_ne_bytes([0, 1, 2, 3].map(|byte| reply[at + byte]));
    Ok((number(UID), number(INODE)))
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn search_tables(client: SocketAddr, server: SocketAddr) -> Option<(u32, u32)> {
    let search = |table: &str, convert: fn(IpAddr) -> IpAddr| {
        let written = |address: SocketAddr| {
            let bytes = octets(convert(address.ip()));
            let words =
                bytes.as_chunks().0.iter().map(|&word| format!("{:08X}", u32::from_ne_bytes(word)));
            format!("{}:{:04X}", words.collect::<String>(), address.port())
        };
        let wanted = format!(": {} {} ", written(client), written(server));
        let text = std::fs::read_to_string(table).ok()?;
        let fields =
            Vec::from_iter(text.lines().find(|line| line.contains(&wanted))?.split_whitespace());
        Some((fields.get(7)?.parse().ok()?, fields.get(9)?.parse().ok()?))
    };
    let mapped =
        |address| if let IpAddr::V4(v4) = address { v4.to_ipv6_mapped().into() } else { address };
    search("/proc/net/tcp", |address| address).or_else(|| search("/proc/net/tcp6", mapped))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_client_is_its_users_until_it_closes() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let stream = TcpStream::connect(server).unwrap();
        let client = stream.local_addr().unwrap();
        let uid = rustix::process::geteuid().as_raw();
        assert_eq!(owner(client, server), Some(uid));
        assert_eq!(search_tables(client, server).map(|(owner, _)| owner), Some(uid));
        drop(stream);
        assert_eq!(owner(client, server), None);
    }
}
