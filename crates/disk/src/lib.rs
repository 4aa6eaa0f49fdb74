//! An NBD server for the scratch disks of builds.
//!
//! [`serve`] runs a server as a [`Config`] describes it. `server` listens and lets clients in, and
//! gives each a thread that runs `connection`. That leases one of the `disks`, whose bytes are in a
//! `store`. [`live_servers`] asks running servers for their disks, and [`make_certificates`] sets up
//! TLS.

mod attach;
mod certificates;
mod config;
mod connection;
mod control;
mod disks;
mod endpoint;
mod error;
mod log;
mod metrics;
mod notices;
#[doc(hidden)]
#[allow(missing_docs, reason = "for the executable alone; its JSON is the interface")]
pub mod report;
mod server;
mod store;
mod sync;
mod tls;
mod uri;

pub use unladen_nbd::Tls;

#[doc(hidden)]
pub use crate::attach::ScratchDisk;
pub use crate::attach::{Attachment, Device, detach};
pub use crate::certificates::make_certificates;
pub use crate::config::{
    Access, Config, Flush, Format, Network, Operation, Sharing, Storage, StoreKind,
};
pub use crate::control::{LiveDisk, LiveServer, live_servers};
pub use crate::error::Error;
pub use crate::server::serve;
