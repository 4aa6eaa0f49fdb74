//! What `unladen rootwrap` does for an operator. None of it is in the programs that sudo starts, and
//! it is no interface for other programs.

mod check;
mod diversion;
mod explain;
mod install;
mod naming;
mod privsep;
mod remarks;
mod step;
mod sudoers;
mod switched;
mod trial;
mod wrapper;

pub use self::check::{Finding, Report, check};
pub use self::explain::{Explanation, Nearest, explain};
pub use self::install::{Installation, Switch};
pub use self::naming::is_user;
pub use self::remarks::Severity;
pub use self::step::Step;
pub use self::sudoers::{Sudoers, sudoers};
pub use self::trial::{Tally, Trial};
pub use crate::daemon::trial::{Answer, Difference, Subject, log_of};
pub use crate::program::{BAD_CONFIGURATION, NO_EXECUTABLE, UNAUTHORIZED};
