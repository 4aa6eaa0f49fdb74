//! The connections that a server has, and whether it takes another.
//!
//! Those still in their handshake are counted apart, so they use up no place of a working client.
//! When there are too many of them, the oldest makes way.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use rustix::net::{Shutdown, shutdown};
use unladen_host::sync::{Lock, wait};
use unladen_nbd::{Claim, Refusal};

use crate::counters::Counters;
use crate::disks::Client;

/// No handshake makes way before this, so that a rush of sound clients all get in.
const PROTECTED_FOR: Duration = Duration::from_millis(500);
const SUPERSEDED_END_WITHIN: Duration = Duration::from_secs(2);

pub struct Connections {
    most_admitted: usize,
    most_of_tenant: usize,
    most_greeting: usize,
    table: Mutex<Table>,
    departure: Condvar,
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
    is_dismissed: Arc<AtomicBool>,
    claim: Option<Claim>,
    /// Known once it is admitted.
    tenant: Option<Client>,
}

/// One connection's place.
pub struct Admitted {
    connections: Arc<Connections>,
    pub number: u64,
    pub socket: Arc<OwnedFd>,
    pub counters: Arc<Counters>,
    is_dismissed: Arc<AtomicBool>,
}

impl Entry {
    fn dismiss(&self) {
        self.is_dismissed.store(true, Relaxed);
        let _ = shutdown(&self.socket, Shutdown::Both);
    }

    fn is_superseded_by(&self, new: Claim) -> bool {
        self.claim.is_some_and(|old| old.client == new.client && old.generation < new.generation)
    }
}

/// The connections at one moment.
pub struct Snapshot {
    pub admitted: usize,
    pub greeting: usize,
    pub accepted: u64,
    pub refusals: u64,
    pub requests: Counters,
}

impl Connections {
    pub fn new(most_admitted: usize, most_of_tenant: usize, most_greeting: usize) -> Self {
        let (table, departure, refusals) = Default::default();
        Self { most_admitted, most_of_tenant, most_greeting, table, departure, refusals }
    }

    pub fn has_room_to_greet(&self) -> bool {
        self.table.locked().greeting.len() < self.most_greeting
    }

    /// Hangs up on the oldest handshake, if it has had its chance. Its thread then frees the place.
    pub fn make_way(&self) {
        let table = self.table.locked();
        let oldest = table.greeting.values().find(|entry| !entry.is_dismissed.load(Relaxed));
        oldest
            .filter(|oldest| oldest.since.elapsed() > PROTECTED_FOR)
            .inspect(|oldest| oldest.dismiss());
    }

    pub fn enter(self: &Arc<Self>, socket: OwnedFd) -> Admitted {
        let table = &mut *self.table.locked();
        table.accepted += 1;
        let (counters, is_dismissed) = Default::default();
        let connections = self.clone();
        let number = table.accepted;
        let socket = Arc::new(socket);
        let admitted = Admitted { connections, number, socket, counters, is_dismissed };
        let entry = Entry {
            socket: admitted.socket.clone(),
            counters: admitted.counters.clone(),
            since: Instant::now(),
            is_dismissed: admitted.is_dismissed.clone(),
            claim: None,
            tenant: None,
        };
        table.greeting.insert(number, entry);
        admitted
    }

    pub fn count_refusal(&self) {
        self.refusals.fetch_add(1, Relaxed);
    }

    /// Shuts every socket down as `how` says, and waits for the threads to notice.
    pub fn hang_up(&self, how: Shutdown, timeout: Duration) {
        let table = self.table.locked();
        for entry in table.greeting.values().chain(table.admitted.values()) {
            let _ = shutdown(&entry.socket, how);
        }
        // A handshake that has failed has yet to say why.
        let has_any = |table: &mut Table| !table.admitted.is_empty() || !table.greeting.is_empty();
        drop(self.departure.wait_timeout_while(table, timeout, has_any));
    }

    pub fn snapshot(&self) -> Snapshot {
        let table = self.table.locked();
        let requests = Counters::default();
        requests.absorb(&table.ended);
        table.admitted.values().for_each(|entry| requests.absorb(&entry.counters));
        let admitted = table.admitted.len();
        let greeting = table.greeting.len();
        let accepted = table.accepted;
        let refusals = self.refusals.load(Relaxed);
        Snapshot { admitted, greeting, accepted, refusals, requests }
    }
}

impl Admitted {
    /// Gives up the handshake's place for a lasting one, once those that `claim` replaces have gone.
    pub fn admit(&self, tenant: &Client, claim: Option<Claim>) -> Result<(), Refusal> {
        let mut table = self.connections.table.locked();
        let most = self.connections.most_admitted;
        let deadline = Instant::now() + SUPERSEDED_END_WITHIN;
        let is_old = |entry: &&Entry| claim.is_some_and(|claim| entry.is_superseded_by(claim));
        while table.admitted.values().filter(is_old).inspect(|old| old.dismiss()).count() > 0 {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Err(Refusal::Policy("this client's old connections are still busy".into()));
            };
            table = wait(&self.connections.departure, table, Some(left));
        }
        if table.admitted.len() >= most {
            return Err(Refusal::Policy(format!("the server has its --max-connections of {most}")));
        }
        let share = self.connections.most_of_tenant;
        let tenant = Some(tenant.clone());
        if table.admitted.len() >= share
            && table.admitted.values().filter(|it| it.tenant == tenant).count() >= share
        {
            return Err(Refusal::Policy(format!(
                "this tenant has its --tenant-connections of {share}"
            )));
        }
        let entry =
            table.greeting.remove(&self.number).map(|entry| Entry { claim, tenant, ..entry });
        table.admitted.extend(entry.map(|entry| (self.number, entry)));
        Ok(())
    }

    /// Gives the place up, and says whether this was the last connection past its handshake.
    pub fn leave(self) -> bool {
        let mut table = self.connections.table.locked();
        table.admitted.remove(&self.number).is_some() && table.admitted.is_empty()
    }

    /// If so, requests that have arrived must not be served.
    pub fn is_dismissed(&self) -> bool {
        self.is_dismissed.load(Relaxed)
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        let mut table = self.connections.table.locked();
        table.greeting.remove(&self.number);
        table.admitted.remove(&self.number);
        table.ended.absorb(&self.counters);
        self.connections.departure.notify_all();
    }
}
