//! Scratch directories: the job sees their contents, and what it writes there is thrown away.
//!
//! A [`Scratch`] is one `--scratch` option. [`Scratches::mount`] enters a private `namespace`, so that
//! all of it ends with unladen however unladen ends, and opens each real `region` that will be hidden.
//! It then makes a `store` for the writes, which is a tmpfs, an `image`, a `directory_store` or a
//! `remote` disk, and a `layer` that shows them over the real files.
//!
//! After the job, [`Scratches::finish`] has `keep` bring the results out, by `copy`. A `holder` process
//! stays with a scratch that must outlast unladen.

mod copy;
mod directory_store;
mod holder;
mod image;
mod keep;
mod layer;
mod namespace;
mod option;
mod region;
mod remote;
mod report;
mod scratches;
mod settings;
mod store;
mod tree;
mod usage;

pub use keep::{Doubt, JobResult};
pub use namespace::View;
pub use option::{Scratch, Store};
pub use report::{Held, Report, ScratchUse};
pub use scratches::Scratches;
pub use settings::Settings;

/// Makes property tests repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
