//! `unladen-rootwrap-daemon`: many commands from one process.
//!
//! `server` accepts connections. On each, `oslo` talks to oslo.rootwrap's Python client, or
//! `service` to our own `client`. Both hand their `calls` to `execute`.

mod auth;
mod calls;
pub mod client;
mod execute;
mod frames;
mod json;
mod oslo;
mod server;
mod service;
mod supervise;

use std::ffi::{OsStr, OsString};
use std::process::ExitCode;

use crate::program::{self, FAILED, NO_COMMAND, Refusal};

const HELP: &str = "\
Run the commands that clients send, if the filters that CONF names allow them

Usage: unladen-rootwrap-daemon [--listen SOCKET] CONF

With --listen it is a standing service for unladen-rootwrap-client. Without, it serves the
oslo.rootwrap client that started it.

Example:
  unladen-rootwrap-daemon --listen /run/neutron-rootwrap.sock /etc/neutron/rootwrap.conf";

/// The whole of the daemon.
pub fn main() -> ExitCode {
    program::main(HELP, serve)
}

fn serve(program: &OsStr, arguments: &[OsString]) -> Result<u8, Refusal> {
    let (socket, conf) = match arguments {
        [conf] => (None, conf),
        // Before CONF, where a sudoers rule that names CONF does not let a caller put it.
        [option, socket, conf] if option == "--listen" => (Some(socket.as_ref()), conf),
        _ if arguments.iter().any(|word| word == "--listen") => {
            return Err(Refusal::new(NO_COMMAND, "write it as --listen SOCKET CONF"));
        }
        _ => return Err(Refusal::new(NO_COMMAND, "Extra arguments to daemon")),
    };
    let failed = |error| Refusal::new(FAILED, unladen_sys::reason(error));
    let policy = program::load(program, conf)?;
    let activated = service::activated().map_err(failed)?;
    program::settle(&policy.config)?;
    let server = server::Server::new(program, conf, policy).map_err(failed)?;
    match (activated, socket) {
        (Some(listener), _) => service::serve(&server, listener),
        (None, Some(socket)) => service::serve_at(&server, socket),
        (None, None) => oslo::serve(&server),
    }
    .map_err(failed)?;
    Ok(0)
}

/// Takes `bytes` as each thing that a peer can send.
pub fn read_anything(mut bytes: &[u8]) {
    auth::respond(&[0; 32], bytes);
    let _ = calls::Request::parse(bytes);
    let _ = calls::parse_lines(bytes);
    while let Ok(frame) = frames::receive(&mut bytes, 1 << 16) {
        let _ = calls::Request::parse(&frame);
    }
}
