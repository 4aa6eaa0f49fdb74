//! From a stream of events to what each cause has cost. No I/O happens here.
//!
//! The [`Recorder`] notes the events of one [period](period::Period) of the job. When that is full
//! or the job ends, it is [settled](settle) into the [`Tally`] and forgotten, so memory is bounded
//! however long the job runs.

mod directories;
mod flushes;
mod period;
mod recorder;
mod settle;
mod shares;
mod sweeps;
mod tally;
mod wrappers;

pub(crate) use directories::Directories;
pub(crate) use flushes::DISK_BYTES_PER_SECOND;
pub(crate) use recorder::Recorder;
pub(crate) use sweeps::Bound;
pub(crate) use tally::{Cause, Nature, Tally};
pub(crate) use wrappers::Style;

#[cfg(test)]
mod tests;
