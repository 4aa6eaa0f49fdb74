//! The sockets that clients connect to.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use rustix::io::{Errno, ioctl_fionbio};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use unladen_endpoint::{Endpoint, NBD_PORT};
use unladen_host::{Context, Error, Result, refuse_if};

use super::created_files::CreatedFiles;
use crate::config::{Access, Config};

const BACKLOG: i32 = 4096;
const NEW_SOCKETS_LABEL: &str = "/proc/thread-self/attr/sockcreate";

#[derive(Default)]
pub struct Listeners {
    /// None of them blocks.
    pub sockets: Vec<OwnedFd>,
    pub endpoints: Vec<Endpoint>,
}

impl Listeners {
    /// Those that systemd, or a client, started the server with.
    pub fn inherited(access: &Access) -> Result<Self> {
        let attempt = "cannot use the sockets of LISTEN_FDS";
        let mut listeners = Self::default();
        for socket in unladen_sys::descriptors::activated().context(attempt)? {
            refuse_if(
                access.has_address() || access.on_stdin,
                "the server was started with its sockets; leave out -U, -i, -p and -s",
            )?;
            let listens = sockopt::socket_acceptconn(&socket) == Ok(true)
                && sockopt::socket_type(&socket) == Ok(SocketType::STREAM);
            refuse_if(!listens, format_args!("{attempt}: use ListenStream= and Accept=no"))?;
            let address = rustix::net::getsockname(&socket).context(attempt)?;
            if let Ok(address) = SocketAddr::try_from(address.clone()) {
                check_exposure(address, access)?;
                listeners.add(socket, tcp_endpoint(address, None))?;
            } else {
                let address = SocketAddrUnix::try_from(address).context(attempt)?;
                let path = std::ffi::OsStr::from_bytes(address.path_bytes().unwrap_or_default());
                listeners.add(socket, Endpoint::Unix(path.into()))?;
            }
        }
        Ok(listeners)
    }

    pub fn bind(config: &Config, created_files: &mut CreatedFiles) -> Result<Self> {
        let Some(label) = &config.access.socket_label else {
            return Self::bind_all(config, created_files);
        };
        let attempt = "cannot label the sockets";
        let way_out = "--selinux-label needs SELinux, and a label that its policy knows";
        std::fs::write(NEW_SOCKETS_LABEL, label).advise(attempt, way_out)?;
        let listeners = Self::bind_all(config, created_files)?;
        // A line's end alone stands for the default.
        std::fs::write(NEW_SOCKETS_LABEL, "\n").context(attempt).map(|()| listeners)
    }

    fn bind_all(config: &Config, created_files: &mut CreatedFiles) -> Result<Self> {
        let access = &config.access;
        let mut listeners = Self::default();
        let asks_for_tcp = access.ipaddr.is_some() || access.port.is_some();
        let path = match access.unix.as_deref() {
            Some(path) if path != "-" => Some(std::path::absolute(path).context("cannot use -U")?),
            None if asks_for_tcp || config.operation.run.is_none() => None,
            _ => Some(created_files.private_directory()?.join("socket")),
        };
        if let Some(path) = &path {
            // As it was given, since that may be short enough where the whole path is not.
            let given = access.unix.as_deref().filter(|given| *given != "-").unwrap_or(path);
            listeners.add(bind_unix(given)?.into(), Endpoint::Unix(path.clone()))?;
            created_files.remove_at_exit(path);
        }
        if asks_for_tcp || path.is_none() {
            listeners.bind_tcp(access)?;
        }
        Ok(listeners)
    }

    fn bind_tcp(&mut self, access: &Access) -> Result<()> {
        let mut port = access.port.unwrap_or(NBD_PORT);
        let host = access.ipaddr.as_deref().map(|host| host.trim_matches(['[', ']']));
        let mut addresses = Vec::new();
        for name in host.map_or(vec!["127.0.0.1", "::1"], |host| vec![host]) {
            let found = unladen_sys::network::resolve((name, port));
            addresses.extend(found.advise(format_args!("cannot find {name:?}"), "check -i")?);
        }
        addresses.dedup();
        addresses.iter().try_for_each(|&address| check_exposure(address, access))?;
        let bound_before = self.sockets.len();
        let mut unavailable = Ok(());
        for mut address in addresses {
            address.set_port(port);
            let attempt = format!("cannot listen on {address}");
            match TcpListener::bind(address).and_then(|socket| Ok((socket.local_addr()?, socket))) {
                Ok((address, socket)) => {
                    port = address.port();
                    self.add(socket.into(), tcp_endpoint(address, host.or(Some("localhost"))))?;
                }
                // A host may lack IPv6.
                Err(error)
                    if matches!(
                        Errno::from_io_error(&error),
                        Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT)
                    ) =>
                {
                    unavailable = Err(error).advise(attempt, "give -i an address of this host")
                }
                Err(error) => return Err(error).advise(attempt, "choose another with -p or -i"),
            }
        }
        if self.sockets.len() == bound_before { unavailable } else { Ok(()) }
    }

    fn add(&mut self, socket: OwnedFd, endpoint: Endpoint) -> Result<()> {
        rustix::net::listen(&socket, BACKLOG)
            .and(ioctl_fionbio(&socket, true))
            .context("cannot listen")?;
        self.sockets.push(socket);
        if !self.endpoints.contains(&endpoint) {
            self.endpoints.push(endpoint);
        }
        Ok(())
    }
}

fn tcp_endpoint(address: SocketAddr, name: Option<&str>) -> Endpoint {
    let host = match name {
        _ if address.ip().is_unspecified() => "localhost".into(),
        Some(name) => name.into(),
        None => address.ip().to_string(),
    };
    Endpoint::Tcp { host, port: address.port() }
}

fn check_exposure(address: SocketAddr, access: &Access) -> Result<()> {
    refuse_if(
        !address.ip().to_canonical().is_loopback() && !access.is_guarded(),
        format_args!(
            "anyone who can reach {address} could use the disks; say who may with --allow CIDR, \
             or require certificates with --tls=require --tls-verify-peer"
        ),
    )
}

/// Takes the place of a socket that a killed server left behind, and of nothing else.
fn bind_unix(path: &Path) -> Result<UnixListener> {
    let attempt = format!("cannot listen on {}", path.display());
    let bound = match UnixListener::bind(path) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
            if !is_socket {
                return Err(Error::new(format!(
                    "{attempt}: it is not a socket; choose another path"
                )));
            } else if knock(path) != Err(Errno::CONNREFUSED) {
                return Err(Error::new(format!("{attempt}: it is in use; stop that server first")));
            }
            std::fs::remove_file(path).and_then(|()| UnixListener::bind(path))
        }
        bound => bound,
    };
    bound.advise(attempt, "choose a path of under 108 bytes in a directory that you can write")
}

/// Does not wait for a server that is stuck.
fn knock(path: &Path) -> Result<(), Errno> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(socket, &SocketAddrUnix::new(path)?)
}
