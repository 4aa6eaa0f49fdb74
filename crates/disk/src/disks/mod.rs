//! A server's disks: which connection gets which, and when each is deleted.

mod disk;
mod factory;
mod file_id;
mod files;
mod format;
mod image_lock;
mod tenants;

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

use unladen_endpoint::discovery::LiveDisk;
use unladen_host::sync::{Lock, wait};
use unladen_host::{Error, Result};
use unladen_nbd::Refusal;
use unladen_nbd::identity::{Identity, Kind};
use unladen_sys::signal::Inherited;

pub use self::disk::Disk;
pub use self::factory::Factory;
pub use self::format::private_directory;
pub use self::tenants::Client;
use self::tenants::{Fingerprint, Tenants};
use crate::budget::Budget;
use crate::config::{Sharing, Storage, tenants_share};
use crate::notices::Notices;

const DEFAULT_GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    /// The one disk of a server without temporary ones.
    Only,
    /// Each verified certificate has names of its own.
    Named(Option<Fingerprint>, String),
    /// One connection's.
    Private(u64),
    /// In the server's directory.
    File(String),
}

struct Entry {
    /// Whoever comes first makes it, with no lock held.
    disk: Arc<OnceLock<Result<Arc<Disk>>>>,
    /// Who asked for it first.
    tenant: Option<Client>,
    leases: usize,
    /// The end of the grace that its last user earned.
    kept_until: Option<Instant>,
}

impl Entry {
    fn expiry(&self) -> Option<Instant> {
        self.kept_until.filter(|_| self.leases == 0)
    }
}

pub struct Disks {
    pub factory: Factory,
    pub tenants: Tenants,
    sharing: Sharing,
    grace: Duration,
    most: usize,
    most_of_tenant: usize,
    entries: Mutex<HashMap<Key, Entry>>,
    expiry_added: Condvar,
}

/// Keeps a disk alive.
pub struct Lease<'a> {
    pub disk: Arc<Disk>,
    hold: Hold<'a>,
}

struct Hold<'a> {
    disks: &'a Disks,
    key: Key,
    /// The grace that starts when this ends.
    earns: Option<Duration>,
}

impl Disks {
    /// Tries out what every disk will need, so that a mistake is reported before any client comes.
    pub fn new(
        storage: &Storage,
        budget: Budget,
        signals: Inherited,
        notices: &Notices,
    ) -> Result<Self> {
        let factory = Factory::new(storage, budget, signals, notices)?;
        let mut entries = HashMap::new();
        if storage.sharing == Sharing::All {
            let disk = Arc::new(OnceLock::from(Ok(Arc::new(factory.make("", None)?))));
            entries.insert(Key::Only, Entry { disk, tenant: None, leases: 0, kept_until: None });
        } else {
            factory.rehearse()?;
        }
        Ok(Self {
            factory,
            tenants: Tenants::new(storage.tenant_quota),
            sharing: storage.sharing,
            grace: storage.grace.unwrap_or(DEFAULT_GRACE),
            most: budget.disks,
            most_of_tenant: storage.tenant_disks.unwrap_or(tenants_share(budget.disks)),
            entries: Mutex::new(entries),
            expiry_added: Condvar::new(),
        })
    }

    pub fn lease(
        &self,
        name: &str,
        client: &Client,
        connection: u64,
    ) -> Result<Lease<'_>, Refusal> {
        let unavailable = |error: &Error| Refusal::Unavailable(error.to_string());
        let key = match self.sharing {
            Sharing::All => Key::Only,
            Sharing::ByName if !name.is_empty() => Key::Named(client.fingerprint(), name.into()),
            Sharing::ByFile => {
                Key::File(self.factory.real_name(name).map_err(|error| unavailable(&error))?)
            }
            _ => Key::Private(connection),
        };
        let mut entries = self.entries.locked();
        if !entries.contains_key(&key) {
            self.check_room(&entries, client)?;
        }
        let new = || Entry {
            disk: Arc::default(),
            tenant: Some(client.clone()),
            leases: 0,
            kept_until: None,
        };
        let entry = entries.entry(key.clone()).or_insert_with(new);
        entry.leases += 1;
        let disk = entry.disk.clone();
        drop(entries);
        let hold = Hold { disks: self, key, earns: None };
        let tenant = || self.tenants.of(client, &self.factory.quota, &self.factory.records);
        match disk.get_or_init(|| self.factory.make(name, Some(tenant())).map(Arc::new)) {
            Ok(disk) => Ok(Lease { disk: disk.clone(), hold }),
            Err(error) => Err(unavailable(error)),
        }
    }

    fn check_room(&self, entries: &HashMap<Key, Entry>, client: &Client) -> Result<(), Refusal> {
        let Self { most, most_of_tenant, .. } = *self;
        let own = || entries.values().filter(|entry| entry.tenant.as_ref() == Some(client)).count();
        if entries.len() >= most {
            Err(Refusal::Policy(format!("the server has its --max-disks of {most}")))
        } else if entries.len() >= most_of_tenant && own() >= most_of_tenant {
            Err(Refusal::Policy(format!("this tenant has its --tenant-disks of {most_of_tenant}")))
        } else {
            Ok(())
        }
    }

    /// Never returns.
    pub fn delete_as_they_expire(&self) {
        let mut entries = self.entries.locked();
        loop {
            let now = Instant::now();
            let is_due = |entry: &Entry| entry.expiry().is_some_and(|expiry| expiry <= now);
            let due: Vec<_> = entries.extract_if(|_, entry| is_due(entry)).collect();
            if due.is_empty() {
                let next = entries.values().filter_map(Entry::expiry).min();
                entries = wait(&self.expiry_added, entries, next.map(|next| next - now));
            } else {
                // Freeing a large disk takes a while.
                drop(entries);
                drop(due);
                entries = self.entries.locked();
            }
        }
    }

    pub fn flush_all(&self) -> std::io::Result<()> {
        self.snapshot().iter().try_for_each(|(_, disk, ..)| disk.store.flush())
    }

    pub fn count(&self) -> usize {
        self.entries.locked().len()
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<LiveDisk> {
        let mut disks = self.snapshot();
        disks.sort_by_key(|(_, disk, ..)| disk.made);
        let now = Instant::now();
        let live = disks.into_iter().map(|(key, disk, connections, expiry)| LiveDisk {
            kind: self.kind(&key).name().into(),
            name: if let Key::Named(_, name) | Key::File(name) = key {
                name
            } else {
                String::new()
            },
            id: disk.id.clone(),
            tenant: disk.tenant.as_ref().map(|tenant| tenant.name.clone()),
            size_bytes: disk.size,
            stored_bytes: disk.quota.as_ref().map(|quota| quota.used()),
            connections,
            age_seconds: (now - disk.made).as_secs_f64(),
            expires_in_seconds: expiry.map(|expiry| (expiry - now).as_secs_f64()),
        });
        live.collect()
    }

    fn snapshot(&self) -> Vec<(Key, Arc<Disk>, usize, Option<Instant>)> {
        let entries = self.entries.locked();
        let made = entries.iter().filter_map(|(key, entry)| {
            Some((key.clone(), entry.disk.get()?.clone().ok()?, entry.leases, entry.expiry()))
        });
        made.collect()
    }

    fn kind(&self, key: &Key) -> Kind {
        match key {
            Key::Only if self.factory.serves_file() => Kind::File,
            Key::File(_) => Kind::File,
            Key::Only => Kind::Shared,
            Key::Named(..) => Kind::Temporary { grace: self.grace },
            Key::Private(_) => Kind::Private,
        }
    }
}

impl Lease<'_> {
    /// A disk that was only asked about is deleted without a grace period, and so is one whose
    /// client says that this `is_last` of its visits.
    pub fn start_using(&mut self, is_last: bool) {
        let grace = if is_last { Duration::ZERO } else { self.hold.disks.grace };
        self.hold.earns = matches!(self.hold.key, Key::Named(..)).then_some(grace);
    }

    /// How long the disk outlives this lease, if it is the last. `None` is as long as the server.
    pub fn grace(&self) -> Option<Duration> {
        (!matches!(self.hold.key, Key::Only | Key::File(_)))
            .then(|| self.hold.earns.unwrap_or_default())
    }

    pub fn is_shared(&self) -> bool {
        !matches!(self.hold.key, Key::Private(_))
    }

    pub fn identity(&self) -> Identity {
        Identity { kind: self.hold.disks.kind(&self.hold.key), id: self.disk.id.clone() }
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut entries = self.disks.entries.locked();
        let Some(entry) = entries.get_mut(&self.key) else { return };
        entry.leases -= 1;
        if let Some(grace) = self.earns {
            entry.kept_until = Some(Instant::now() + grace);
        }
        if entry.leases > 0 || self.key == Key::Only {
            return;
        }
        if entry.kept_until > Some(Instant::now()) {
            self.disks.expiry_added.notify_one();
        } else if let Key::File(_) = self.key {
            // Its lock must be gone before the next client can ask for it.
            entries.remove(&self.key);
        } else {
            let entry = entries.remove(&self.key);
            drop(entries);
            drop(entry);
        }
    }
}
