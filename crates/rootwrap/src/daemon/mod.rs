//! `unladen-rootwrap-daemon`: many commands from one process.
//!
//! `server` accepts connections. On each, `oslo` talks to oslo.rootwrap's Python client, or
//! `service` to our own `client`. Both hand their `calls` to `execute`. In a `trial` the original does all
//! that, and this program only compares.

mod auth;
mod caller;
mod calls;
pub mod client;
mod execute;
mod frames;
mod front;
mod json;
mod oslo;
mod server;
mod service;
mod socket;
mod stand_in;
mod supervise;
pub mod trial;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::ExitCode;

use self::server::Server;
use self::service::Service;
use crate::policy::Policy;
use crate::program::{self, FAILED, NO_COMMAND, Refusal};

const HELP: &str = "\
Run the commands that clients send, if the filters that CONF names allow them

Usage: unladen-rootwrap-daemon [--listen SOCKET] CONF
       unladen-rootwrap-daemon --admit SOCKET CONF

With --listen it is a standing service for unladen-rootwrap-client. Without, it serves the
oslo.rootwrap client that started it. --admit only opens systemd's socket to the service_users.

Example:
  unladen-rootwrap-daemon --listen /run/neutron-rootwrap.sock /etc/neutron/rootwrap.conf";

/// The whole of the daemon.
pub fn main() -> ExitCode {
    program::main(HELP, serve)
}

fn serve(program: &OsStr, arguments: &[OsString]) -> Result<u8, Refusal> {
    // Options come before CONF, where a sudoers rule that names CONF does not let a caller put them.
    let (socket, conf) = match arguments {
        [conf] => (None, conf),
        [option, socket, conf] if option == "--listen" => (Some(Path::new(socket)), conf),
        [option, socket, conf] if option == "--admit" => {
            return admit(program, conf, socket.as_ref());
        }
        [option, conf] if option == "--trial" => {
            return trial::judge(program, conf.as_ref()).map(|()| 0).map_err(failed);
        }
        _ if arguments.iter().any(|word| word == "--listen") => {
            return Err(Refusal::new(NO_COMMAND, "write it as --listen SOCKET CONF"));
        }
        _ => return Err(Refusal::new(NO_COMMAND, "Extra arguments to daemon")),
    };
    let policy = program::load(program, conf)?;
    let activated = socket::activated().map_err(failed)?;
    program::settle(&policy.config)?;
    let is_activated = activated.is_some();
    match (activated, socket) {
        (Some(listener), _) => stand(program, conf, policy, listener, is_activated),
        (None, Some(socket)) => socket::take_over(socket)
            .and_then(|listener| stand(program, conf, policy, listener, is_activated)),
        (None, None) => {
            Server::new(program, conf, policy).and_then(|server| oslo::serve(&server)).map(|()| 0)
        }
    }
    .map_err(failed)
}

/// While the users are not known, anyone may connect. Otherwise nobody could start the service, which
/// checks each caller and sets the mode again.
fn admit(program: &OsStr, conf: &OsStr, socket: &Path) -> Result<u8, Refusal> {
    let server = program::load(program, conf)
        .and_then(|policy| Server::new(program, conf, policy).map_err(failed));
    let all_users = server.as_ref().ok().and_then(|server| {
        Some(server.service_users())
            .filter(|users| users.len() == server.policy().config.service_users.len())
    });
    socket::admit(socket, all_users.as_deref()).map_err(failed)?;
    server.map(|_| 0)
}

/// Runs the standing service.
fn stand(
    program: &OsStr,
    conf: &OsStr,
    policy: Policy,
    listener: UnixListener,
    is_activated: bool,
) -> io::Result<u8> {
    let service =
        Service { path: listener.local_addr()?.as_pathname().map(Into::into), is_activated };
    front::stand_before(move |unblock_signals| {
        let served = Server::new(program, conf, policy).and_then(|server| {
            unblock_signals();
            server.run(listener, &service)
        });
        let complain = |error| io::stderr().write_all(failed(error).text(program).as_bytes());
        if served.map_err(complain).is_ok() { 0 } else { FAILED }
    })
}

fn failed(error: io::Error) -> Refusal {
    Refusal::new(FAILED, unladen_sys::reason(error))
}

/// Takes `bytes` as each thing that a peer can send.
pub fn read_anything(mut bytes: &[u8]) {
    auth::respond(&[0; 32], bytes, bytes.len().is_multiple_of(2));
    let _ = trial::Call::parse(bytes);
    let _ = calls::Request::parse(bytes);
    let _ = calls::parse_lines(bytes);
    while let Ok(frame) = frames::receive(&mut bytes, 1 << 16) {
        let _ = calls::Request::parse(&frame);
    }
}
