//! Choosing the filter for a request, and what would run.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::filter::{Filter, Match, Miss, Rule, Target, base_name};
use crate::host::{Host, ThisHost};
use crate::load::{self, Loaded};
use crate::problem::Problem;

/// The kernel's `MAX_ARG_STRLEN`, which counts the NUL: no longer word can be passed to a program.
const LONGEST_WORD: usize = (128 << 10) - 1;
const ENV: &[u8] = b"env";

/// A `rootwrap.conf` and its filters. It can be shared between threads.
#[derive(Debug)]
pub struct Policy {
    pub(crate) config: Config,
    pub(crate) filters: Vec<Filter>,
}

/// The answer to a request.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// A filter accepts it, and its executable exists.
    Allow(Allowed),
    /// Filters accept it, but none has its executable. The wrapper exits with 96.
    #[non_exhaustive]
    NoExecutable {
        /// The name of the first of them.
        filter: String,
        /// The executable that it names.
        executable: String,
    },
    /// No filter accepts it. The wrapper exits with 99.
    Deny,
}

/// What the wrapper would run.
#[derive(Clone, Debug)]
pub struct Allowed {
    filter: String,
    user: String,
    argv: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    pub(crate) target: Option<Target>,
    pub(crate) is_chained: bool,
}

impl Allowed {
    /// The filter's name, in lower case. For a chained command it is the outer one's.
    pub fn filter(&self) -> &str {
        &self.filter
    }

    /// Whom it runs as.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The executable that was found, and its arguments. A command among those may be a bare name.
    pub fn argv(&self) -> &[OsString] {
        &self.argv
    }

    /// The variables that are added to its environment.
    pub fn environment(&self) -> &[(OsString, OsString)] {
        &self.environment
    }
}

impl Policy {
    /// Reads a `rootwrap.conf` and the filter files that it names.
    ///
    /// It fails, with the first problem, exactly where the wrapper would exit with 97.
    pub fn load(conf: impl AsRef<Path>) -> Result<Self, Problem> {
        let config = load::config(conf.as_ref()).map_err(|e| e.into_problems().swap_remove(0))?;
        let loaded = Loaded::read(&config);
        Self::new(config, loaded)
    }

    pub(crate) fn new(config: Config, loaded: Loaded) -> Result<Self, Problem> {
        let first_error = loaded.errors.into_iter().next();
        first_error.map_or(Ok(Self { config, filters: loaded.filters }), Err)
    }

    /// Judges a command, given as the words that would follow `CONF`. They need not be UTF-8.
    pub fn decide(&self, words: &[impl AsRef<OsStr>]) -> Verdict {
        self.matcher().decide(&as_bytes(words)).verdict
    }

    pub(crate) fn matcher(&self) -> Matcher<'_> {
        Matcher::new(&self.filters, &self.config.exec_dirs, &ThisHost)
    }
}

pub(crate) fn as_bytes(words: &[impl AsRef<OsStr>]) -> Vec<&[u8]> {
    words.iter().map(|word| word.as_ref().as_bytes()).collect()
}

#[derive(Clone, Copy)]
pub(crate) struct Matcher<'a> {
    filters: &'a [Filter],
    exec_dirs: &'a [PathBuf],
    host: &'a dyn Host,
    /// Within a chain, only this user's filters count, and none that chains.
    chained_user: Option<&'a str>,
}

pub(crate) struct Decision<'a> {
    pub verdict: Verdict,
    /// The one that the verdict names.
    pub filter: Option<&'a Filter>,
    /// How many leading `env` words were dropped on the way.
    pub dropped: usize,
    /// The filters for this program that turned the request down.
    pub misses: Vec<(&'a Filter, Miss)>,
    /// The allowed request's `NAME=value` words.
    assignments: Vec<OsString>,
}

impl<'a> Matcher<'a> {
    pub fn new(filters: &'a [Filter], exec_dirs: &'a [PathBuf], host: &'a dyn Host) -> Self {
        Self { filters, exec_dirs, host, chained_user: None }
    }

    pub fn decide(self, request: &[&[u8]]) -> Decision<'a> {
        let verdict = Verdict::Deny;
        let misses = Vec::new();
        let assignments = Vec::new();
        let mut decision = Decision { verdict, filter: None, dropped: 0, misses, assignments };
        if !is_passable(request) {
            return decision;
        }
        let mut chains = HashMap::new();
        let sets_path = request.iter().any(|word| word.starts_with(b"PATH="));
        for (index, (filter, dropped)) in self.walk(request).enumerate() {
            decision.dropped = dropped;
            let found = filter.matches(&request[dropped..], self.host);
            let found = found.and_then(|found| match found.tail.len() {
                0 => Ok((Vec::new(), found)),
                length => {
                    let follow =
                        || self.follow(filter, found.tail, sets_path, &mut decision.misses);
                    let inner = chains.entry((&filter.user, length)).or_insert_with(follow);
                    Ok((inner.clone()?, found))
                }
            });
            match found.map(|found| (self.find(&filter.executable), found)) {
                Ok((Some(_), _)) if let Some(rival) = self.rival(request, index, &filter.user) => {
                    let why = format!(
                        "oslo.rootwrap might run it as {}, by filter {}",
                        rival.user, rival.name
                    );
                    decision.misses.push((filter, Miss::Near(usize::MAX, why.into())));
                    (decision.verdict, decision.filter) = (Verdict::Deny, None);
                    break;
                }
                Ok((Some(executable), (inner, found))) => {
                    decision.filter = Some(filter);
                    decision.assignments = found.assignments.iter().map(owned).collect();
                    decision.verdict = Verdict::Allow(allowed(filter, executable, found, inner));
                    break;
                }
                Ok((None, _)) if matches!(decision.verdict, Verdict::Deny) => {
                    decision.filter = Some(filter);
                    let executable = filter.executable.clone();
                    let filter = filter.name.clone();
                    decision.verdict = Verdict::NoExecutable { filter, executable };
                }
                Ok(_) | Err(Miss::OtherProgram) => {}
                Err(Miss::LimitReached) => {
                    decision.misses.push((filter, Miss::LimitReached));
                    (decision.verdict, decision.filter) = (Verdict::Deny, None);
                    break;
                }
                Err(miss) => decision.misses.push((filter, miss)),
            }
        }
        decision
    }

    /// The filters that count, each with how many leading `env` words it does not see: as in the
    /// original, every `EnvFilter` drops one for good.
    fn walk(self, request: &[&[u8]]) -> impl Iterator<Item = (&'a Filter, usize)> {
        let counts =
            move |f: &&Filter| self.chained_user.is_none_or(|user| f.user == user && !f.chains());
        self.filters.iter().filter(counts).scan(0, |dropped, filter| {
            let is_env = matches!(filter.rule, Rule::Env { .. });
            *dropped += usize::from(is_env && request.get(*dropped) == Some(&ENV));
            Some((filter, *dropped))
        })
    }

    /// One of the first filters, not for `user`, that the original might have chosen.
    fn rival(self, request: &[&[u8]], first: usize, user: &str) -> Option<&'a Filter> {
        let mut others = self.walk(request).take(first).filter(|(filter, _)| filter.user != user);
        let rival =
            others.find(|&(filter, dropped)| self.original_may_choose(filter, &request[dropped..]));
        rival.map(|(filter, _)| filter)
    }

    fn original_may_choose(self, filter: &'a Filter, words: &[&[u8]]) -> bool {
        let may_follow = |tail: &[&[u8]]| {
            let Some((first, rest)) = tail.split_first() else { return true };
            let inner = Self { chained_user: Some(&filter.user), ..self };
            let words = [&[base_name(first)], rest].concat();
            inner
                .walk(&words)
                .any(|(filter, dropped)| inner.original_may_choose(filter, &words[dropped..]))
        };
        filter.original_may_accept(words, self.host).is_some_and(may_follow)
            && self.find(&filter.executable).is_some()
    }

    /// The words to run in place of a chain's `tail`, with the arguments that its own filter resolved.
    fn follow(
        self,
        outer: &'a Filter,
        tail: &[&[u8]],
        sets_path: bool,
        misses: &mut Vec<(&'a Filter, Miss)>,
    ) -> Result<Vec<OsString>, Miss> {
        let refuse = |why: Cow<'static, str>| Err(Miss::Near(usize::MAX, why));
        let first = tail[0];
        let mut words = tail.to_vec();
        words[0] = base_name(first);
        let mut inner = Self { chained_user: Some(&outer.user), ..self }.decide(&words);
        if let Some((_, Miss::LimitReached)) = inner.misses.last() {
            return Err(Miss::LimitReached);
        }
        misses.append(&mut inner.misses);
        let mut argv = match inner.verdict {
            Verdict::Allow(allowed) => allowed.argv,
            Verdict::NoExecutable { executable, .. } => {
                return refuse(
                    format!("the command that it would run, {executable}, is missing").into(),
                );
            }
            Verdict::Deny => {
                return refuse("no filter of its user allows the command in it".into());
            }
        };
        let env = || self.find("env").unwrap_or_else(|| "/usr/bin/env".into());
        let meant = if inner.dropped > 0 { env() } else { PathBuf::from(&argv[0]) };
        let is_path = first != words[0];
        if is_path && !self.host.is_same_file(OsStr::from_bytes(first).as_ref(), &meant) {
            return refuse(
                format!("the command in it is another file than {}", meant.display()).into(),
            );
        }
        // The outer program looks a bare name up in sudo's PATH, as under the original. Where that
        // lacks it, or the caller sets that, the filter's own file runs.
        let name = tail[inner.dropped + inner.assignments.len()];
        if is_bare(name) && !sets_path && self.host.is_in_path(OsStr::from_bytes(name)) {
            argv[0] = owned(name);
        }
        if inner.assignments.is_empty() {
            Ok(argv)
        } else if inner.dropped == 0 || argv[0].as_bytes().contains(&b'=') {
            refuse("the command in it sets a variable without env".into())
        } else {
            let env = if is_path || !self.host.is_in_path("env".as_ref()) {
                meant.into()
            } else {
                owned(ENV)
            };
            Ok([vec![env], inner.assignments, argv].concat())
        }
    }

    pub fn find(self, executable: &str) -> Option<PathBuf> {
        let usable = |file: &PathBuf| self.host.is_executable(file);
        match executable.starts_with('/') {
            true => Some(executable.into()).filter(usable),
            false => self.exec_dirs.iter().map(|directory| directory.join(executable)).find(usable),
        }
    }
}

/// Whether the kernel could pass each word to a program.
pub(crate) fn is_passable(request: &[&[u8]]) -> bool {
    request.iter().all(|word| word.len() <= LONGEST_WORD && !word.contains(&0))
}

/// Whether a program takes the word for a command's name, and not for a path, option or variable.
fn is_bare(word: &[u8]) -> bool {
    word.first().is_some_and(|&first| first != b'-')
        && !word.iter().any(|byte| b"/=".contains(byte))
}

fn owned(word: impl AsRef<[u8]>) -> OsString {
    OsStr::from_bytes(word.as_ref()).into()
}

fn allowed(
    filter: &Filter,
    executable: PathBuf,
    found: Match<'_>,
    inner: Vec<OsString>,
) -> Allowed {
    let argv = [executable.into()].into_iter().chain(found.arguments.iter().map(owned));
    let variable = |word: &&[u8]| match word.split_at(word.iter().position(|&b| b == b'=')?) {
        (name @ [_, ..], [_, value @ ..]) if !value.is_empty() => Some((owned(name), owned(value))),
        _ => None,
    };
    Allowed {
        filter: filter.name.clone(),
        user: filter.user.clone(),
        argv: argv.chain(inner).collect(),
        environment: found.assignments.iter().filter_map(variable).collect(),
        target: found.target,
        is_chained: filter.chains(),
    }
}
