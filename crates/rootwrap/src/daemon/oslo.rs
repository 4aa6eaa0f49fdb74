//! The daemon that `oslo_rootwrap.client.Client` starts for itself.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{FileType, fstat};
use unladen_sys::descriptors::release_stream;

use super::auth::{self, Key};
use super::calls::{Call, Reply, Request};
use super::execute::Executor;
use super::server::{Peer, Protocol, Server};
use super::socket::listen;

struct Oslo {
    key: Key,
    users: Vec<u32>,
    /// Objects hold nothing, so it is enough to know which ids have been given out.
    objects: AtomicU64,
}

pub fn serve<'a>(server: &'a Server<'a>) -> io::Result<()> {
    let directory = tempfile::Builder::new()
        .prefix("rootwrap-")
        .rand_bytes(8)
        .permissions(Permissions::from_mode(0o700))
        .tempdir();
    // The original falls back in the same way if TMPDIR is of no use.
    let directory =
        directory.or_else(|_| tempfile::TempDir::with_prefix_in("rootwrap-", "/tmp"))?;
    let socket = directory.path().join("rootwrap.sock");
    let listener = listen(&socket, 0o666)?;
    fs::set_permissions(&directory, Permissions::from_mode(0o755))?;
    let oslo = Oslo { key: auth::random()?, users: starters(), objects: 0.into() };
    let mut stdout = io::stdout().lock();
    stdout.write_all(&[socket.as_os_str().as_bytes(), b"\n", &oslo.key].concat())?;
    stdout.flush()?;
    (0..=2).try_for_each(release_stream)?;
    server.run(listener, &oslo)
}

/// Root, ourselves, whoever ran sudo, and whoever made the pipe that gets the key.
fn starters() -> Vec<u32> {
    let through_sudo = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok());
    let pipe =
        fstat(io::stdout()).ok().filter(|file| FileType::from_raw_mode(file.st_mode).is_fifo());
    let own = rustix::process::geteuid().as_raw();
    [0, own].into_iter().chain(through_sudo).chain(pipe.map(|pipe| pipe.st_uid)).collect()
}

impl Protocol for Oslo {
    const IS_PRIVATE: bool = true;

    fn admits(&self, uid: u32) -> bool {
        self.users.contains(&uid)
    }

    /// Before the handshake there is no way to say why.
    fn turn_away(&self, _: &UnixStream, _: Reply) {}

    fn converse(&self, peer: &Peer<'_>) -> io::Result<()> {
        auth::shake_hands(&self.key, &*peer.stream)?;
        peer.mark_known();
        let first = Request::parse(&peer.receive()?).map(|request| request.call);
        let is_for_calls = first == Ok(Call::AcceptConnection);
        peer.reply(&match first {
            Ok(Call::Create) => Reply::Created(format!("{:x}", self.objects.fetch_add(1, Relaxed))),
            Ok(Call::One(_) | Call::Batch { .. }) => {
                Reply::BadRequest("accept_connection comes first".into())
            }
            Ok(call) => answer(peer.server, call),
            Err(why) => Reply::BadRequest(why),
        })?;
        if !is_for_calls {
            return Ok(());
        }
        loop {
            let request = Request::parse(&peer.receive()?);
            peer.reply(&match request {
                Ok(Request { object: Some(id), call }) if self.exists(&id) => {
                    answer(peer.server, call)
                }
                Ok(_) => Reply::BadRequest("no object has that id".into()),
                Err(why) => Reply::BadRequest(why),
            })?;
        }
    }
}

impl Oslo {
    fn exists(&self, id: &str) -> bool {
        u64::from_str_radix(id, 16).is_ok_and(|id| id < self.objects.load(Relaxed))
    }
}

fn answer(server: &Server<'_>, call: Call) -> Reply {
    let executor = Executor { server, caller: None, limits: &Vec::new() };
    match call {
        Call::One(command) => executor.one(&command, None),
        Call::Batch { commands, keep_going } => executor.batch(&commands, keep_going),
        Call::Shutdown => {
            server.stop();
            Reply::Nothing
        }
        Call::Nothing | Call::Create | Call::AcceptConnection => Reply::Nothing,
    }
}
