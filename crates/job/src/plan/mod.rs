//! What to change for a job, as the user wrote it: in flags, the environment or a file.

mod file;
mod nofile;
mod owners;
mod setup;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use unladen_host::{Error, Result, spelling};
pub use unladen_scratch::{Scratch, Store};

pub use nofile::Nofile;
pub use owners::OwnerUids;
pub use setup::{Layering, Repository, Setup};

/// The changes to make for one job. The default changes nothing.
///
/// Each field is the `unladen run` option of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Shortens sweeps, defers flushes and caps a huge open-files limit, unless those are set.
    pub fast: bool,
    /// The open-files limits.
    pub nofile: Option<Nofile>,
    /// If set, the known sweepers and the programs named here hear a small open-files limit.
    pub short_sweeps: Option<Vec<String>>,
    /// Close the descriptors that leaked into unladen.
    pub close_fds: bool,
    /// Descriptors that `close_fds` spares.
    pub keep_fd: Vec<u32>,
    /// What becomes of the job's flushes. Unlike `None`, `Keep` insists that they are real.
    pub flush: Option<Flush>,
    /// Paths under which deferred flushes stay real.
    pub keep_flush: Vec<PathBuf>,
    /// Directories where the job's writes are thrown away.
    pub scratch: Vec<Scratch>,
    /// Commands that run on the scratch before the job, unless their layers can stand in for them.
    pub setup: Vec<Setup>,
    /// The other options of set-ups.
    pub layering: Layering,
    /// Paths in scratch directories that are copied out.
    pub keep: Vec<PathBuf>,
    /// Hold the scratch for inspection if the job fails.
    pub keep_on_failure: bool,
    /// Give the job a user namespace whose counters, such as that of signals, no other job shares.
    pub own_accounting: bool,
    /// Where `own_accounting` finds that namespace's owner, if not in the default range.
    pub owner_uids: Option<OwnerUids>,
    /// `USER` or `USER:GROUP`, by name or number, to run the job as.
    pub user: Option<String>,
    /// Leave `HOME`, `USER` and `LOGNAME` as they are for that user. `--env-fd` sets this.
    pub keeps_environment: bool,
}

fn either<T>(upper: Vec<T>, lower: Vec<T>) -> Vec<T> {
    if upper.is_empty() { lower } else { upper }
}

impl Plan {
    /// This plan, with `lower` deciding whatever it leaves open.
    fn over(self, lower: Self) -> Self {
        Self {
            fast: self.fast || lower.fast,
            nofile: self.nofile.or(lower.nofile.filter(|_| !self.fast)),
            short_sweeps: match (self.short_sweeps, lower.short_sweeps) {
                (Some(upper), Some(lower)) => Some(either(upper, lower)),
                (upper, lower) => upper.or(lower),
            },
            close_fds: self.close_fds || lower.close_fds,
            keep_fd: either(self.keep_fd, lower.keep_fd),
            flush: self.flush.or(lower.flush.filter(|_| !self.fast)),
            keep_flush: either(self.keep_flush, lower.keep_flush),
            scratch: either(self.scratch, lower.scratch),
            setup: either(self.setup, lower.setup),
            layering: self.layering.over(lower.layering),
            keep: either(self.keep, lower.keep),
            keep_on_failure: self.keep_on_failure || lower.keep_on_failure,
            own_accounting: self.own_accounting || lower.own_accounting,
            owner_uids: self.owner_uids.or(lower.owner_uids),
            user: self.user.or(lower.user),
            keeps_environment: self.keeps_environment,
        }
    }

    /// The options that give `unladen run` this plan.
    pub fn to_flags(&self) -> Vec<OsString> {
        let flag = |(name, value): (&str, Option<OsString>)| {
            let name = OsString::from(format!("--{name}"));
            Vec::from_iter([Some(name), value].into_iter().flatten()).join("=".as_ref())
        };
        let setups = self
            .setup
            .iter()
            .flat_map(|it| [("setup", it.command.clone())].into_iter().chain(it.key_options()));
        self.options()
            .into_iter()
            .chain(setups.map(|(name, value)| (name, Some(value))))
            .map(flag)
            .collect()
    }

    /// The name of each option that is set, with its value unless it is a switch. Set-ups are left out.
    fn options(&self) -> Vec<(&'static str, Option<OsString>)> {
        fn with(name: &str, value: impl AsRef<OsStr>) -> (&str, Option<OsString>) {
            (name, Some(value.as_ref().into()))
        }
        let switch = |name, is_on: bool| is_on.then_some((name, None));
        let mut options = Vec::new();
        options.extend(switch("fast", self.fast));
        options.extend(self.nofile.map(|limits| with("nofile", limits.to_string())));
        options.extend(self.short_sweeps.as_ref().map(|names| match names.as_slice() {
            [] => ("short-sweeps", None),
            names => with("short-sweeps", names.join(",")),
        }));
        options.extend(switch("close-fds", self.close_fds));
        options.extend(self.keep_fd.iter().map(|number| with("keep-fd", number.to_string())));
        options.extend(self.flush.map(|mode| with("flush", mode.to_string())));
        options.extend(self.keep_flush.iter().map(|path| with("keep-flush", path)));
        options.extend(self.scratch.iter().map(|scratch| with("scratch", scratch.to_word())));
        options.extend(self.keep.iter().map(|path| with("keep", path)));
        options.extend(switch("keep-on-failure", self.keep_on_failure));
        options.extend(switch("own-accounting", self.own_accounting));
        options.extend(self.owner_uids.map(|range| with("owner-uids", range.to_string())));
        options.extend(self.user.as_ref().map(|user| with("user", user)));
        options.extend(self.layering.options());
        options
    }

    pub(crate) fn effective_flush(&self) -> Flush {
        self.flush.unwrap_or(if self.fast { Flush::Defer } else { Flush::Keep })
    }

    pub(crate) fn shortens_sweeps(&self) -> bool {
        self.fast || self.short_sweeps.is_some()
    }
}

/// What becomes of a job's flushes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Flush {
    /// They are real.
    #[default]
    Keep,
    /// A supervisor skips those that would succeed, and makes them by the end.
    Defer,
    /// The kernel skips them all, and unladen flushes once at the end.
    Drop,
}

impl Flush {
    const WORDS: [(&str, Self); 3] =
        [("keep", Self::Keep), ("defer", Self::Defer), ("drop", Self::Drop)];
}

impl FromStr for Flush {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        spelling::choose("flush mode", text, &Self::WORDS)
    }
}

impl fmt::Display for Flush {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(spelling::word_for(self, &Self::WORDS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_win_over_the_file_option_by_option() {
        let flags = Plan { flush: Some(Flush::Drop), keep: vec!["a".into()], ..Plan::default() };
        let file = Plan {
            flush: Some(Flush::Keep),
            keep: vec!["b".into()],
            nofile: Some(Nofile::Auto),
            ..Plan::default()
        };
        assert_eq!(flags.over(file).to_flags(), ["--nofile=auto", "--flush=drop", "--keep=a"]);
    }

    #[test]
    fn the_fast_flag_wins_over_the_file_but_keeps_its_sweepers() {
        let file = Plan {
            flush: Some(Flush::Keep),
            nofile: Some(Nofile::Keep),
            short_sweeps: Some(vec!["tool".into()]),
            ..Plan::default()
        };
        let plan = Plan { fast: true, ..Plan::default() }.over(file);
        assert_eq!((plan.effective_flush(), plan.nofile), (Flush::Defer, None));
        assert_eq!(plan.to_flags(), ["--fast", "--short-sweeps=tool"]);
    }

    #[test]
    fn a_named_option_wins_over_fast() {
        let plan = Plan { fast: true, flush: Some(Flush::Keep), ..Plan::default() };
        assert_eq!(plan.effective_flush(), Flush::Keep);
    }
}
