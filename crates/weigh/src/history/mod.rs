//! Reports that `weigh --json` has saved: the [`Difference`] of two, and the [`Ranking`] of many.

mod difference;
mod ranking;
mod saved;

pub use difference::{Change, Difference};
pub use ranking::{Ranking, Total};
pub use saved::Saved;
