//! What ends a server: a signal, its parent's end, or the end of the command that it runs.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, getppid, pidfd_open};
use unladen_nbd::Tls;
use unladen_sys::signal::{self, Inherited, Origin, Queue};

use crate::config::Config;
use crate::endpoint::Endpoint;
use crate::error::{Explain, Result};

pub struct Lifetime {
    /// What children should start with.
    pub signals: Inherited,
    queue: Queue,
    /// Readable once the parent has gone.
    parent: Option<OwnedFd>,
    command: Option<Child>,
}

impl Lifetime {
    /// To be made before any thread starts.
    pub fn begin(ends_with_parent: bool) -> Result<Self> {
        // With SIGXFSZ held back, a limit on file sizes is an error for one request.
        let mut awaited = vec![SIGTERM, SIGINT, SIGQUIT, SIGCHLD, SIGXFSZ];
        awaited.extend((!signal::is_ignored(SIGHUP)).then_some(SIGHUP));
        let signals = signal::block(&awaited);
        let queue = Queue::open().during("cannot wait for signals")?;
        // The kernel's own way fires as soon as the thread that started us ends.
        let watch = || pidfd_open(getppid()?, PidfdFlags::empty()).ok();
        let parent = ends_with_parent.then(watch).flatten();
        if ends_with_parent && parent.is_none() {
            rustix::process::set_parent_process_death_signal(Some(Signal::TERM))
                .during("cannot watch the parent process")?;
        }
        Ok(Self { signals, queue, parent, command: None })
    }

    pub fn run(&mut self, script: &OsStr, config: &Config, endpoints: &[Endpoint]) -> Result<()> {
        let (access, name) = (&config.access, &config.operation.exportname);
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(script).env("exportname", name).env("port", "").env("unixsocket", "");
        // Backwards, so that the first has the last word.
        for endpoint in endpoints.iter().rev() {
            let uri = endpoint.local_uri(access, name);
            command.env("uri", &uri).env("nbd", &uri);
            match endpoint {
                Endpoint::Unix(path) => command.env("unixsocket", path),
                Endpoint::Tcp { port, .. } => command.env("port", port.to_string()),
            };
        }
        match access.tls() {
            Tls::Off => command.env_remove("tls"),
            Tls::Offered => command.env("tls", "1"),
            Tls::Required => command.env("tls", "2"),
        };
        for ours in ["NOTIFY_SOCKET", "LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"] {
            command.env_remove(ours);
        }
        let started = self.signals.pass_to(&mut command).spawn();
        self.command = Some(started.during("cannot start the command of --run")?);
        Ok(())
    }

    /// When one of these is readable, [`exit_status`](Self::exit_status) may have an answer.
    pub fn events(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.queue.as_fd()].into_iter().chain(self.parent.as_ref().map(AsFd::as_fd))
    }

    /// `None` while the server should go on.
    pub fn exit_status(&mut self) -> Option<u8> {
        if let Some(status) = self.command.as_mut().and_then(|child| child.try_wait().ok()?) {
            return Some(as_a_shell_gives_it(status));
        }
        while let Some(received) = self.queue.take() {
            match received.number {
                SIGCHLD => return self.exit_status(),
                SIGXFSZ => {}
                // The terminal sent it to the command too, which may be one that carries on.
                SIGINT | SIGQUIT if received.origin == Origin::Kernel && self.command.is_some() => {
                }
                number => return Some(self.end_by(number)),
            }
        }
        let parent = self.parent.as_ref()?;
        let has_gone = poll(&mut [PollFd::new(parent, PollFlags::IN)], Some(&Timespec::default()));
        (has_gone == Ok(1)).then(|| self.end_by(SIGTERM))
    }

    /// For a server alone that is a normal end. A command that was cut short has not succeeded.
    fn end_by(&self, number: i32) -> u8 {
        let Some(child) = &self.command else { return 0 };
        let _ = signal::send(Pid::from_child(child), number);
        128 + number as u8
    }
}

fn as_a_shell_gives_it(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8
}
