//! The standing service's socket, and who may connect to it.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{XattrFlags, lsetxattr};
use rustix::net::SocketType;
use rustix::net::sockopt::{socket_acceptconn, socket_type};

use crate::trust::writer_other_than;

/// How long a service that has been told to stop may take to let go of its socket.
const LETS_GO_WITHIN: Duration = Duration::from_secs(1);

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

pub fn listen(socket: &Path, mode: u32) -> io::Result<UnixListener> {
    let attempt = || {
        let listener = UnixListener::bind(socket)?;
        fs::set_permissions(socket, Permissions::from_mode(mode)).map(|()| listener)
    };
    attempt().map_err(|error| {
        io::Error::other(format!("cannot listen on {}: {error}", socket.display()))
    })
}

/// Without systemd. The socket stays when the service stops, and the next one replaces it.
pub fn take_over(socket: &Path) -> io::Result<UnixListener> {
    check_directory(socket)?;
    let deadline = Instant::now() + LETS_GO_WITHIN;
    while is_socket(socket) && Instant::now() < deadline {
        match UnixStream::connect(socket) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(socket)?,
            _ => std::thread::sleep(LETS_GO_WITHIN / 50),
        }
    }
    listen(socket, 0o600)
}

/// Lets only the owner and `users` connect, or with `None` anyone. A filesystem without ACLs cannot name
/// users, so there it is anyone too, and the service's own check of each caller remains.
pub fn admit(socket: &Path, users: Option<&[u32]>) -> io::Result<()> {
    check_directory(socket)?;
    if !is_socket(socket) {
        return Err(io::Error::other(format!("{} is no socket", socket.display())));
    }
    let set_acl =
        |users| lsetxattr(socket, "system.posix_acl_access", &acl(users), XattrFlags::empty());
    match users {
        Some(users) if set_acl(users).is_ok() => Ok(()),
        Some([]) => fs::set_permissions(socket, Permissions::from_mode(0o600)),
        _ => fs::set_permissions(socket, Permissions::from_mode(0o666)),
    }
}

/// In the layout of `linux/posix_acl_xattr.h`.
fn acl(users: &[u32]) -> Vec<u8> {
    const VERSION: u32 = 2;
    const OWNER: u16 = 0x01;
    const USER: u16 = 0x02;
    const GROUP: u16 = 0x04;
    const MASK: u16 = 0x10;
    const OTHERS: u16 = 0x20;
    const READ_WRITE: u16 = 6;
    const NOBODY: u32 = u32::MAX;
    let mut entries = vec![(OWNER, NOBODY, READ_WRITE), (GROUP, NOBODY, 0), (OTHERS, NOBODY, 0)];
    entries.extend(
        users.iter().flat_map(|&user| [(USER, user, READ_WRITE), (MASK, NOBODY, READ_WRITE)]),
    );
    entries.sort_unstable();
    entries.dedup();
    let entries = entries.into_iter().flat_map(|(tag, id, rights)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    });
    VERSION.to_le_bytes().into_iter().chain(entries).collect()
}

/// Root must not follow a link that another user swaps in.
fn check_directory(socket: &Path) -> io::Result<()> {
    let directory = std::path::absolute(socket)?.with_file_name("");
    let refuse =
        |why| Err(io::Error::other(format!("cannot listen on {}: {why}", socket.display())));
    writer_other_than(rustix::process::geteuid().as_raw(), &directory, true).map_or(Ok(()), refuse)
}

fn is_socket(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
}
