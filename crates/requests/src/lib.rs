//! Learning from a request log, ours or nbdkit's, in one pass and bounded memory.
//!
//! [`analyse`] has `source` split the log and `line` parse it. Each request is then counted by
//! `commands`, `connections`, `disks`, `heat` and `usage`. `tiering` replays it against the tiered
//! store's policy, and `advice` draws the conclusion for the [`Report`].

mod advice;
mod commands;
mod connections;
mod disks;
mod heat;
mod line;
mod source;
#[cfg(test)]
mod tests;
mod tiering;
mod usage;

use std::collections::BTreeMap;
use std::io::BufRead;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use unladen_host::Result;

pub use self::advice::{Reason, Recommendation};
pub use self::commands::{Bucket, Command};
use self::commands::{Tally, seconds};
pub use self::connections::Connection;
use self::connections::{Closed, Open};
use self::disks::Disks;
pub use self::disks::{Grouping, Spread};
use self::heat::Heat;
pub use self::heat::HeatMap;
pub use self::line::Action;
use self::line::{Connect, Event, Line, Request};
pub use self::source::Lines;
pub use self::tiering::HitRate;
use self::usage::Usage;
pub use self::usage::{Fates, WorkingSet};

/// Past this, the oldest is taken to have closed.
const MOST_OPEN: usize = 16_384;

/// Its fields are the keys of the JSON.
#[derive(Debug, Serialize)]
pub struct Report {
    pub schema: u32,
    pub lines: Lines,
    pub started: Option<String>,
    pub seconds: f64,
    pub requests: BTreeMap<Action, u64>,
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// Requests whose end is not in the log. They are taken to have succeeded.
    pub unanswered: u64,
    pub commands: BTreeMap<Action, Command>,
    pub flushes: Flushes,
    pub disk_count: u64,
    pub connection_count: u64,
    /// In an nbdkit log, those taken to share an earlier one's disk.
    pub connections_joined_by_name: u64,
    pub connections: Vec<Connection>,
    pub spread: Option<Spread>,
    pub written: Fates,
    pub working_set: WorkingSet,
    pub hit_rates: Vec<HitRate>,
    pub recommendation: Recommendation,
    pub heat_map: HeatMap,
}

#[derive(Debug, Serialize)]
pub struct Flushes {
    /// While a disk had any flush running, summed over the disks.
    pub seconds: f64,
    pub fua_requests: u64,
    pub fua_seconds: f64,
}

pub fn analyse(log: impl BufRead, grouping: Grouping) -> Result<Report> {
    let mut analysis = Analysis::default();
    analysis.totals.disks.grouping = grouping;
    let lines = source::read(log, |line| match line {
        Line::Of { connection, time, event } => analysis.add(connection, time, event),
        Line::ServerStarted => analysis.end_server(),
        _ => {}
    })?;
    Ok(analysis.finish(lines))
}

/// Pairs each request's start with its end.
#[derive(Default)]
struct Analysis {
    open: BTreeMap<u64, Open>,
    closed: Closed,
    span: Option<(u64, u64)>,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    commands: [Tally; Action::ALL.len()],
    unanswered: u64,
    flush_micros: u64,
    fua_requests: u64,
    fua_micros: u64,
    disks: Disks,
    usage: Usage,
    heat: Heat,
}

/// When a request ended, and whether it failed.
type Ending = Option<(u64, bool)>;

impl Analysis {
    fn add(&mut self, id: u64, time: u64, event: Event) {
        self.span =
            Some(self.span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        self.totals.end_disks(time);
        match event {
            Event::Connect(connect) => self.connect(id, time, &connect),
            Event::Disconnect => self.disconnect(id, time),
            Event::Start(request) => match self.open.get_mut(&id) {
                Some(open) => {
                    if let Some(oldest) = open.start(request, time) {
                        self.totals.add(&mut open.totals, oldest, None);
                    }
                }
                // The log was rotated while it was open.
                None => {
                    self.connect(id, time, &Connect::default());
                    self.add(id, time, event);
                }
            },
            Event::End { action, id: request, is_error } => {
                if let Some(open) = self.open.get_mut(&id)
                    && let Some(started) = open.end(action, request)
                {
                    self.totals.add(&mut open.totals, started, Some((time, is_error)));
                }
            }
        }
    }

    fn connect(&mut self, id: u64, time: u64, connect: &Connect) {
        self.disconnect(id, time);
        if let Some(&oldest) = self.open.keys().next().filter(|_| self.open.len() == MOST_OPEN) {
            self.disconnect(oldest, time);
        }
        self.open.insert(id, Open::new(id, self.totals.disks.connect(id, connect), connect));
    }

    fn disconnect(&mut self, id: u64, time: u64) {
        let Some(Open { mut totals, in_flight }) = self.open.remove(&id) else { return };
        in_flight.into_iter().for_each(|started| self.totals.add(&mut totals, started, None));
        self.totals.disks.disconnect(&totals, time);
        self.closed.add(totals);
    }

    fn end_server(&mut self) {
        while let Some(&id) = self.open.keys().next() {
            self.disconnect(id, u64::MAX);
        }
        self.totals.end_disks(u64::MAX);
    }

    fn finish(mut self, lines: Lines) -> Report {
        self.end_server();
        let Self { closed, span, totals, .. } = self;
        let commands = BTreeMap::from(
            Action::ALL.map(|action| (action, totals.commands[action as usize].finish())),
        );
        let (written, working_set, hit_rates) = totals.usage.finish();
        let date =
            |micros| humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_micros(micros));
        Report {
            schema: 1,
            lines,
            started: span.map(|(first, _)| date(first).to_string()),
            seconds: span.map_or(0.0, |(first, last)| seconds(last - first)),
            requests: commands.iter().map(|(&action, command)| (action, command.count)).collect(),
            bytes_read: commands[&Action::Read].bytes,
            bytes_written: commands[&Action::Write].bytes,
            unanswered: totals.unanswered,
            commands,
            flushes: Flushes {
                seconds: seconds(totals.flush_micros),
                fua_requests: totals.fua_requests,
                fua_seconds: seconds(totals.fua_micros),
            },
            disk_count: totals.disks.count,
            connection_count: closed.count,
            connections_joined_by_name: totals.disks.joined_by_name,
            connections: closed.finish(),
            spread: totals.disks.spread(),
            recommendation: advice::recommend(working_set.peak_stored_bytes, &hit_rates),
            written,
            working_set,
            hit_rates,
            heat_map: totals.heat.finish(),
        }
    }
}

impl Totals {
    fn add(
        &mut self,
        connection: &mut Connection,
        (request, start): (Request, u64),
        ending: Ending,
    ) {
        let micros = ending.map(|(end, _)| end.saturating_sub(start));
        let is_error = matches!(ending, Some((_, true)));
        self.unanswered += u64::from(ending.is_none());
        self.commands[request.action as usize].add(&request, micros, is_error);
        connection.add(&request, is_error);
        let micros = micros.unwrap_or(0);
        if request.action == Action::Flush {
            let more = self.disks.flush(connection.disk, start, start + micros);
            self.flush_micros = self.flush_micros.saturating_add(more);
        } else if request.has_fua {
            self.fua_requests += 1;
            self.fua_micros = self.fua_micros.saturating_add(micros);
        }
        if !is_error {
            self.usage.add(connection.disk, &request);
            self.heat.add(&request, start);
        }
    }

    fn end_disks(&mut self, time: u64) {
        while let Some(disk) = self.disks.pop_ended(time) {
            self.usage.end_disk(disk);
        }
    }
}
