//! Counting requests for the metrics.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use unladen_nbd::{Command, Errno, Request};

pub const COMMANDS: [&str; 8] =
    ["read", "write", "flush", "trim", "cache", "zero", "extents", "unknown"];

/// Each is written by one thread at a time, so a request costs no shared cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct Counters {
    pub requests: [AtomicU64; COMMANDS.len()],
    pub bytes_read: AtomicU64,
    pub bytes_written: AtomicU64,
    pub out_of_space: AtomicU64,
    pub other_errors: AtomicU64,
}

fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed) + amount, Relaxed);
}

impl Counters {
    pub fn count(&self, request: &Request, error: Option<Errno>) {
        let index = match request.command {
            Command::Read { .. } => 0,
            Command::Write => 1,
            Command::Flush => 2,
            Command::Trim => 3,
            Command::Cache => 4,
            Command::Zero { .. } => 5,
            Command::Status { .. } => 6,
            Command::Disconnect | Command::Unknown => 7,
        };
        add(&self.requests[index], 1);
        match (error, request.command) {
            (Some(Errno::NoSpace), _) => add(&self.out_of_space, 1),
            (Some(_), _) => add(&self.other_errors, 1),
            (None, Command::Read { .. }) => add(&self.bytes_read, request.length),
            (None, Command::Write) => add(&self.bytes_written, request.length),
            (None, _) => {}
        }
    }

    pub fn absorb(&self, other: &Self) {
        self.all().zip(other.all()).for_each(|(ours, theirs)| add(ours, theirs.load(Relaxed)));
    }

    fn all(&self) -> impl Iterator<Item = &AtomicU64> {
        let totals =
            [&self.bytes_read, &self.bytes_written, &self.out_of_space, &self.other_errors];
        self.requests.iter().chain(totals)
    }
}
