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
//! # Ok::<(), unladen_host::Error>(())
//! ```
//!
//! A launch takes the whole process over: it forks, blocks signals, closes inherited descriptors
//! and may enter namespaces. Make one launch, from a process with one thread, and then exit.
//!
//! Inside, `plan` reads what the user wrote, and `decision` decides what that comes to on this host.
//! `setups` gets the layers, and `launch` starts the processes. One of them runs the `supervisor`, which answers the calls that the
//! job's filter traps, looking into the caller through an `inspector`. `flush` owns all of skipping a
//! flush and making up for it. `isolation` and `work` serve `compare`.

mod accounting;
mod decision;
mod flush;
mod inspector;
mod isolation;
mod launch;
mod limits;
mod plan;
mod preview;
mod report;
mod setups;
mod shell;
mod supervisor;
mod work;

pub use accounting::enter as enter_own_accounting;
pub use decision::{AUTO as AUTO_LIMITS, Announcer, Transfer, has_outer_run};
pub use flush::{DeferForecast, FlushedFile};
pub use isolation::{PrivateCopies, run_in_own_group, with_setups};
pub use launch::Launch;
pub use limits::{KNOWN_SWEEPERS, Limits, SMALLEST_TOLD};
pub use plan::{Flush, Layering, Nofile, OwnerUids, Plan, Repository, Scratch, Setup, Store};
pub use preview::{Preview, preview};
pub use report::Report;
pub use setups::SetupUse;
pub use shell::shell_command;
pub use work::Work;

/// Makes property tests repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
