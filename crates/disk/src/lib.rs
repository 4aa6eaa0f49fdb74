//! An NBD server for the scratch disks of builds.
//!
//! [`serve`] runs a server as a [`Config`] describes it. `server` listens and lets clients in, and
//! gives each a thread that runs `connection`. That leases one of the `disks`, whose bytes are in a
//! `store`. [`live_servers`] asks running servers for their disks, and [`make_certificates`] sets up
//! TLS.
//!
//! This crate serves `unladen disk` and is not an interface for other programs.
#![doc(hidden)]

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
pub mod report;
mod server;
mod store;
mod sync;
mod tls;
mod uri;

pub use unladen_nbd::Tls;

pub use crate::attach::{Attachment, Device, ScratchDisk, detach};
pub use crate::certificates::make_certificates;
pub use crate::config::{
    Access, Config, Flush, Format, Network, Operation, Sharing, Storage, StoreKind,
};
pub use crate::control::{LiveDisk, LiveServer, live_servers};
pub use crate::error::Error;
pub use crate::server::serve;
