//! Accepting connections, reloading, and stopping.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Resource, getrlimit};
use signal_hook::low_level::pipe::register;
use unladen_sys::users::Account;

use super::calls::Reply;
use super::frames;
use super::supervise::wait;
use crate::policy::Policy;
use crate::program;
use crate::syslog::{Level, Syslog};

const HANDSHAKE: Duration = Duration::from_secs(5);
const MOST_STRANGERS: usize = 64;
/// After this long, a stranger gives way to one that waits.
const STRANGERS_TURN: Duration = Duration::from_millis(500);
/// A connection and a running command's pipes.
const FILES_PER_CONNECTION: u64 = 4;
/// The daemon's own, and those that starting a command takes for a moment.
const SPARE_FILES: u64 = 64;
const MOST_CONNECTIONS: u64 = 4096;
/// How long a stopping daemon waits for a client that does not read its reply.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
const BRIEFLY: Duration = Duration::from_millis(10);

/// The part in which the two kinds of daemon differ.
pub trait Protocol: Sync {
    /// Whether a peer is a stranger until it has shown a key, and the daemon stops when idle.
    const IS_PRIVATE: bool;

    fn admits(&self, uid: u32) -> bool;
    fn turn_away(&self, stream: &UnixStream, reply: Reply);
    fn converse(&self, peer: &Peer<'_>) -> io::Result<()>;

    /// Hears the ids of `service_users`, at the start and after each reload.
    fn note_users(&self, _users: &[u32]) -> io::Result<()> {
        Ok(())
    }

    /// Whether connections that have not been accepted are still served after a stop.
    fn answers_waiting_calls(&self) -> bool {
        false
    }
}

pub struct Server<'a> {
    program: &'a OsStr,
    conf: &'a OsStr,
    state: Mutex<State>,
    is_stopping: AtomicBool,
    stop: UnixStream,
    stops: UnixStream,
    reloads: UnixStream,
}

struct State {
    policy: Arc<Policy>,
    /// The ids of `service_users`.
    named: Vec<u32>,
    /// By the order of their arrival, each with that time while it is a stranger.
    connections: BTreeMap<u64, (Arc<UnixStream>, Option<Instant>)>,
    running: usize,
    last_work: Instant,
}

pub struct Peer<'a> {
    pub server: &'a Server<'a>,
    pub stream: Arc<UnixStream>,
    number: u64,
}

impl<'a> Server<'a> {
    /// Signals have handlers, and are not blocked, since commands would inherit a mask.
    pub fn new(program: &'a OsStr, conf: &'a OsStr, policy: Policy) -> io::Result<Self> {
        let ((stop, stops), (reload, reloads)) = (UnixStream::pair()?, UnixStream::pair()?);
        register(libc::SIGTERM, stop.try_clone()?)?;
        register(libc::SIGINT, stop.try_clone()?)?;
        register(libc::SIGHUP, reload)?;
        let named = Vec::new();
        let connections = BTreeMap::new();
        let last_work = Instant::now();
        let state = State { policy: policy.into(), named, connections, running: 0, last_work };
        let state = state.into();
        let is_stopping = false.into();
        let server = Self { program, conf, state, is_stopping, stop, stops, reloads };
        let named = server.named_users(&server.policy());
        server.state().named = named;
        Ok(server)
    }

    fn named_users(&self, policy: &Policy) -> Vec<u32> {
        let id = |user: &String| {
            let listed = Account::by_name(user).ok().flatten().map(|account| account.uid);
            let id = listed.or(user.parse().ok());
            if id.is_none() {
                self.tell(Level::Warning, &format!("service_users: there is no user {user:?}"));
            }
            id
        };
        policy.config.service_users.iter().filter_map(id).collect()
    }

    pub fn service_users(&self) -> Vec<u32> {
        self.state().named.clone()
    }

    fn announce_users(&self, protocol: &impl Protocol) {
        if let Err(error) = protocol.note_users(&self.service_users()) {
            let why = unladen_sys::reason(error);
            self.tell(Level::Warning, &format!("the socket's mode stays as it is: {why}"));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.state().policy.clone()
    }

    pub fn syslog<'b>(&'b self, policy: &'b Policy) -> Syslog<'b> {
        Syslog { program: self.program, config: &policy.config }
    }

    fn log(&self, level: Level, line: &str) {
        self.syslog(&self.policy()).send(level, || line.into());
    }

    /// Also to standard error, which for a service is the journal.
    fn tell(&self, level: Level, line: &str) {
        self.log(level, line);
        let _ = writeln!(io::stderr(), "{}: {line}", self.program.display());
    }

    /// The daemon is not idle meanwhile.
    pub fn busy<T>(&self, work: impl FnOnce() -> T) -> T {
        self.state().running += 1;
        let result = work();
        let mut state = self.state();
        (state.running, state.last_work) = (state.running - 1, Instant::now());
        result
    }

    pub fn stop(&self) {
        let _ = (&self.stop).write(&[0]);
    }

    /// Returns when it has been stopped, and every running command has been answered.
    pub fn run<P: Protocol>(&'a self, listener: UnixListener, protocol: &P) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = (files.saturating_sub(SPARE_FILES) / FILES_PER_CONNECTION)
            .clamp(2, MOST_CONNECTIONS) as usize;
        self.log(Level::Info, "Starting rootwrap daemon main loop");
        self.announce_users(protocol);
        std::thread::scope(|scope| {
            let mut number = 0;
            let ending = loop {
                let stream = match self.next(&listener, protocol) {
                    Ok(Some(stream)) => Arc::new(stream),
                    other => break other.map(drop),
                };
                if let Err(reply) = self.admit(&stream, protocol, most) {
                    protocol.turn_away(&stream, reply);
                    continue;
                }
                number += 1;
                let entry = (stream.clone(), P::IS_PRIVATE.then(Instant::now));
                self.state().connections.insert(number, entry);
                let peer = Peer { server: self, stream, number };
                let _ = std::thread::Builder::new()
                    .spawn_scoped(scope, move || protocol.converse(&peer));
            };
            drop(listener);
            self.is_stopping.store(true, Relaxed);
            // A request that is already on its way is still read and answered. The service's clients
            // connect for one request, so they are waited for.
            for (stream, _) in self.state().connections.values().filter(|_| P::IS_PRIVATE) {
                let _ = stream.shutdown(Shutdown::Read);
            }
            self.log(Level::Info, "Waiting for all client threads to finish.");
            ending
        })
    }

    fn admit(
        &self,
        stream: &UnixStream,
        protocol: &impl Protocol,
        most: usize,
    ) -> Result<(), Reply> {
        let failed = |error: io::Error| Reply::Failed(unladen_sys::reason(error));
        let uid = unladen_sys::network::peer(stream.as_fd()).map_err(failed)?.uid;
        let state = self.state();
        if !protocol.admits(uid) && !state.named.contains(&uid) {
            let why =
                format!("user {uid} is not among the service_users of {}", self.conf.display());
            return Err(Reply::Stranger(why));
        } else if state.connections.len() >= most {
            return Err(Reply::Failed(format!(
                "it has its limit of {most} connections; raise its open-files limit and rlimit_nofile"
            )));
        }
        stream.set_write_timeout(Some(REPLY_TIMEOUT)).map_err(failed)
    }

    /// The next connection, or `None` when it is time to stop.
    fn next<P: Protocol>(
        &self,
        listener: &UnixListener,
        protocol: &P,
    ) -> io::Result<Option<UnixStream>> {
        loop {
            let (has_room, until_expiry) = self.state().expel_strangers();
            let until_idle = P::IS_PRIVATE.then(|| self.state().until_idle());
            if until_idle == Some(Duration::ZERO) {
                return Ok(None);
            }
            let wanted = if has_room { PollFlags::IN } else { PollFlags::empty() };
            let mut events = [
                PollFd::new(&self.stops, PollFlags::IN),
                PollFd::new(&self.reloads, PollFlags::IN),
                PollFd::new(listener, wanted),
            ];
            wait(&mut events, until_idle.into_iter().chain(until_expiry).min())?;
            match events.map(|event| !event.revents().is_empty()) {
                [true, ..] if protocol.answers_waiting_calls() => {
                    // From now on a client is refused, and tries again until the next service is there.
                    rustix::net::shutdown(listener, rustix::net::Shutdown::Read)?;
                    return Ok(listener.accept().ok().map(|(stream, _)| stream));
                }
                [true, ..] => return Ok(None),
                [_, true, _] => self.reload(protocol)?,
                [.., true] => match listener.accept() {
                    Ok((stream, _)) => return Ok(Some(stream)),
                    // Descriptors or memory are short, for now.
                    Err(_) => std::thread::sleep(BRIEFLY),
                },
                _ => {}
            }
        }
    }

    fn reload(&self, protocol: &impl Protocol) -> io::Result<()> {
        let _signals = (&self.reloads).read(&mut [0; 64])?;
        match program::load(self.program, self.conf) {
            Ok(policy) => {
                let written = policy.filters.iter().filter(|filter| filter.place.is_some());
                let line = format!("Reloaded {} filters", written.count());
                let named = self.named_users(&policy);
                let mut state = self.state();
                (state.policy, state.named) = (policy.into(), named);
                drop(state);
                self.announce_users(protocol);
                self.tell(Level::Info, &line);
            }
            Err(refusal) => {
                self.tell(
                    Level::Error,
                    &format!("Keeping the old filters: {}", refusal.lines.join(": ")),
                );
            }
        }
        Ok(())
    }
}

impl State {
    /// Says whether there is room for another, and when to look again.
    fn expel_strangers(&mut self) -> (bool, Option<Duration>) {
        let mut count = self.connections.values().filter(|(_, since)| since.is_some()).count();
        for (stream, since) in self.connections.values_mut() {
            let Some(waited) = since.map(|since| since.elapsed()) else { continue };
            match (count < MOST_STRANGERS, waited) {
                (true, _) if waited < HANDSHAKE => return (true, Some(HANDSHAKE - waited)),
                (false, _) if waited < STRANGERS_TURN => return (false, Some(BRIEFLY)),
                _ => (*since, count, _) = (None, count - 1, stream.shutdown(Shutdown::Both)),
            }
        }
        (true, None)
    }

    /// With the original's extra second.
    fn until_idle(&self) -> Duration {
        let idle = if self.running == 0 { self.last_work.elapsed() } else { Duration::ZERO };
        (self.policy.config.daemon_timeout + Duration::from_secs(1)).saturating_sub(idle)
    }
}

impl Peer<'_> {
    pub fn mark_known(&self) {
        self.server.state().connections.entry(self.number).and_modify(|entry| entry.1 = None);
    }

    /// The next request. One that is too large gets its answer here, and ends the connection.
    pub fn receive(&self) -> io::Result<Vec<u8>> {
        frames::receive(&mut &*self.stream, frames::LARGEST).inspect_err(|error| {
            if error.kind() == ErrorKind::FileTooLarge {
                let _ = self.reply(&Reply::BadRequest(error.to_string()));
            }
        })
    }

    pub fn reply(&self, reply: &Reply) -> io::Result<()> {
        frames::send(self, |out| reply.write(out))
    }
}

/// Waits for as long as the daemon runs: a client that gets no reply sends its command again.
impl Write for &Peer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match (&*self.stream).write(bytes) {
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if self.server.is_stopping.load(Relaxed) => {
                    self.stream.shutdown(Shutdown::Both)?
                }
                Err(_) => {}
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Peer<'_> {
    fn drop(&mut self) {
        self.server.state().connections.remove(&self.number);
    }
}
