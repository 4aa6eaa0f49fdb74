//! Plans for Linux jobs, and launching a job under one.
//!
//! A [`Plan`] says what to change. [`Launch::prepare`] checks it against this host, and
//! [`Launch::run`] starts the job and sees it to its end. [`preview`] stops short of starting it.
//!
//! ```no_run
//! use unladen_job::{Launch, Plan};
//!
//! let mut plan = Plan::default();
//! plan.fast = true;
//! Launch::prepare(&plan)?.run(&["make".into(), "install".into()])?.exit();
//! # Ok::<(), unladen_job::Error>(())
//! ```
//!
//! A launch takes the whole process over: it forks, blocks signals, closes inherited descriptors
//! and may enter namespaces. Make one launch, from a process with one thread, and then exit.

#[allow(missing_docs, reason = "public only through `internal`")]
mod access;
mod accounting;
#[allow(missing_docs, reason = "public only through `internal`")]
mod channel;
#[allow(missing_docs, reason = "public only through `internal`")]
mod error;
#[allow(missing_docs, reason = "public only through `internal`")]
mod flush;
mod inspector;
#[doc(hidden)]
pub mod internal;
#[allow(missing_docs, reason = "public only through `internal`")]
mod isolation;
mod kernel;
mod launch;
mod mounts;
mod plan;
mod preview;
#[allow(missing_docs, reason = "public only through `internal`")]
mod procfs;
mod program;
mod report;
mod scratch;
mod setup;
mod supervisor;
mod user;
#[allow(missing_docs, reason = "public only through `internal`")]
mod work;

pub use error::Error;
pub use launch::Launch;
pub use plan::{Flush, Nofile, OwnerUids, Plan, Scratch, Store};
pub use preview::{Preview, preview};
pub use report::Report;

/// Makes property tests repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
