//! One connection's totals, and the requests that it is waiting for.

use std::cmp::Reverse;
use std::collections::VecDeque;

use serde::Serialize;

use crate::line::{Action, Connect, Request};

const MOST_IN_FLIGHT: usize = 256;
const MOST_LISTED: usize = 10_000;
const LONGEST_NAME: usize = 256;

#[derive(Debug, Default, Serialize)]
pub struct Connection {
    /// As in the log, where it starts again with the server.
    pub id: u64,
    /// Numbered in the order in which they appear.
    pub disk: u64,
    pub export: String,
    pub tls: bool,
    pub requests: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub flushes: u64,
    pub errors: u64,
}

pub struct Open {
    pub totals: Connection,
    /// With the time when each started.
    pub in_flight: VecDeque<(Request, u64)>,
}

impl Open {
    pub fn new(id: u64, disk: u64, connect: &Connect) -> Self {
        let export = connect.export.chars().take(LONGEST_NAME).collect();
        let totals = Connection { id, disk, export, tls: connect.is_tls, ..Connection::default() };
        Self { totals, in_flight: VecDeque::new() }
    }

    /// Gives a request that is waited for no longer, to make room.
    pub fn start(&mut self, request: Request, time: u64) -> Option<(Request, u64)> {
        let oldest = (self.in_flight.len() == MOST_IN_FLIGHT).then(|| self.in_flight.pop_front());
        self.in_flight.push_back((request, time));
        oldest.flatten()
    }

    pub fn end(&mut self, action: Action, id: u64) -> Option<(Request, u64)> {
        let position =
            self.in_flight.iter().rposition(|(one, _)| one.id == id && one.action == action)?;
        self.in_flight.remove(position)
    }
}

impl Connection {
    pub fn add(&mut self, request: &Request, is_error: bool) {
        self.requests += 1;
        match request.action {
            _ if is_error => self.errors += 1,
            Action::Read => self.bytes_read += request.length,
            Action::Write => self.bytes_written += request.length,
            Action::Flush => self.flushes += 1,
            _ => {}
        }
    }
}

/// The busiest of the connections that have closed.
#[derive(Default)]
pub struct Closed {
    pub count: u64,
    busiest: Vec<Connection>,
}

impl Closed {
    pub fn add(&mut self, connection: Connection) {
        self.count += 1;
        self.busiest.push(connection);
        if self.busiest.len() == 2 * MOST_LISTED {
            self.thin_out();
        }
    }

    fn thin_out(&mut self) {
        self.busiest.sort_by_key(|connection| Reverse(connection.requests));
        self.busiest.truncate(MOST_LISTED);
    }

    pub fn finish(mut self) -> Vec<Connection> {
        self.thin_out();
        self.busiest.sort_by_key(|connection| (connection.id, connection.disk));
        self.busiest
    }
}
