//! What a server's connections have in common.

use std::sync::Arc;

use crate::admission::Connections;
use crate::budget::Budget;
use crate::config::Config;
use crate::disks::Disks;
use crate::log::Log;
use crate::notices::Notices;

pub struct Service {
    pub config: Config,
    pub budget: Budget,
    pub disks: Disks,
    pub connections: Arc<Connections>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub log: Option<Log>,
    pub notices: Notices,
}
