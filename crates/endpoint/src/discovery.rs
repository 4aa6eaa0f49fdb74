//! How `disk list` finds servers and asks them for their disks.
//!
//! Each listens on an abstract Unix socket, which needs no option and leaves no file. Since names
//! are the keys to disks, it answers only its own user and root.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};
use unladen_host::{Context, Result};
use unladen_sys::network::peer;

use crate::endpoint::Endpoint;
use crate::secrets;
use crate::uri::Uri;

const PREFIX: &str = "unladen-disk/";
const TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_ANSWER: u64 = 256 << 20;

/// A running server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LiveServer {
    /// As the server itself sees it.
    pub pid: u32,
    /// Where it listens.
    pub uris: Vec<String>,
    /// What counts against its quota.
    pub stored_bytes: u64,
    /// `None` if it has none.
    pub quota_bytes: Option<u64>,
    /// Oldest first.
    pub disks: Vec<LiveDisk>,
}

impl LiveServer {
    /// Whether a URI, a Unix socket's path or a TCP port is this server's.
    pub fn listens_at(&self, place: &str) -> bool {
        let place = locate(place);
        place.is_some() && self.uris.iter().any(|uri| locate(uri) == place)
    }
}

/// Where a URI, a socket's path or a port leads. A host's name is not kept.
fn locate(text: &str) -> Option<Endpoint> {
    let endpoint = match text.parse() {
        Ok(port) => Endpoint::Tcp { host: String::new(), port },
        Err(_) if text.contains("://") => text.parse::<Uri>().ok()?.endpoint,
        Err(_) if text.contains(':') && !text.contains('/') => {
            format!("nbd://{text}").parse::<Uri>().ok()?.endpoint
        }
        Err(_) => Endpoint::Unix(text.into()),
    };
    Some(match endpoint {
        Endpoint::Tcp { port, .. } => Endpoint::Tcp { host: String::new(), port },
        Endpoint::Unix(path) => Endpoint::Unix(path.canonicalize().unwrap_or(path)),
    })
}

/// A disk of a running server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LiveDisk {
    /// `temporary`, `private`, `shared` or `file`.
    pub kind: String,
    /// The export name of a temporary disk, and otherwise empty.
    pub name: String,
    /// The identity that clients are told.
    pub id: String,
    /// Whose quota it is charged to.
    pub tenant: Option<String>,
    /// The size that clients see.
    pub size_bytes: u64,
    /// `None` for a file.
    pub stored_bytes: Option<u64>,
    /// How many hold it now.
    pub connections: usize,
    /// Since it was made.
    pub age_seconds: f64,
    /// What is left of its grace period, if that has begun.
    pub expires_in_seconds: Option<f64>,
}

pub fn listen() -> io::Result<UnixListener> {
    let name = format!("{PREFIX}{}/{}", std::process::id(), secrets::random()?);
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// Sends what `describe` gives, if the asker may know it.
pub fn answer(stream: UnixStream, describe: impl FnOnce() -> LiveServer) -> io::Result<()> {
    if ![0, geteuid().as_raw()].contains(&peer(stream.as_fd())?.uid) {
        return Ok(());
    }
    stream.set_write_timeout(Some(TIMEOUT))?;
    let mut out = BufWriter::new(stream);
    serde_json::to_writer(&mut out, &describe())?;
    out.flush()
}

/// The servers in this network namespace that are this user's, or all of them for root. One that
/// does not answer is an error in the list.
pub fn live_servers() -> Result<Vec<Result<LiveServer>>> {
    let sockets =
        std::fs::read("/proc/net/unix").advise("cannot look for servers", "mount /proc")?;
    let sockets = String::from_utf8_lossy(&sockets);
    let mut names: Vec<_> = sockets.lines().filter_map(|line| line.split_once(" @")).collect();
    names.retain(|(_, name)| name.starts_with(PREFIX));
    names.sort_by_key(|(_, name)| *name);
    names.dedup_by_key(|(_, name)| *name);
    let answers = names.into_iter().filter_map(|(_, name)| {
        let pid = name.split('/').nth(1).unwrap_or_default();
        ask(name).context(format_args!("the server with pid {pid} does not answer")).transpose()
    });
    Ok(answers.collect())
}

/// `None` if the server has gone, or is another user's.
fn ask(name: &str) -> io::Result<Option<LiveServer>> {
    let flags = SocketFlags::CLOEXEC;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    let stream = UnixStream::from(socket);
    // The first also bounds the wait to connect.
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    match rustix::net::connect(&stream, &SocketAddrUnix::new_abstract_name(name.as_bytes())?) {
        Err(rustix::io::Errno::CONNREFUSED) => return Ok(None),
        connected => connected?,
    }
    if !geteuid().is_root() && peer(stream.as_fd())?.uid != geteuid().as_raw() {
        return Ok(None);
    }
    Ok(Some(serde_json::from_reader(BufReader::new(stream.take(LONGEST_ANSWER)))?))
}
