//! What `unladen rootwrap` does for an operator. None of it is in the programs that sudo starts, and
//! it is no interface for other programs.

mod check;
mod explain;
mod install;
mod remarks;
mod sudoers;

use unladen_sys::users::Account;

pub use self::check::{Finding, Report, Severity, check};
pub use self::explain::{Explanation, Nearest, explain};
pub use self::install::{Step, Switch};
pub use self::sudoers::{Sudoers, sudoers};
use crate::filter::{Filter, ROOT, Rule};
pub use crate::program::{BAD_CONFIGURATION, NO_EXECUTABLE, UNAUTHORIZED};

/// Where a filter is written.
fn place(filter: &Filter) -> String {
    filter
        .place
        .as_ref()
        .map_or("built in".into(), |(file, line)| format!("{}:{line}", file.display()))
}

/// Whether two different names are a slip of the hand apart.
fn is_slip(one: &str, other: &str) -> bool {
    let most = one.len().min(other.len()).saturating_sub(1).div_ceil(4).min(2);
    one.len().abs_diff(other.len()) <= most
        && strsim::osa_distance(&one.to_lowercase(), &other.to_lowercase()) <= most
}

/// The first word of the requests that a filter is for, or its pattern.
fn program_word(filter: &Filter) -> &str {
    match &filter.rule {
        Rule::RegExp(patterns) | Rule::ChainingRegExp(patterns) => {
            patterns.first().map_or("", |first| &first.source)
        }
        Rule::Ip | Rule::IpNetnsExec => "ip",
        Rule::Kill { .. } => "kill",
        Rule::ReadFile(_) => "cat",
        _ => &filter.executable,
    }
}

/// Whether this host has a user of that name.
pub fn is_user(name: &str) -> bool {
    name == ROOT || matches!(Account::by_name(name), Ok(Some(_)))
}
