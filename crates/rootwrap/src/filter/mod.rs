//! Filters: what each line of a filter file says, and which requests it matches.

mod definition;
mod ip;
mod matching;
mod original;

pub use self::definition::{Filter, ROOT, Rule, Unusable};
pub use self::matching::{Match, Miss, Target, base_name};
