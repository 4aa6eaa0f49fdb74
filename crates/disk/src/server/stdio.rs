//! Serving one client on standard input and output, as under inetd, ssh or libnbd.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use unladen_host::{Context, Result, refuse_if};

use super::{accept, lifetime};
use crate::connection::Service;
use crate::notices::Notices;

pub struct Stdio {
    input: File,
    output: File,
}

impl Stdio {
    /// Takes the streams away, so that no notice and no mkfs writes into the conversation.
    pub fn take(notices: &Notices) -> Result<Self> {
        let is_terminal =
            rustix::termios::isatty(io::stdin()) || rustix::termios::isatty(io::stdout());
        refuse_if(
            is_terminal,
            "-s would speak NBD to the terminal; have a client start the server",
        )?;
        let take = || -> io::Result<Self> {
            let input = io::stdin().as_fd().try_clone_to_owned()?.into();
            let output = io::stdout().as_fd().try_clone_to_owned()?.into();
            let null = File::options().read(true).write(true).open("/dev/null")?;
            rustix::stdio::dup2_stdin(&null)?;
            rustix::stdio::dup2_stdout(&null)?;
            // inetd gives all three the one socket.
            if is_same(&output, &io::stderr().as_fd().try_clone_to_owned()?.into()) {
                rustix::stdio::dup2_stderr(&null)?;
                notices.note_loss_of_stderr();
            }
            Ok(Self { input, output })
        };
        take().context("cannot use standard input and output")
    }

    /// Starts a thread that ends the server when the client has gone.
    pub fn serve(self, service: Arc<Service>) -> Result<()> {
        let serve = move || {
            if let Err(error) = self.converse(&service) {
                service.notices.always(format_args!("cannot serve standard input: {error}"));
            }
            lifetime::end();
        };
        thread::Builder::new()
            .name("stdio".into())
            .spawn(serve)
            .map(drop)
            .context("cannot start a thread")
    }

    fn converse(self, service: &Arc<Service>) -> io::Result<()> {
        let Self { mut input, mut output } = self;
        let start = |socket: OwnedFd| {
            rustix::io::ioctl_fionbio(&socket, true)?;
            let address = rustix::net::getpeername(&socket)?;
            accept::start_client(socket, address, service)
        };
        if input.metadata()?.file_type().is_socket() && is_same(&input, &output) {
            return start(input.into()).map(|thread| drop(thread.map(thread::JoinHandle::join)));
        }
        // A connection needs a socket, so pipes are copied to and from one.
        let (mut replies, served) = UnixStream::pair()?;
        let mut requests = replies.try_clone()?;
        start(served.into())?;
        thread::Builder::new().name("stdio".into()).spawn(move || {
            let _ = copy(&mut input, &mut requests);
            requests.shutdown(Shutdown::Write)
        })?;
        let _ = copy(&mut replies, &mut output);
        Ok(())
    }
}

/// `io::copy` would splice, which keeps a pipe locked while it waits for the socket.
fn copy(from: &mut dyn io::Read, to: &mut dyn io::Write) -> io::Result<u64> {
    io::copy(&mut io::BufReader::with_capacity(64 << 10, from), to)
}

fn is_same(one: &File, other: &File) -> bool {
    let identity = |file: &File| file.metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(one) == identity(other)
}
