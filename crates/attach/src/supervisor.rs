//! Keeping a device connected to one disk, and to no other.
//!
//! The kernel talks to the server directly. When any connection ends, all are replaced together, so
//! that the server can first put an end to what the old ones still carry. The kernel holds requests
//! meanwhile, and repeats those that had no answer.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::sockopt::{Timeout, socket_timeout};
use unladen_endpoint::secrets;
use unladen_host::{Context, Error, Result, refuse_if};
use unladen_nbd::Claim;
use unladen_nbd::client::Offer;
use unladen_nbd::identity::{Identity, Kind};

use crate::device::{Device, node};
use crate::dial::{Connection, Dialler};
use crate::kernel::{Kernel, Slot, Timeouts};

/// The first handshake may wait for a slow mkfs.
const FIRST_HANDSHAKE: Duration = Duration::from_secs(600);
const LATER_HANDSHAKE: Duration = Duration::from_secs(4);
const BETWEEN_DIALS: Duration = Duration::from_millis(200);
/// For a disk that lasts as long as its server.
const DEFAULT_RECONNECT_TIME: Duration = Duration::from_secs(60);
/// This is also how long requests on a connection that was reset wait to be repeated.
const REPLY_TIMEOUT: Duration = Duration::from_secs(3);
/// Where a new connection would be of no use, TCP gets this long to recover by itself.
const LAST_REPLY_TIMEOUT: Duration = Duration::from_secs(120);
/// A shorter grace could end between hanging up and calling again.
const SHORTEST_USEFUL_GRACE: Duration = Duration::from_secs(2);
const MOST_DEFAULT_CONNECTIONS: usize = 4;

/// A disk that has been reached, and not yet given to the kernel.
pub struct Connected {
    dialler: Dialler,
    claim: Claim,
    pub connection: Connection,
    pub identity: Option<Identity>,
}

impl Connected {
    pub fn new(dialler: Dialler) -> Result<Self> {
        let client = secrets::random_number().context("cannot name this client")?;
        let claim = Claim { client, generation: 0, is_last: false };
        let attempt = format!("cannot use {}", dialler.uri.server());
        let connection = dialler.dial(claim, FIRST_HANDSHAKE).context(attempt)?;
        let identity = Identity::parse(&connection.offer.description);
        Ok(Self { dialler, claim, connection, identity })
    }
}

#[derive(Default)]
pub struct Options {
    pub index: Option<u32>,
    pub connections: Option<usize>,
    pub reconnect_time: Option<Duration>,
}

pub struct Supervisor {
    pub kernel: Kernel,
    pub slot: Slot,
    dialler: Dialler,
    claim: Claim,
    /// As the server made it.
    offer: Offer,
    pub connections: Vec<Connection>,
    /// `None` if no later connection could be shown to have the same disk.
    reconnect_time: Option<Duration>,
    reply_timeout: Duration,
}

enum WakeUp {
    Stop,
    Break,
    Nothing,
}

impl Supervisor {
    pub fn device(&self, server: String) -> Device {
        let size = self.connections[0].offer.size;
        Device { path: node(self.slot.index), size, connections: self.connections.len(), server }
    }

    /// `shown` is the offer as the kernel is to see it.
    pub fn start(
        kernel: Kernel,
        reached: Connected,
        shown: &Offer,
        options: &Options,
    ) -> Result<Self> {
        let Connected { dialler, claim, connection, identity } = reached;
        let offer = connection.offer.clone();
        let attempt = format!("cannot attach {}", dialler.uri.server());
        refuse_if(offer.size < 512, format_args!("{attempt}: the disk has less than one sector"))?;
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let count = options.connections.unwrap_or(cpus.clamp(2, MOST_DEFAULT_CONNECTIONS));
        let mut connections = vec![connection];
        while offer.is_shared() && connections.len() < count {
            // A server may have room for fewer.
            match dialler.dial(claim, LATER_HANDSHAKE) {
                Ok(next) if next.offer == offer => connections.push(next),
                _ => break,
            }
        }
        let reconnect_time = match identity.map(|identity| identity.kind) {
            None | Some(Kind::Private) => None,
            Some(kind) => options
                .reconnect_time
                .or(kind.grace())
                .or(Some(DEFAULT_RECONNECT_TIME))
                .filter(|_| kind.grace().is_none_or(|grace| grace >= SHORTEST_USEFUL_GRACE)),
        };
        // The kernel must be the last to give up, or it would fail requests and then go on.
        let timeouts = Timeouts {
            reply: if reconnect_time.is_some() { REPLY_TIMEOUT } else { LAST_REPLY_TIMEOUT },
            connection: reconnect_time.unwrap_or_default().saturating_add(5 * LATER_HANDSHAKE),
        };
        let sockets: Vec<_> = connections.iter().map(Connection::for_kernel).collect();
        // It is public, so it must not be the claim.
        let backend = format!("unladen-{}", secrets::random().context(&attempt)?);
        let slot = kernel.connect(options.index, backend, shown, timeouts, &sockets);
        let slot =
            slot.advise(format_args!("{attempt}: the kernel refused"), "dmesg has its reason")?;
        Ok(Self {
            kernel,
            slot,
            dialler,
            claim,
            offer,
            connections,
            reconnect_time,
            reply_timeout: timeouts.reply,
        })
    }

    pub fn can_reconnect(&self) -> bool {
        self.reconnect_time.is_some()
    }

    /// Returns when `stop` is readable, or the device has been released. An error means that the
    /// disk is lost.
    pub fn watch(&mut self, stop: BorrowedFd<'_>, notice: &dyn Fn(String)) -> Result<()> {
        let server = self.dialler.uri.server();
        let mut repeated_timeouts = 0;
        loop {
            let connected = Instant::now();
            let WakeUp::Break = wait(Some(stop), &self.connections, None) else { return Ok(()) };
            // A link too slow for the kernel's queue looks like this, and would never catch up.
            let overdue = connected.elapsed().checked_sub(self.reply_timeout);
            repeated_timeouts = if overdue.is_some_and(|by| by < REPLY_TIMEOUT / 2) {
                repeated_timeouts + 1
            } else {
                0
            };
            if repeated_timeouts >= 2 {
                self.reply_timeout = (2 * self.reply_timeout).min(LAST_REPLY_TIMEOUT);
            }
            self.connections.iter().for_each(Connection::abort);
            // Releasing the device ends its connections too, a moment before it shows.
            if matches!(wait(Some(stop), &[], Some(BETWEEN_DIALS)), WakeUp::Stop)
                || !self.slot.is_ours()
            {
                return Ok(());
            }
            let Some(reconnect_time) = self.reconnect_time else {
                return Err(Error::new(format!(
                    "the connection to {server} broke, and a new one could not be shown to reach the same disk"
                )));
            };
            let broken = Instant::now();
            notice(format!(
                "the connection to {server} broke; trying again for {} s",
                reconnect_time.as_secs()
            ));
            if !self.reconnect(stop, broken.checked_add(reconnect_time))? {
                return Ok(());
            }
            notice(format!(
                "reconnected to the same disk after {:.1} s",
                broken.elapsed().as_secs_f64()
            ));
        }
    }

    /// `false` if there is no more need.
    fn reconnect(&mut self, stop: BorrowedFd<'_>, deadline: Option<Instant>) -> Result<bool> {
        let server = self.dialler.uri.server();
        let count = self.connections.len();
        self.claim.generation += 1;
        let mut fresh = Vec::new();
        while fresh.len() < count {
            let is_last_try = deadline.is_some_and(|deadline| Instant::now() > deadline);
            match self.dialler.dial(self.claim, LATER_HANDSHAKE) {
                Ok(connection) if connection.offer == self.offer => fresh.push(connection),
                Ok(_) => {
                    return Err(Error::new(format!(
                        "{server} came back with a different disk, as it does after a restart or when the \
                         grace period is over"
                    )));
                }
                Err(error) if is_last_try => {
                    return Err(error).context(format_args!("{server} did not come back in time"));
                }
                Err(_) if matches!(wait(Some(stop), &[], Some(BETWEEN_DIALS)), WakeUp::Stop) => {
                    return Ok(false);
                }
                Err(_) if !self.slot.is_ours() => return Ok(false),
                Err(_) => {}
            }
        }
        self.connections = fresh;
        if !self.slot.is_ours() {
            return Ok(false);
        }
        match self.connections.iter().try_for_each(|connection| self.hand_over(connection)) {
            // It was disconnected on purpose, and something still has it open.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(false),
            outcome => outcome.map(|()| true).context("the kernel did not take the new connection"),
        }
    }

    fn hand_over(&self, connection: &Connection) -> io::Result<()> {
        for _ in 0..1000 {
            self.kernel.reconnect(&self.slot, connection.for_kernel(), self.reply_timeout)?;
            // The only sign that the kernel took it.
            if socket_timeout(connection.for_kernel(), Timeout::Send)?.is_some() {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    /// Gives the kernel a moment to release the device by itself, which fails no request.
    pub fn await_release(&self, timeout: Duration) {
        wait(None, &self.connections, Some(timeout));
    }

    /// Fails whatever waits for the disk, so that no process is stuck on it.
    pub fn cut_off(&self) {
        self.connections.iter().for_each(Connection::abort);
        if self.slot.is_ours() {
            let _ = self.kernel.disconnect(self.slot.index);
        }
    }

    /// Tells the server not to keep the disk. If it does not hear, the grace period ends that.
    pub fn give_back(&self) {
        let claim = Claim { generation: u64::MAX, is_last: true, ..self.claim };
        if self.offer.is_shared() {
            let _ = self.dialler.dial(claim, LATER_HANDSHAKE).inspect(Connection::abort);
        }
    }
}

fn wait(
    stop: Option<BorrowedFd<'_>>,
    connections: &[Connection],
    timeout: Option<Duration>,
) -> WakeUp {
    let ends =
        connections.iter().map(|one| PollFd::from_borrowed_fd(one.for_kernel(), PollFlags::RDHUP));
    let stop = stop.map(|stop| PollFd::from_borrowed_fd(stop, PollFlags::IN));
    let mut events: Vec<_> = ends.chain(stop).collect();
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    let _ = rustix::io::retry_on_intr(|| poll(&mut events, timeout.as_ref()));
    match events.iter().rposition(|event| !event.revents().is_empty()) {
        Some(last) if last == connections.len() => WakeUp::Stop,
        Some(_) => WakeUp::Break,
        None => WakeUp::Nothing,
    }
}
