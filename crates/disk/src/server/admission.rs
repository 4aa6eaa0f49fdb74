//! The connections that a server has, and whether it takes another.
//!
//! Those still in their handshake are counted apart, so they use up no place of a working client.
//! When there are too many of them, the oldest makes way.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use rustix::net::{Shutdown, shutdown};
use unladen_nbd::Refusal;

use crate::metrics::Counters;
use crate::sync::Lock;

/// No handshake makes way before this, so that a rush of sound clients all get in.
const PROTECTED_FOR: Duration = Duration::from_millis(500);

pub struct Connections {
    most_admitted: usize,
    most_greeting: usize,
    table: Mutex<Table>,
    emptied: Condvar,
    refusals: AtomicU64,
}

#[derive(Default)]
struct Table {
    accepted: u64,
    /// By number, and so by age.
    greeting: BTreeMap<u64, Entry>,
    admitted: BTreeMap<u64, Entry>,
    /// The sum of those that have ended.
    ended: Counters,
}

struct Entry {
    socket: Arc<OwnedFd>,
    counters: Arc<Counters>,
    since: Instant,
    is_dismissed: bool,
}

/// One connection's place.
pub struct Ticket {
    connections: Arc<Connections>,
    pub number: u64,
    pub socket: Arc<OwnedFd>,
    pub counters: Arc<Counters>,
}

/// The connections at one moment.
pub struct Census {
    pub admitted: usize,
    pub greeting: usize,
    pub accepted: u64,
    pub refusals: u64,
    pub requests: Counters,
}

impl Connections {
    pub fn new(most_admitted: usize, most_greeting: usize) -> Self {
        let (table, emptied, refusals) = Default::default();
        Self { most_admitted, most_greeting, table, emptied, refusals }
    }

    pub fn has_room_to_greet(&self) -> bool {
        self.table.locked().greeting.len() < self.most_greeting
    }

    /// Hangs up on the oldest handshake, if it has had its chance. Its thread then frees the place.
    pub fn make_way(&self) {
        let mut table = self.table.locked();
        if let Some(oldest) = table.greeting.values_mut().find(|entry| !entry.is_dismissed)
            && oldest.since.elapsed() > PROTECTED_FOR
        {
            oldest.is_dismissed = true;
            let _ = shutdown(&oldest.socket, Shutdown::Both);
        }
    }

    pub fn enter(self: &Arc<Self>, socket: OwnedFd) -> Ticket {
        let (socket, counters) = (Arc::new(socket), Arc::<Counters>::default());
        let (since, is_dismissed) = (Instant::now(), false);
        let entry =
            Entry { socket: socket.clone(), counters: counters.clone(), since, is_dismissed };
        let table = &mut *self.table.locked();
        table.accepted += 1;
        table.greeting.insert(table.accepted, entry);
        Ticket { connections: self.clone(), number: table.accepted, socket, counters }
    }

    pub fn count_refusal(&self) {
        self.refusals.fetch_add(1, Relaxed);
    }

    /// Shuts every socket down as `how` says, and waits for the threads to notice.
    pub fn hang_up(&self, how: Shutdown, patience: Duration) {
        let table = self.table.locked();
        for entry in table.greeting.values().chain(table.admitted.values()) {
            let _ = shutdown(&entry.socket, how);
        }
        drop(self.emptied.wait_timeout_while(table, patience, |table| !table.admitted.is_empty()));
    }

    pub fn census(&self) -> Census {
        let (table, requests) = (self.table.locked(), Counters::default());
        requests.absorb(&table.ended);
        table.admitted.values().for_each(|entry| requests.absorb(&entry.counters));
        let (admitted, greeting) = (table.admitted.len(), table.greeting.len());
        let (accepted, refusals) = (table.accepted, self.refusals.load(Relaxed));
        Census { admitted, greeting, accepted, refusals, requests }
    }
}

impl Ticket {
    /// Ends the handshake's claim to a place, and takes a lasting one.
    pub fn admit(&self) -> Result<(), Refusal> {
        let (mut table, most) = (self.connections.table.locked(), self.connections.most_admitted);
        if table.admitted.len() >= most {
            return Err(Refusal::Policy(format!("the server has its --max-connections of {most}")));
        }
        let entry = table.greeting.remove_entry(&self.number);
        table.admitted.extend(entry);
        Ok(())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut table = self.connections.table.locked();
        table.greeting.remove(&self.number);
        table.admitted.remove(&self.number);
        table.ended.absorb(&self.counters);
        if table.admitted.is_empty() {
            self.connections.emptied.notify_all();
        }
    }
}
