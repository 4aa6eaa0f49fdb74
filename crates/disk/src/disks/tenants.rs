//! Who a client is, for its quota and its names.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, Weak};

use unladen_endpoint::secrets::digest;
use unladen_host::sync::Lock;
use unladen_quota::Quota;

use crate::config::tenants_share;

pub type Fingerprint = [u8; 32];

/// The best that is known of a client.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Client {
    /// On this host.
    User(u32),
    Host(IpAddr),
    Certificate {
        fingerprint: Fingerprint,
        name: String,
    },
}

impl Client {
    /// `der` has been verified.
    pub fn with_certificate(der: &[u8]) -> Self {
        let name = x509_parser::parse_x509_certificate(der).ok().and_then(|(_, certificate)| {
            Some(certificate.subject().iter_common_name().next()?.as_str().ok()?.to_owned())
        });
        let name = name.unwrap_or_else(|| "unnamed certificate".into());
        Self::Certificate { fingerprint: digest(der), name }
    }

    pub fn fingerprint(&self) -> Option<Fingerprint> {
        match self {
            Self::Certificate { fingerprint, .. } => Some(*fingerprint),
            _ => None,
        }
    }
}

impl fmt::Display for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(uid) => write!(out, "uid {uid}"),
            Self::Host(address) => address.fmt(out),
            Self::Certificate { name, .. } => name.fmt(out),
        }
    }
}

pub struct Tenant {
    pub name: String,
    pub quota: Quota,
    pub records: Quota,
}

/// The clients that have disks.
pub struct Tenants {
    limit: u64,
    known: Mutex<HashMap<Client, Weak<Tenant>>>,
}

impl Tenants {
    pub fn new(limit: Option<u64>) -> Self {
        Self { limit: limit.unwrap_or(u64::MAX), known: Mutex::default() }
    }

    pub fn of(&self, client: &Client, server: &Quota, records: &Quota) -> Arc<Tenant> {
        let mut known = self.known.locked();
        known.get(client).and_then(Weak::upgrade).unwrap_or_else(|| {
            known.retain(|_, tenant| tenant.strong_count() > 0);
            let quota = server.child("tenant", self.limit);
            let records = records.child("tenant", tenants_share(records.limit() as usize) as u64);
            let tenant = Arc::new(Tenant { name: client.to_string(), quota, records });
            known.insert(client.clone(), Arc::downgrade(&tenant));
            tenant
        })
    }

    pub fn all(&self) -> Vec<Arc<Tenant>> {
        self.known.locked().values().filter_map(Weak::upgrade).collect()
    }
}
