//! Skipping a job's flushes, and making up for them before unladen exits.
//!
//! Under `--flush defer` the supervisor hands each trapped flush to a [`Deferrer`]. That finds the
//! file and its filesystem (`volumes`, `beneath`, `mapped`), asks `policy` whether to skip, and
//! puts the file in the [`Backlog`], whose thread flushes it later, in a batch with others.
//!
//! Under `--flush drop` the kernel skips flushes unseen, so [`WholeFlush`] writes everything.
//!
//! [`DeferForecast`] tells `weigh` what `defer` would have skipped.

mod backlog;
mod beneath;
mod defer;
mod failure;
mod forecast;
mod mapped;
mod policy;
mod volumes;
mod whole;

use std::io;

use unladen_host::Error;

pub(crate) use backlog::{Backlog, Outcome};
pub(crate) use defer::Deferrer;
use failure::failure;
pub use forecast::{DeferForecast, FlushedFile};
pub(crate) use whole::WholeFlush;

/// The final flush of a run whose flushes an outer supervisor defers, since only that knows them.
///
/// `failures_before` is how many of its flushes had failed when this run began.
pub(crate) fn through_outer_supervisor(failures_before: u64) -> Result<(), Error> {
    const WHAT: &str = "what the outer run skipped";
    match unladen_sys::flush::have_supervisor_catch_up() {
        Ok(failures) if failures == failures_before => Ok(()),
        Ok(_) => Err(failure(WHAT, &io::Error::other("that run will name the files"))),
        Err(cause) => Err(failure(WHAT, &cause)),
    }
}
