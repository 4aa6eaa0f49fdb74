//! What the other crates share: reading this machine, and words for people.
//!
//! - Other processes: [`procfs`], [`access`] to those of other users, and their names ([`program`]).
//! - The machine: [`mounts`], [`memory`], each [`cgroup`], the [`kernel`]'s version, and each [`user`].
//! - Our own processes and threads: a [`channel`] to a forked child, and [`sync`].
//! - The disk: [`batch_flush`], and [`private`] files.
//! - People: the one [`Error`] type, a [`size`] or a [`duration`] as they write it, and their [`spelling`].

pub mod access;
pub mod batch_flush;
pub mod cgroup;
pub mod channel;
pub mod duration;
mod error;
pub mod kernel;
pub mod memory;
pub mod mounts;
pub mod private;
pub mod procfs;
pub mod program;
pub mod size;
pub mod spelling;
pub mod sync;
pub mod user;

pub use error::{Context, Error, Result, refuse_if};

/// Makes property tests repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
