//! Directory trees, handled by descriptor so that no symbolic link is followed.
//!
//! `walk` lists, visits and removes. A [`Cursor`] finds paths beneath one directory, and a [`Writer`]
//! makes files there with exactly the [`Metadata`] that it is given, or fails. [`copy`] does its best
//! with the rights that it has, as keeping a job's results must.

pub mod copy;
mod cursor;
mod metadata;
mod walk;
mod writer;

pub use cursor::Cursor;
pub use metadata::{Metadata, digest, is_overlay_mark};
pub use walk::*;
pub use writer::{Totals, Writer};
