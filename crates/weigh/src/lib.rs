//! Measuring what a Linux job pays for besides its work.
//!
//! A [`Trial`] times a job with and without a plan, and its [`Comparison`] says whether the plan
//! made a difference.

mod compare;

pub use compare::{CompareError, Comparison, Side, Trial};
