//! The disks that a log's connections lead to, how long each lasts, and how it is shared.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use unladen_endpoint::secrets::digest;

use crate::connections::Connection;
use crate::line::Connect;

/// Past this, the disk that has been idle longest is taken to have ended.
const MOST_IDLE: usize = 1 << 16;
const REMEMBERED_FLUSHES: usize = 16;

/// Which connections of an nbdkit log lead to the same disk. Our own log says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    #[default]
    Name,
    Connection,
    One,
}

/// Of the times when a disk had several connections at once. Each share is from 0 to 1.
#[derive(Debug, Serialize)]
pub struct Spread {
    pub most_at_once: u64,
    /// Of the requests, what each disk's busiest connection carried.
    pub busiest_share: f64,
    /// What it would have, had all carried as many.
    pub even_share: f64,
    /// What that connection carried of these bytes.
    pub busiest_share_of_read: Option<f64>,
    pub busiest_share_of_written: Option<f64>,
}

/// Requests, bytes read and bytes written.
type Load = [f64; 3];

/// From a disk's first connection until it has none.
#[derive(Default)]
struct Session {
    /// Those that asked for anything, or were open together.
    used: u64,
    most_at_once: u64,
    total: Load,
    busiest: Load,
}

impl Session {
    fn add(&mut self, total: Load, busiest: Load) {
        for kind in 0..3 {
            self.total[kind] += total[kind];
            self.busiest[kind] += busiest[kind];
        }
    }
}

#[derive(Default)]
struct Disk {
    key: [u8; 32],
    connections: u64,
    grace: Option<u64>,
    /// Its entry in `idle`.
    ends_at: u64,
    session: Session,
    /// When the latest flushes ran, with those that overlap joined.
    flushes: Vec<(u64, u64)>,
}

#[derive(Default)]
pub struct Disks {
    pub grouping: Grouping,
    pub count: u64,
    /// Connections that were put on an earlier one's disk only for having its name.
    pub joined_by_name: u64,
    by_key: HashMap<[u8; 32], u64>,
    live: BTreeMap<u64, Disk>,
    idle: BTreeSet<(u64, u64)>,
    shared: Session,
    even_requests: f64,
}

impl Disks {
    /// Gives the disk's number.
    pub fn connect(&mut self, connection: u64, connect: &Connect) -> u64 {
        let (key, grace) = match (&connect.disk, self.grouping) {
            (Some(id), _) => (format!("id {id}"), connect.grace_micros),
            (None, Grouping::Name) => (format!("name {}", connect.export), None),
            (None, Grouping::Connection) => (connection.to_string(), Some(0)),
            (None, Grouping::One) => (String::new(), None),
        };
        let key = digest(key.as_bytes());
        let number = *self.by_key.entry(key).or_insert(self.count + 1);
        let is_guess = connect.disk.is_none() && self.grouping == Grouping::Name;
        self.joined_by_name += u64::from(is_guess && number <= self.count);
        self.count = self.count.max(number);
        let disk = self.live.entry(number).or_insert(Disk { key, ..Disk::default() });
        self.idle.remove(&(disk.ends_at, number));
        (disk.connections, disk.grace) = (disk.connections + 1, grace);
        disk.session.most_at_once = disk.session.most_at_once.max(disk.connections);
        number
    }

    pub fn disconnect(&mut self, connection: &Connection, time: u64) {
        let Some(disk) = self.live.get_mut(&connection.disk) else { return };
        let load = [connection.requests, connection.bytes_read, connection.bytes_written]
            .map(|n| n as f64);
        disk.session.add(load, [0.0; 3]);
        disk.session.used += u64::from(connection.requests > 0);
        if load[0] > disk.session.busiest[0] {
            disk.session.busiest = load;
        }
        disk.connections -= 1;
        if disk.connections > 0 {
            return;
        }
        let session = std::mem::take(&mut disk.session);
        if session.most_at_once > 1 {
            self.shared.add(session.total, session.busiest);
            self.shared.most_at_once = self.shared.most_at_once.max(session.most_at_once);
            self.even_requests += session.total[0] / session.used.max(session.most_at_once) as f64;
        }
        disk.ends_at = disk.grace.map_or(u64::MAX, |grace| time.saturating_add(grace));
        self.idle.insert((disk.ends_at, connection.disk));
    }

    /// Takes out a disk that had ended by `time`.
    pub fn pop_ended(&mut self, time: u64) -> Option<u64> {
        self.idle
            .first()
            .filter(|&&(ends_at, _)| ends_at <= time || self.idle.len() > MOST_IDLE)?;
        let (_, number) = self.idle.pop_first()?;
        self.by_key.remove(&self.live.remove(&number)?.key);
        Some(number)
    }

    /// How much of this flush's time no other flush of the disk has been counted for.
    pub fn flush(&mut self, disk: u64, start: u64, end: u64) -> u64 {
        let Some(Disk { flushes, .. }) = self.live.get_mut(&disk) else { return 0 };
        let mut joined = (start, end);
        let mut counted = 0;
        for (from, to) in flushes.extract_if(.., |&mut (from, to)| from <= end && start <= to) {
            joined = (joined.0.min(from), joined.1.max(to));
            counted += to - from;
        }
        if flushes.len() == REMEMBERED_FLUSHES {
            flushes.remove(0);
        }
        flushes.push(joined);
        joined.1 - joined.0 - counted
    }

    pub fn spread(&self) -> Option<Spread> {
        let Session { most_at_once, total, busiest, .. } = self.shared;
        let share = |kind: usize| (total[kind] > 0.0).then(|| busiest[kind] / total[kind]);
        Some(Spread {
            most_at_once,
            busiest_share: share(0)?,
            even_share: self.even_requests / total[0],
            busiest_share_of_read: share(1),
            busiest_share_of_written: share(2),
        })
    }
}
