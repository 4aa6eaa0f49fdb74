//! Serving requests in the order they come: receive a batch, serve it, send the replies together.
//!
//! Requests and replies pass through two buffers of fixed size. While a client does not read its
//! replies, no more of its requests are read.

use std::io;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use rustix::io::Errno as OsError;
use unladen_host::sync::Permit;
use unladen_nbd::{Command, Errno, Extent, Fault, LARGEST_PAYLOAD, Request, Session};

use super::buffer::Buffer;
use super::link::{Link, violation};
use super::pacing::Pacing;
use super::pipe::Pipe;
use super::service::Service;
use super::trials::Trials;
use crate::admission::Admitted;
use crate::config::Flush;
use crate::disks::Disk;
use crate::log::{self, Journal};
use crate::store::{BLOCK, Clearing, Store};

/// A long read or write is moved in pieces of this size, which stay in the processor's cache.
pub const PIECE: usize = 256 << 10;
/// A simple reply cannot report an error once it has begun, so up to this much is read first.
pub const LARGEST_EXACT_READ: usize = 2 << 20;
/// From this size it pays to spare a copy at the price of more system calls.
pub const LARGE: usize = 64 << 10;
/// Replies go out in the middle of a slow batch, so that the client works meanwhile.
const LONGEST_KEPT: Duration = Duration::from_micros(40);
const MOST_EXTENTS: usize = 8192;

/// Why a request was not carried out.
pub enum Failure {
    /// The client is told, and the connection goes on.
    Refused(Fault),
    /// The same, for a reason that the operator should hear too.
    Store(io::Error),
    /// The connection ends.
    Link(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Link(error)
    }
}

fn bytes_moved(request: &Request) -> u64 {
    match request.command {
        Command::Read { .. } => request.length.min(LARGEST_PAYLOAD),
        _ => request.payload,
    }
}

pub struct Transmission<'a> {
    pub(super) service: &'a Service,
    admitted: &'a Admitted,
    pub(super) link: &'a mut Link,
    pub(super) session: Session,
    pub(super) store: &'a dyn Store,
    pub(super) input: Buffer,
    pub(super) output: Buffer,
    /// Lets `output` hold more than a piece.
    pub(super) long_output: Option<Permit>,
    pub(super) pipe: Option<Pipe>,
    /// How many of the requests in `input` have had their data asked for in advance.
    pub(super) prefetched: usize,
    /// The last request was a large write, so the next one's data is best left in the socket.
    pub(super) is_streaming: bool,
    disk_id: &'a str,
    flush: Flush,
    /// Requests that are done but for a real flush, and when each started. They share one.
    awaiting_flush: Vec<(Request, Duration)>,
    pub(super) journal: Option<Journal<'a>>,
    pub(super) trials: Trials,
    pub(super) pacing: Pacing,
    pub(super) batch_started: Instant,
    pub(super) served_in_batch: u32,
    replies_kept_since: Option<Instant>,
    last_reported: Option<Errno>,
}

impl<'a> Transmission<'a> {
    pub fn new(
        service: &'a Service,
        admitted: &'a Admitted,
        link: &'a mut Link,
        session: Session,
        disk: &'a Disk,
        journal: Option<Journal<'a>>,
    ) -> io::Result<Self> {
        Ok(Self {
            service,
            admitted,
            link,
            session,
            store: &*disk.store,
            input: Buffer::new(PIECE + BLOCK)?,
            output: Buffer::new(LARGEST_EXACT_READ + BLOCK)?,
            long_output: None,
            pipe: None,
            prefetched: 0,
            is_streaming: false,
            disk_id: &disk.id,
            flush: service.config.storage.flush(),
            awaiting_flush: Vec::new(),
            journal,
            trials: Trials::new(service.config.operation.shortcuts, Instant::now()),
            pacing: Pacing::default(),
            batch_started: Instant::now(),
            served_in_batch: 0,
            replies_kept_since: None,
            last_reported: None,
        })
    }

    pub fn run(mut self) -> io::Result<()> {
        // The default of 50 µs is longer than a nap.
        let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1000));
        let size = self.session.request_size();
        loop {
            match self.session.parse(&self.input) {
                _ if self.admitted.is_dismissed() => return Ok(()),
                Ok(None) => self.fill(size, if self.is_streaming { size } else { PIECE })?,
                Ok(Some(Request { command: Command::Disconnect, .. })) => return self.end_batch(),
                Ok(Some(request)) => {
                    self.input.take(size);
                    self.serve(&request)?;
                    let now = Instant::now();
                    self.trials.note_request(bytes_moved(&request), now);
                    if !self.input.is_empty() && self.is_keeping_replies_too_long(now) {
                        self.send()?;
                    }
                }
                Err(cause) => return self.end_batch().and(Err(violation(cause))),
            }
        }
    }

    fn is_keeping_replies_too_long(&mut self, now: Instant) -> bool {
        now - *self.replies_kept_since.get_or_insert(now) > LONGEST_KEPT
    }

    fn serve(&mut self, request: &Request) -> io::Result<()> {
        let started = if self.journal.is_some() { log::now() } else { Duration::ZERO };
        self.is_streaming = request.payload >= LARGE as u64;
        self.prefetched = self.prefetched.saturating_sub(1);
        self.served_in_batch += 1;
        match self.perform(request) {
            Ok(_) if self.needs_real_flush(request) => {
                self.awaiting_flush.push((*request, started));
                Ok(())
            }
            Ok(extents) => self.succeed(request, started, &extents),
            Err(Failure::Refused(fault)) => self.fail(request, started, &fault),
            Err(Failure::Store(error)) => {
                let mut fault = self.report(&error);
                if fault.errno == Errno::NoSpace && self.has_promised_room(request) {
                    fault.errno = Errno::Io;
                }
                self.fail(request, started, &fault)
            }
            Err(Failure::Link(error)) => Err(error),
        }
    }

    /// Only a request for status gives extents.
    fn perform(&mut self, request: &Request) -> Result<Vec<Extent>, Failure> {
        if let Err(fault) = self.session.check(request) {
            self.skip(request.payload)?;
            return Err(Failure::Refused(fault));
        }
        let range = request.offset..request.offset + request.length;
        match request.command {
            Command::Read { may_fragment } => self.read(request, may_fragment)?,
            Command::Write => self.write(range)?,
            Command::Trim => self.store.clear(range, Clearing::Trim).map_err(Failure::Store)?,
            Command::Zero { provision, fast } => {
                match self.store.clear(range, Clearing::Zero { provision, fast }) {
                    Err(error) if fast && error.kind() == io::ErrorKind::Unsupported => {
                        let fault = Fault::new(Errno::NotSupported, error.to_string());
                        return Err(Failure::Refused(fault));
                    }
                    outcome => outcome.map_err(Failure::Store)?,
                }
            }
            Command::Cache => self.store.prefetch(range),
            Command::Status { only_one } => {
                let most = if only_one { 1 } else { MOST_EXTENTS };
                return self.store.extents(range, most).map_err(Failure::Store);
            }
            Command::Flush => self.pacing.note_flush(),
            Command::Disconnect | Command::Unknown => {}
        }
        Ok(Vec::new())
    }

    /// The protocol forbids `ENOSPC` where block status shows no hole, as over the data of a base
    /// image. To show a hole there would tell clients that they need not copy that data.
    fn has_promised_room(&self, request: &Request) -> bool {
        let range = request.offset..request.offset + request.length;
        let has_no_hole = |extents: Vec<Extent>| extents.iter().all(|extent| !extent.is_hole);
        self.session.offers_status()
            && self.store.extents(range, MOST_EXTENTS).is_ok_and(has_no_hole)
    }

    fn needs_real_flush(&self, request: &Request) -> bool {
        let is_forced = request.is_change() && (request.has_fua() || self.flush == Flush::Force);
        self.flush != Flush::Drop && (request.command == Command::Flush || is_forced)
    }

    fn succeed(
        &mut self,
        request: &Request,
        started: Duration,
        extents: &[Extent],
    ) -> io::Result<()> {
        self.record(request, started, Ok(extents));
        match request.command {
            Command::Read { .. } => Ok(()),
            Command::Status { .. } => self.push(&self.session.status(request, extents)),
            _ => self.push(&self.session.done(request)),
        }
    }

    fn fail(&mut self, request: &Request, started: Duration, fault: &Fault) -> io::Result<()> {
        self.record(request, started, Err(fault.errno));
        self.push(&self.session.failure(request, fault))
    }

    fn record(&mut self, request: &Request, started: Duration, outcome: Result<&[Extent], Errno>) {
        self.admitted.counters.count(request, outcome.err());
        if let Some(journal) = &mut self.journal {
            journal.record(request, started, outcome);
        }
    }

    /// Tells the operator, unless the connection's last trouble was the same.
    fn report(&mut self, error: &io::Error) -> Fault {
        let errno = match (error.kind(), OsError::from_io_error(error)) {
            (io::ErrorKind::QuotaExceeded, _) | (_, Some(OsError::NOSPC | OsError::FBIG)) => {
                Errno::NoSpace
            }
            (io::ErrorKind::OutOfMemory, _) => Errno::NoMemory,
            (_, Some(OsError::PERM | OsError::ROFS)) => Errno::NotPermitted,
            _ => Errno::Io,
        };
        if self.last_reported.replace(errno) != Some(errno) {
            self.service.notices.sparingly(format_args!("disk {}: {error}", self.disk_id));
        }
        Fault::new(errno, error.to_string())
    }

    pub(super) fn push(&mut self, reply: &[u8]) -> io::Result<()> {
        self.make_room(reply.len()).map(|()| self.output.push(reply))
    }

    pub(super) fn make_room(&mut self, length: usize) -> io::Result<()> {
        if self.output.len() + length > PIECE { self.send() } else { Ok(()) }
    }

    /// Before a client sees a reply, its request is on its way to the log.
    pub(super) fn hand_over_log(&mut self) {
        self.journal.iter_mut().for_each(Journal::hand_over);
    }

    pub(super) fn send(&mut self) -> io::Result<()> {
        self.hand_over_log();
        self.replies_kept_since = None;
        self.link.send(self.output.take_all())
    }

    /// Answers all that has been served.
    pub(super) fn end_batch(&mut self) -> io::Result<()> {
        self.send()?;
        if self.awaiting_flush.is_empty() {
            return Ok(());
        }
        let flushed = self.store.flush().map_err(|error| self.report(&error));
        for (request, started) in std::mem::take(&mut self.awaiting_flush) {
            match &flushed {
                Ok(()) => self.succeed(&request, started, &[])?,
                Err(fault) => self.fail(&request, started, fault)?,
            }
        }
        self.send()
    }
}
