//! Saying where a Linux job's time goes, and what would remove it.
//!
//! A [`Scale`] watches one run of a job, without touching it. Its [`Weighing`] divides all of the
//! job's [`time`], ranks the [`Finding`]s and proposes a plan.
//!
//! ```no_run
//! use unladen_weigh::{NewJob, Scale};
//!
//! let job = NewJob { command: vec!["./job".into()], ..NewJob::default() };
//! let weighing = Scale::default().weigh(job)?;
//! for finding in &weighing.findings {
//!     eprintln!("{} in {:?}: {}", finding.kind, finding.program, finding.evidence);
//! }
//! weighing.exit();
//! # Ok::<(), unladen_host::Error>(())
//! ```
//!
//! Inside, the `source` turns `/proc` and perf events into one stream of `event`s. The `analysis`
//! divides the time between them, and each module of `costs` follows it for one kind of cost. Those
//! two do no I/O. The `prescription` picks the options of `unladen run` that are worth having.
//!
//! Beside that, a [`Trial`] times a job with and without a plan, [`history`] reads saved reports,
//! and [`doctor`] checks a host with no job at all.

mod analysis;
mod compare;
mod costs;
pub mod doctor;
mod event;
mod finding;
pub mod history;
mod manager;
mod prescription;
mod probe;
mod program;
mod scale;
pub mod shell;
mod source;
#[cfg(test)]
mod story;
mod tally;
mod this_host;
pub mod time;
pub mod timeline;
pub mod units;
mod verify;
mod weighing;

pub use compare::{CompareError, Comparison, Side, Trial};
pub use finding::{AtLimit, Directory, Finding};
pub use scale::{NewJob, Scale};
pub use source::{Running, Source};
pub use tally::OTHERS;
pub use weighing::{Signals, Weighing};
