//! An NBD server for the scratch disks of builds.
//!
//! [`serve`] runs a server as a [`Config`] describes it. `server` listens, and gives each client that
//! `admission` lets in a thread that runs `connection`. That leases one of the `disks`, whose bytes
//! are in a [`store`]. What clients do is seen through the `log`, and the `counters` of `metrics`.

mod admission;
mod budget;
mod config;
mod connection;
mod counters;
mod disks;
mod log;
mod metrics;
mod notices;
mod server;
mod shortcut;
pub mod store;

pub use unladen_nbd::Tls;

pub use crate::config::{
    Access, Config, Destination, Flush, Format, Network, Operation, Sharing, Storage, StoreKind,
};
pub use crate::server::serve;
pub use crate::shortcut::{Shortcut, Shortcuts};
