//! Layers: what a set-up command wrote, saved under a key so that it need not run again.
//!
//! A [`Recipe`] is what goes into a [`Key`]. The [`Store`] keeps one [`Layer`] for each key, in a
//! private `place`. A layer is a plain tree of files, a list of [`Changes`] that a tree cannot hold,
//! a record of the real files that it `covered`, and a [`Manifest`]. `reuse` says whether it is still
//! right. An [`archive`] makes it one file, for a cache or a registry, unless it holds `credentials`.
//!
//! Running the command and mounting the layer are the work of other crates.

pub mod archive;
mod changes;
mod covered;
mod credentials;
mod escaped;
mod key;
mod key_file;
mod layer;
mod manifest;
mod place;
mod reuse;
mod store;

pub use changes::Changes;
pub use key::{Ingredient, Key, Origin, Recipe};
pub use key_file::{MOST_PIPED_BYTES, digest_key_file};
pub use layer::{Draft, Layer};
pub use manifest::Manifest;
pub use reuse::{DEFAULT_MAX_AGE, Miss, Wanted};
pub use store::{DEFAULT_SIZE, KeyLock, Listed, Pruning, Store};

/// Makes property tests repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
