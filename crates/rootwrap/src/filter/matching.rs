//! Whether one filter accepts a request.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::definition::{Filter, ROOT, Rule};
use super::ip;
use crate::host::Host;
use crate::pattern::{LimitReached, Pattern};

/// What a filter makes of a request that it accepts.
#[derive(Default)]
pub struct Match<'a> {
    /// `NAME=value` words.
    pub assignments: &'a [&'a [u8]],
    /// What follows the executable, up to the `tail`.
    pub arguments: Vec<Cow<'a, [u8]>>,
    /// For a chaining filter, the command that another filter must accept.
    pub tail: &'a [&'a [u8]],
    pub target: Option<Target>,
}

/// A process to be signalled, and the program for which that was allowed.
#[derive(Clone, Debug)]
pub struct Target {
    pub pid: u32,
    pub program: PathBuf,
}

#[derive(Clone, Debug)]
pub enum Miss {
    OtherProgram,
    /// How many words were right, and what was not.
    Near(usize, Cow<'static, str>),
    LimitReached,
}

pub fn base_name(word: &[u8]) -> &[u8] {
    word.rsplit(|&byte| byte == b'/').next().unwrap_or(word)
}

fn near(right: usize, why: impl Into<Cow<'static, str>>) -> Miss {
    Miss::Near(right, why.into())
}

fn count_is(wanted: usize, words: &[&[u8]]) -> Result<(), Miss> {
    let count = words.len();
    let s = if wanted == 1 { "" } else { "s" };
    let wrong = || near(1, format!("it takes {wanted} word{s}, and the request has {count}"));
    (words.len() == wanted).then_some(()).ok_or_else(wrong)
}

impl<'a> Match<'a> {
    fn of(arguments: &'a [&'a [u8]]) -> Self {
        Self { arguments: arguments.iter().map(|&word| word.into()).collect(), ..Self::default() }
    }

    fn chained(words: &'a [&'a [u8]], own_words: usize) -> Result<Self, Miss> {
        match words.split_at_checked(own_words) {
            Some(([_, arguments @ ..], tail @ [_, ..])) => Ok(Self { tail, ..Self::of(arguments) }),
            _ => Err(near(words.len(), "no command follows for it to run")),
        }
    }
}

impl Filter {
    pub fn matches<'a>(&self, words: &'a [&'a [u8]], host: &dyn Host) -> Result<Match<'a>, Miss> {
        let [program, arguments @ ..] = words else { return Err(Miss::OtherProgram) };
        match &self.rule {
            Rule::Command if self.is_named(program) => Ok(Match::of(arguments)),
            Rule::RegExp(patterns) if may_start(patterns, program) => {
                count_is(patterns.len(), words)?;
                match_patterns(patterns, words).map(|()| Match::of(arguments))
            }
            Rule::Path(fields) if self.is_named(program) && !fields.is_empty() => {
                count_is(fields.len() + 1, words)?;
                let each = (1..).zip(fields.iter().zip(arguments));
                let each = each.map(|(right, (field, word))| match_field(field, word, right, host));
                Ok(Match { arguments: each.collect::<Result<_, _>>()?, ..Match::default() })
            }
            Rule::Env { names, fewest_words } => self.match_env(names, *fewest_words, words),
            Rule::ReadFile(file) if program == b"cat" => match arguments == [file.as_bytes()] {
                true => Ok(Match::of(arguments)),
                false => Err(near(1, format!("it takes only `cat {file}`"))),
            },
            Rule::Kill { target, signals } if program == b"kill" => {
                let target = match_kill(target, signals, words, host)?;
                Ok(Match { target: Some(target), ..Match::of(arguments) })
            }
            Rule::Ip if program == b"ip" => {
                ip::check(arguments).map(|()| Match::of(arguments)).map_err(|why| near(1, why))
            }
            Rule::IpNetnsExec if program == b"ip" => match arguments {
                _ if self.user != ROOT => Err(near(1, "its user must be root")),
                [object, verb, ..] if ip::is_netns(object) && ip::is_exec(verb) => {
                    Match::chained(words, 4)
                }
                _ => Err(near(1, "it takes only `ip netns exec NAME COMMAND...`")),
            },
            Rule::ChainingRegExp(patterns) if may_start(patterns, program) => {
                let found = Match::chained(words, patterns.len())?;
                match_patterns(patterns, words).map(|()| found)
            }
            _ => Err(Miss::OtherProgram),
        }
    }

    pub(super) fn is_named(&self, word: &[u8]) -> bool {
        word == self.executable.as_bytes() || word == base_name(self.executable.as_bytes())
    }

    fn match_env<'a>(
        &self,
        names: &BTreeSet<String>,
        fewest_words: usize,
        words: &'a [&'a [u8]],
    ) -> Result<Match<'a>, Miss> {
        let count = words.iter().take_while(|word| word.contains(&b'=')).count();
        let (assignments, command) = words.split_at(count);
        let Some((_, arguments)) = command.split_first().filter(|(first, _)| self.is_named(first))
        else {
            return Err(Miss::OtherProgram);
        };
        let given = assignments.iter().filter_map(|word| word.split(|&byte| byte == b'=').next());
        let given: BTreeSet<_> = given.collect();
        if count == 0
            || count != names.len()
            || !given.into_iter().eq(names.iter().map(String::as_bytes))
        {
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            Err(near(1, format!("it takes just these variables, once each: {}", names.join(" "))))
        } else if words.len() < fewest_words {
            Err(near(count + 1, format!("it takes at least {fewest_words} words after env")))
        } else {
            Ok(Match { assignments, ..Match::of(arguments) })
        }
    }
}

/// Turns most filters down without compiling anything.
fn may_start(patterns: &[Pattern], program: &[u8]) -> bool {
    patterns.first().is_some_and(|first| !first.is_plain() || first.matches(program) == Ok(true))
}

fn match_patterns(patterns: &[Pattern], words: &[&[u8]]) -> Result<(), Miss> {
    let pairs = || patterns.iter().zip(words).enumerate();
    let plain = pairs().filter(|(_, (pattern, _))| pattern.is_plain());
    let others = pairs().filter(|(_, (pattern, _))| !pattern.is_plain());
    for (right, (pattern, word)) in plain.chain(others) {
        if !pattern.matches(word).map_err(|LimitReached| Miss::LimitReached)? {
            let flaw = pattern.flaw().map(|flaw| format!(", since {flaw}")).unwrap_or_default();
            let why = || format!("word {} does not match `{}`{flaw}", right + 1, pattern.source);
            return Err(if right == 0 { Miss::OtherProgram } else { near(right, why()) });
        }
    }
    Ok(())
}

/// Gives the word to run with, for one field of a `PathFilter`.
fn match_field<'a>(
    field: &str,
    word: &'a [u8],
    right: usize,
    host: &dyn Host,
) -> Result<Cow<'a, [u8]>, Miss> {
    let wrong = |why: String| near(right, format!("word {} {why}", right + 1));
    if !field.starts_with('/') {
        let fits = field == "pass" || field.as_bytes() == word;
        return fits.then_some(word.into()).ok_or_else(|| wrong(format!("is not `{field}`")));
    }
    let real = host.real_path(Path::new(OsStr::from_bytes(word)));
    let real = real.ok_or_else(|| wrong("is a path that cannot be resolved".into()))?;
    match real.as_os_str().as_bytes().strip_prefix(field.as_bytes()) {
        Some([] | [b'/', ..]) => Ok(real.into_os_string().into_vec().into()),
        Some(_) if field.ends_with('/') => Ok(real.into_os_string().into_vec().into()),
        _ => Err(wrong(format!("leads to {}, which is not under {field}", real.display()))),
    }
}

fn match_kill(
    wanted: &str,
    signals: &[String],
    words: &[&[u8]],
    host: &dyn Host,
) -> Result<Target, Miss> {
    let number = match words {
        [_, number] if signals.is_empty() => number,
        [_, signal, number] if signals.iter().any(|listed| listed.as_bytes() == *signal) => number,
        _ if signals.is_empty() => return Err(near(1, "it takes only `kill PID`")),
        _ => return Err(near(1, format!("it takes only `kill {} PID`", signals.join("|")))),
    };
    let is_plain = number.len() <= 10 && number.iter().all(u8::is_ascii_digit);
    let pid = str::from_utf8(number).ok().filter(|_| is_plain).and_then(|pid| pid.parse().ok());
    let pid = pid.ok_or_else(|| near(2, "the process id is not plain digits"))?;
    let program = host.program_of(pid).ok_or_else(|| near(2, "no such process can be seen"))?;
    let whole = program.as_os_str().as_bytes();
    let directory = whole.strip_suffix(wanted.as_bytes()).and_then(|rest| rest.strip_suffix(b"/"));
    let is_wanted = match directory {
        _ if wanted.starts_with('/') => whole == wanted.as_bytes(),
        Some(directory @ [b'/', .., last]) if *last != b'/' && !wanted.contains('/') => {
            host.is_searched(OsStr::from_bytes(directory))
        }
        _ => false,
    };
    if !is_wanted {
        let place = if wanted.starts_with('/') { "" } else { " in a directory of PATH" };
        return Err(near(
            2,
            format!("the process runs {}, not {wanted}{place}", program.display()),
        ));
    }
    Ok(Target { pid, program })
}
