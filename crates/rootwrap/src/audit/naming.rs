//! Naming filters, programs and users in what the operator is told.

use unladen_sys::users::Account;

use crate::filter::{Filter, ROOT, Rule};

/// Where a filter is written.
pub fn place(filter: &Filter) -> String {
    filter
        .place
        .as_ref()
        .map_or("built in".into(), |(file, line)| format!("{}:{line}", file.display()))
}

/// Whether two different names are a typo apart.
pub fn is_typo(one: &str, other: &str) -> bool {
    let most = one.len().min(other.len()).saturating_sub(1).div_ceil(4).min(2);
    one.len().abs_diff(other.len()) <= most
        && strsim::osa_distance(&one.to_lowercase(), &other.to_lowercase()) <= most
}

/// The first word of the requests that a filter is for, or its pattern.
pub fn program_word(filter: &Filter) -> &str {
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
