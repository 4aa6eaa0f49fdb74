//! What ends a server: a signal, its parent's end, or the end of the command that it runs.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, getpid, getppid, pidfd_open};
use unladen_endpoint::Endpoint;
use unladen_host::{Context, Result};
use unladen_nbd::Tls;
use unladen_sys::signal::{self, Inherited, Origin, Queue};

use crate::config::Config;

/// A command that is told to end may use its disk for this long to clean up.
const CLEAN_UP: Duration = Duration::from_secs(1);

pub struct Lifetime {
    /// What children should start with.
    pub signals: Inherited,
    queue: Queue,
    /// Readable once the parent has gone.
    parent: Option<OwnedFd>,
    command: Option<Child>,
    /// The signal that the command was given, and until when it keeps its disk.
    ending: Option<(i32, Instant)>,
}

impl Lifetime {
    /// Signals still end the process at once, since a start can be slow and has nothing to undo.
    pub fn begin(ends_with_parent: bool) -> Result<Self> {
        // With SIGXFSZ held back, a limit on file sizes is an error for one request.
        let signals = signal::block(&[SIGXFSZ]);
        let queue = Queue::open().context("cannot wait for signals")?;
        // The kernel's own way fires as soon as the thread that started us ends.
        let watch = || pidfd_open(getppid()?, PidfdFlags::empty()).ok();
        let parent = ends_with_parent.then(watch).flatten();
        if ends_with_parent && parent.is_none() {
            rustix::process::set_parent_process_death_signal(Some(Signal::TERM))
                .context("cannot watch the parent process")?;
        }
        Ok(Self { signals, queue, parent, command: None, ending: None })
    }

    /// To be called before any thread starts.
    pub fn take_over_signals(&self) {
        let mut awaited = vec![SIGTERM, SIGINT, SIGQUIT, SIGCHLD];
        awaited.extend((!signal::is_ignored(SIGHUP)).then_some(SIGHUP));
        signal::block(&awaited);
    }

    pub fn run(&mut self, script: &OsStr, config: &Config, endpoints: &[Endpoint]) -> Result<()> {
        let access = &config.access;
        let name = &config.operation.exportname;
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(script).env("exportname", name).env("port", "").env("unixsocket", "");
        // Backwards, so that the first has the last word.
        for endpoint in endpoints.iter().rev() {
            let uri = endpoint.local_uri(
                access.tls() == Tls::Required,
                access.tls_certificates.as_deref(),
                name,
            );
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
        for ours in unladen_sys::descriptors::ACTIVATION_VARIABLES {
            command.env_remove(ours);
        }
        let started = self.signals.pass_to(&mut command).spawn();
        self.command = Some(started.context("cannot start the command of --run")?);
        Ok(())
    }

    /// When one of these is readable, [`exit_status`](Self::exit_status) may have an answer.
    pub fn events(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.queue.as_fd()].into_iter().chain(self.parent.as_ref().map(AsFd::as_fd))
    }

    /// The longest to wait for an event.
    pub fn timeout(&self) -> Option<Timespec> {
        self.ending?.1.saturating_duration_since(Instant::now()).try_into().ok()
    }

    /// `None` while the server should go on.
    pub fn exit_status(&mut self) -> Option<u8> {
        let told_to_end = self.signal_to_end_by();
        let Some(child) = &mut self.command else { return told_to_end.map(|_| 0) };
        if let Ok(Some(status)) = child.try_wait() {
            return Some(as_a_shell_gives_it(status));
        }
        if let Some(number) = told_to_end {
            let _ = signal::send(Pid::from_child(child), number);
            self.ending.get_or_insert((number, Instant::now() + CLEAN_UP));
        }
        let (number, deadline) = self.ending?;
        (Instant::now() >= deadline).then_some(128 + number as u8)
    }

    fn signal_to_end_by(&mut self) -> Option<i32> {
        let has_gone = |parent: &mut OwnedFd| {
            poll(&mut [PollFd::new(parent, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        };
        let mut found = self.parent.take_if(has_gone).map(|_| SIGTERM);
        while let Some(received) = self.queue.take() {
            match received.number {
                SIGCHLD | SIGXFSZ => {}
                // The terminal sent it to the command too, which may be one that carries on.
                SIGINT | SIGQUIT if received.origin == Origin::Kernel && self.command.is_some() => {
                }
                number => found = Some(number),
            }
        }
        found
    }
}

/// Ends the server from any of its threads.
pub fn end() {
    let _ = signal::send(getpid(), SIGTERM);
}

fn as_a_shell_gives_it(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8
}
