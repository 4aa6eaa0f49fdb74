//! The connections that a server has, and whether it takes another.
//!
//! Those still in their handshake are counted apart, so they use up no place of a working client.
//! When there are too many of them, the oldest makes way. A client that stalls as many as there are
//! places gets less time for its next ones, or those in the backlog would keep everyone waiting.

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
const PROTECTED_AFTER_STALLS: Duration = Duration::from_millis(25);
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
    stalls: Option<Stalls>,
    /// The sum of those that have ended.
    ended: Counters,
}

/// The handshakes of one client that have made way in a row. It is forgiven when it completes one.
struct Stalls {
    client: Client,
    count: usize,
    latest: Instant,
}

struct Entry {
    socket: Arc<OwnedFd>,
    counters: Arc<Counters>,
    since: Instant,
    is_dismissed: Arc<AtomicBool>,
    claim: Option<Claim>,
    /// A certificate takes its place once it is admitted.
    tenant: Client,
    /// Its disk is being made.
    waits_for_us: bool,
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
        let table = self.table.locked();
        if table.greeting.len() < self.most_greeting {
            return true;
        }
        // One that waits for its disk may borrow the lasting place that it is about to take.
        let waiting = table.greeting.values().filter(|entry| entry.waits_for_us);
        let free = self.most_admitted.saturating_sub(table.admitted.len());
        table.greeting.len() - waiting.take(free).count() < self.most_greeting
    }

    /// Hangs up on the oldest handshake, if it has had its chance. Its thread then frees the place.
    pub fn make_way(&self) {
        let table = &mut *self.table.locked();
        table.stalls.take_if(|stalls| stalls.latest.elapsed() > 2 * PROTECTED_FOR);
        let habitual = table.stalls.as_ref().filter(|stalls| stalls.count >= self.most_greeting);
        let has_had_chance = |entry: &&Entry| {
            let is_habitual = habitual.is_some_and(|stalls| stalls.client == entry.tenant);
            entry.since.elapsed() > if is_habitual { PROTECTED_AFTER_STALLS } else { PROTECTED_FOR }
        };
        let is_open = |entry: &&Entry| !entry.is_dismissed.load(Relaxed) && !entry.waits_for_us;
        if let Some(oldest) = table.greeting.values().filter(is_open).find(has_had_chance) {
            oldest.dismiss();
            let client = oldest.tenant.clone();
            let earlier = table.stalls.take().filter(|stalls| stalls.client == client);
            let count = earlier.map_or(0, |stalls| stalls.count) + 1;
            table.stalls = Some(Stalls { client, count, latest: Instant::now() });
        }
    }

    pub fn enter(self: &Arc<Self>, socket: OwnedFd, tenant: Client) -> Admitted {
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
            tenant,
            waits_for_us: false,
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
        let tenant = tenant.clone();
        if table.admitted.len() >= share
            && table.admitted.values().filter(|it| it.tenant == tenant).count() >= share
        {
            return Err(Refusal::Policy(format!(
                "this tenant has its --tenant-connections of {share}"
            )));
        }
        if let Some(entry) = table.greeting.remove(&self.number) {
            table.stalls.take_if(|stalls| stalls.client == entry.tenant);
            table.admitted.insert(self.number, Entry { claim, tenant, ..entry });
        }
        Ok(())
    }

    /// The handshake does not make way during `work`, nor for the time that it took.
    pub fn while_waiting_for_us<T>(&self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let mark = |waits_for_us| {
            if let Some(entry) = self.connections.table.locked().greeting.get_mut(&self.number) {
                entry.waits_for_us = waits_for_us;
                entry.since += started.elapsed();
            }
        };
        mark(true);
        let outcome = work();
        mark(false);
        outcome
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

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    fn greet(connections: &Arc<Connections>, count: usize) -> Vec<Admitted> {
        let one = |_| connections.enter(UnixStream::pair().unwrap().0.into(), Client::User(0));
        (0..count).map(one).collect()
    }

    /// Sets the age of all that are in their handshake, and says how many of `watched` then make way.
    fn dismissed_at(age: Duration, watched: &[Admitted]) -> usize {
        let connections = &watched[0].connections;
        for _ in watched {
            let since = Instant::now() - age;
            connections.table.locked().greeting.values_mut().for_each(|entry| entry.since = since);
            connections.make_way();
        }
        watched.iter().filter(|one| one.is_dismissed()).count()
    }

    #[test]
    fn only_a_client_that_has_stalled_every_place_gets_less_time() {
        for (stalled, cut_short) in [(1, 0), (3, 0), (4, 4)] {
            let connections = Arc::new(Connections::new(8, 8, 4));
            assert_eq!(dismissed_at(2 * PROTECTED_FOR, &greet(&connections, stalled)), stalled);
            let rush = greet(&connections, 4);
            assert_eq!(dismissed_at(2 * PROTECTED_AFTER_STALLS, &rush), cut_short, "{stalled}");
        }
    }

    #[test]
    fn those_that_wait_for_their_disks_leave_room_while_lasting_places_are_free() {
        let connections = Arc::new(Connections::new(1, 1, 2));
        let first = greet(&connections, 2);
        assert!(!connections.has_room_to_greet());
        first[0].while_waiting_for_us(|| {
            assert!(connections.has_room_to_greet());
            let _third = greet(&connections, 1);
            assert!(!first[1].while_waiting_for_us(|| connections.has_room_to_greet()));
        });
    }
}
