//! What a layer is, and what made it.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::key::{Key, Origin};

/// Of the store, of a layer, and of its archive.
pub(crate) const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub key: Key,
    /// Tells this run of the set-up from any other, whose files may differ.
    pub id: String,
    /// The key and the id of the layer that this one was made on.
    pub parent: Option<(Key, String)>,
    /// When the set-up started, in seconds since 1970.
    pub created: u64,
    /// How long it took.
    pub seconds: f64,
    /// It never leaves this host, since a command or a variable may hold a secret.
    pub origin: Option<Origin>,
}

impl Manifest {
    pub fn new(key: Key, parent: Option<&Self>, started: SystemTime, origin: Origin) -> Self {
        Self {
            version: VERSION,
            key,
            id: format!("{:032x}", fastrand::u128(..)),
            parent: parent.map(Self::identity),
            created: started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
            seconds: started.elapsed().unwrap_or_default().as_secs_f64(),
            origin: Some(origin),
        }
    }

    pub fn identity(&self) -> (Key, String) {
        (self.key.clone(), self.id.clone())
    }

    pub fn created_at(&self) -> SystemTime {
        // Another host wrote it, and a time after the year 9999 cannot be shown.
        SystemTime::UNIX_EPOCH + Duration::from_secs(self.created.min(1 << 37))
    }
}
