//! How a disk server and its clients find and trust each other, before any NBD is spoken.
//!
//! A [`Uri`] names an [`Endpoint`], where a server listens. [`tls`] loads a directory of certificates
//! for either side, and [`make_certificates`] fills one. [`discovery`] finds the servers that run on
//! this machine, and [`secrets`] makes the names that are the keys to disks.

mod certificates;
pub mod discovery;
mod endpoint;
pub mod secrets;
pub mod tls;
mod uri;

pub use certificates::make_certificates;
pub use endpoint::{Endpoint, NBD_PORT};
pub use uri::Uri;
