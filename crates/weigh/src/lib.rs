//! Measuring what a Linux job pays for besides its work.
//!
//! A [`Trial`] times a job with and without a plan, and its [`Comparison`] says whether the plan
//! made a difference.
//!
//! ```no_run
//! let mut plan = unladen_job::Plan::default();
//! plan.fast = true;
//! let trial = unladen_weigh::Trial::new("/usr/bin/unladen".into(), plan, vec!["./job".into()]);
//! let comparison = trial.run(|_side| {})?;
//! if comparison.significant {
//!     println!("{:.2} times as fast", comparison.speedup);
//! }
//! # Ok::<(), unladen_weigh::CompareError>(())
//! ```

mod compare;

pub use compare::{CompareError, Comparison, Side, Trial};
