//! What `unladen rootwrap` does for an operator. None of it is in the programs that sudo starts, and
//! it is no interface for other programs.

mod check;
mod explain;
mod install;
mod naming;
mod remarks;
mod sudoers;

pub use self::check::{Finding, Report, check};
pub use self::explain::{Explanation, Nearest, explain};
pub use self::install::{Step, Switch};
pub use self::naming::is_user;
pub use self::remarks::Severity;
pub use self::sudoers::{Sudoers, sudoers};
pub use crate::program::{BAD_CONFIGURATION, NO_EXECUTABLE, UNAUTHORIZED};
