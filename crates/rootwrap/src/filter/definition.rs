//! One line of a filter file.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use crate::ini;
use crate::pattern::Pattern;

pub const ROOT: &str = "root";

#[derive(Debug)]
pub struct Filter {
    pub name: String,
    /// Its file and line, unless it is built in.
    pub place: Option<(Arc<Path>, usize)>,
    pub executable: String,
    pub user: String,
    pub rule: Rule,
    /// Fields that have no effect, or only that of their number.
    pub ignored: Vec<String>,
}

#[derive(Debug)]
pub enum Rule {
    Command,
    RegExp(Vec<Pattern>),
    Path(Vec<String>),
    Env {
        names: BTreeSet<String>,
        fewest_words: usize,
    },
    ReadFile(String),
    Kill {
        target: String,
        signals: Vec<String>,
    },
    Ip,
    IpNetnsExec,
    ChainingRegExp(Vec<Pattern>),
    /// The original's base class, which never finds a command to chain to.
    Chaining,
}

pub enum Unusable {
    UnknownClass(String),
    TooFewFields(String),
}

impl Filter {
    pub const CLASSES: &[&str] = &[
        "CommandFilter",
        "RegExpFilter",
        "PathFilter",
        "EnvFilter",
        "ReadFileFilter",
        "KillFilter",
        "IpFilter",
        "IpNetnsExecFilter",
        "ChainingRegExpFilter",
        "ChainingFilter",
    ];

    pub fn parse(
        name: &str,
        definition: &str,
        place: Option<(Arc<Path>, usize)>,
    ) -> Result<Self, Unusable> {
        let mut fields = definition.split(',').map(ini::trim);
        let class = fields.next().unwrap_or_default();
        let fields: Vec<_> = fields.collect();
        let needs = |what| Err(Unusable::TooFewFields(format!("{class} needs {what} after it")));
        let owned = |fields: &[&str]| fields.iter().map(|&field| field.into()).collect();
        let patterns = |fields: &[&str]| fields.iter().map(|field| Pattern::new(field)).collect();
        let (executable, user, rule, ignored): (_, _, _, &[_]) = match (class, &fields[..]) {
            ("ReadFileFilter", &[file, ref rest @ ..]) => {
                ("/bin/cat", ROOT, Rule::ReadFile(file.into()), rest)
            }
            ("ReadFileFilter", _) => return needs("a file"),
            ("KillFilter", &[user, target, ref rest @ ..]) => {
                ("/bin/kill", user, Rule::Kill { target: target.into(), signals: owned(rest) }, &[])
            }
            ("KillFilter", _) => return needs("a user and a program"),
            ("EnvFilter", &[first, user, ref rest @ ..]) => {
                let names = rest.iter().map_while(|field| Some(field.split_once('=')?.0.into()));
                let names: BTreeSet<String> = names.collect();
                let (program, after) = match &rest[names.len()..] {
                    &[program, ref after @ ..] if first.contains("env") => (program, after),
                    after => (first, after),
                };
                (program, user, Rule::Env { names, fewest_words: rest.len() }, after)
            }
            (_, &[program, user, ref rest @ ..]) if Self::CLASSES.contains(&class) => match class {
                "CommandFilter" => (program, user, Rule::Command, rest),
                "RegExpFilter" => (program, user, Rule::RegExp(patterns(rest)), &[]),
                "PathFilter" => (program, user, Rule::Path(owned(rest)), &[]),
                "IpFilter" => (program, user, Rule::Ip, rest),
                "IpNetnsExecFilter" => (program, user, Rule::IpNetnsExec, rest),
                "ChainingRegExpFilter" => {
                    (program, user, Rule::ChainingRegExp(patterns(rest)), &[])
                }
                _ => (program, user, Rule::Chaining, rest),
            },
            _ if Self::CLASSES.contains(&class) => return needs("a program and a user"),
            _ => return Err(Unusable::UnknownClass(class.into())),
        };
        let name = name.into();
        let executable = executable.into();
        let user = user.into();
        Ok(Self { name, place, executable, user, rule, ignored: owned(ignored) })
    }

    /// oslo.privsep starts its helper through rootwrap, and services count on this filter.
    pub fn privsep_helper() -> Self {
        let name = String::from("privsep-helper");
        let user = ROOT.into();
        let executable = name.clone();
        Self { name, place: None, executable, user, rule: Rule::Command, ignored: Vec::new() }
    }

    pub fn chains(&self) -> bool {
        matches!(self.rule, Rule::IpNetnsExec | Rule::ChainingRegExp(_) | Rule::Chaining)
    }
}
