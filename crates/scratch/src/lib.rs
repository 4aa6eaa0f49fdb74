//! Scratch directories: the job sees their contents, and what it writes there is thrown away.
//!
//! A [`Scratch`] is one `--scratch` option. [`Scratches::mount`] enters a private `namespace`, so that
//! all of it ends with unladen however unladen ends, and opens each real `region` that will be hidden.
//! It then makes a `store` for the writes, which is a tmpfs, an `image`, a `directory_store` or a
//! `remote` disk. `covering` shows those over the real files, as a `cover`: usually an `overlay`, with
//! the `stack` of layers in it. `root` has what is special to `--scratch /`.
//!
//! After the job, [`Scratches::finish`] has `keep` bring the results out. A `holder` process stays with
//! a scratch that must outlast unladen, and [`lasting`] mounts one with no job at all. A set-up runs on
//! a scratch too: `confine` keeps its writes there, and `capture` saves them as a layer,
//! which `write_behind` has given a head start.

mod capture;
mod confine;
mod cover;
mod covering;
mod directory_store;
mod holder;
mod image;
mod keep;
pub mod lasting;
mod namespace;
mod option;
mod overlay;
mod region;
mod remote;
mod report;
mod root;
mod scratches;
mod settings;
mod stack;
mod store;
mod usage;
mod write_behind;

pub use keep::{Doubt, JobResult};
pub use namespace::View;
pub use option::{Scratch, Store};
pub use region::passed_through;
pub use report::{Held, Report, ScratchUse};
pub use root::real_places;
pub use scratches::Scratches;
pub use settings::{Role, Settings, temporary_places};

/// Makes property tests repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
