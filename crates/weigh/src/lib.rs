//! Measuring what a Linux job pays for besides its work.
//!
//! A [`Scale`] traces one run of a job, and its [`Weighing`] ranks the [`Finding`]s and proposes a
//! plan.
//!
//! ```no_run
//! let weighing = unladen_weigh::Scale::new(vec!["./job".into()]).weigh()?;
//! for finding in &weighing.findings {
//!     eprintln!("{} in {:?}: {}", finding.kind.name(), finding.program, finding.evidence);
//! }
//! weighing.exit();
//! # Ok::<(), unladen_host::Error>(())
//! ```
//!
//! A [`Trial`] times a job with and without a plan, and its [`Comparison`] says whether the plan
//! made a difference.
//!
//! ```no_run
//! let mut plan = unladen_job::Plan::default();
//! plan.fast = true;
//! let trial = unladen_weigh::Trial::new(plan, vec!["./job".into()]);
//! let comparison = trial.run(|_side, _done| {})?;
//! if comparison.significant {
//!     println!("{:.2} times as fast", comparison.speedup);
//! }
//! # Ok::<(), unladen_weigh::CompareError>(())
//! ```

mod analysis;
mod compare;
pub mod doctor;
mod event;
mod finding;
mod remedies;
mod scale;
mod sentinel;
pub mod shell;
pub mod timeline;
mod tracer;
pub mod units;
mod verify;

pub use compare::{CompareError, Comparison, Side, Trial};
pub use finding::{AtLimit, Directory, Finding, Kind};
pub use scale::{Scale, Signals, Weighing};
