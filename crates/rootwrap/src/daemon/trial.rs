//! Deciding a request that the original has just decided, and logging whether the two agree.
//!
//! A word or a variable can be a password, so the log has only filters' names and words' numbers.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::json::{self, Raw};
use super::{calls, frames};
use crate::host::{Host, ThisHost};
use crate::policy::{Allowed, Policy, Verdict};

/// About half a million calls. A fuller log takes no more.
pub const LARGEST_LOG: u64 = 64 << 20;

/// One line of the log.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    /// The format's version.
    pub schema: u32,
    /// In seconds since 1970.
    pub time: u64,
    /// The processor time that the original took to start and decide. A daemon's call has none.
    pub original_seconds: Option<f64>,
    /// The same for unladen.
    pub our_seconds: f64,
    /// `None` if the two agree.
    pub difference: Option<Difference>,
}

/// How the two disagree.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Difference {
    /// In what.
    pub subject: Subject,
    /// The original's answer.
    pub original: Answer,
    /// unladen's.
    pub ours: Answer,
}

/// What differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    /// Whether the command runs.
    Verdict,
    /// Whom it runs as.
    User,
    /// This word of what runs, counted from 1.
    Word(usize),
    /// The variables that it gets.
    Environment,
}

/// What one side made of a request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Answer {
    /// `allow`, `deny`, `no-executable`, or `bad-configuration`.
    pub verdict: String,
    /// The one that decided.
    pub filter: Option<String>,
}

/// A request, and what the original will do with it.
pub struct Call {
    words: Vec<OsString>,
    seconds: Option<f64>,
    answer: Answer,
    user: Option<String>,
    argv: Vec<OsString>,
    environment: Vec<OsString>,
}

impl Call {
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Fields<'a> {
            #[serde(borrow)]
            words: Option<Raw<'a>>,
            seconds: Option<f64>,
            verdict: String,
            filter: Option<String>,
            user: Option<String>,
            #[serde(borrow)]
            argv: Option<Raw<'a>>,
            #[serde(borrow)]
            environment: Option<Raw<'a>>,
        }
        let list = |raw: Option<Raw<'_>>| -> Result<Vec<OsString>, String> {
            let words =
                raw.map_or(Ok(Vec::new()), |raw| json::list(raw, calls::MOST_WORDS, "words"))?;
            words.into_iter().map(|word| json::text(word).map(OsString::from_vec)).collect()
        };
        let fields: Fields<'_> =
            serde_json::from_slice(text).or(Err("that is no call of a trial"))?;
        Ok(Self {
            words: list(fields.words)?,
            seconds: fields.seconds,
            answer: Answer { verdict: fields.verdict, filter: fields.filter },
            user: fields.user,
            argv: list(fields.argv)?,
            environment: list(fields.environment)?,
        })
    }

    /// Ours is `None` if we could not load the files.
    fn difference_from(self, ours: Option<Verdict>) -> Option<Difference> {
        let (verdict, filter) = match &ours {
            Some(Verdict::Allow(allowed)) => ("allow", Some(allowed.filter().into())),
            Some(Verdict::NoExecutable { filter, .. }) => ("no-executable", Some(filter.clone())),
            Some(Verdict::Deny) => ("deny", None),
            None => ("bad-configuration", None),
        };
        let subject = match &ours {
            _ if verdict != self.answer.verdict => Subject::Verdict,
            Some(Verdict::Allow(allowed)) => self.runs_other_than(allowed)?,
            _ => return None,
        };
        Some(Difference {
            subject,
            original: self.answer,
            ours: Answer { verdict: verdict.into(), filter },
        })
    }

    fn runs_other_than(&self, ours: &Allowed) -> Option<Subject> {
        // An `env` that sets nothing changes nothing, and we give some paths in their real form.
        let [theirs, argv] = [&self.argv, ours.argv()]
            .map(|argv| Vec::from_iter(argv.iter().filter(|word| *word != "env")));
        let is_same = |index: usize| match (theirs.get(index), argv.get(index)) {
            (Some(one), Some(other)) => {
                one == other
                    || ThisHost
                        .real_path(one.as_ref())
                        .is_some_and(|one| ThisHost.real_path(other.as_ref()) == Some(one))
            }
            _ => false,
        };
        let is_added =
            |(name, value): &&(OsString, OsString)| std::env::var_os(name).as_ref() != Some(value);
        let added = ours.environment().iter().filter(is_added);
        let added =
            BTreeSet::from_iter(added.map(|(name, value)| [&**name, value].join(OsStr::new("="))));
        if self.user.as_deref() != Some(ours.user()) {
            Some(Subject::User)
        } else if let Some(index) = (0..theirs.len().max(argv.len())).find(|&index| !is_same(index))
        {
            Some(Subject::Word(index + 1))
        } else {
            (added != self.environment.iter().cloned().collect()).then_some(Subject::Environment)
        }
    }
}

/// Where the trial of a service is logged.
pub fn log_of(service: &str) -> PathBuf {
    format!("/var/log/{service}-rootwrap-trial.jsonl").into()
}

/// Judges the call on standard input. `program` is named for its service's wrapper.
pub fn judge(program: &OsStr, conf: &Path) -> io::Result<()> {
    let name = String::from_utf8_lossy(crate::filter::base_name(program.as_bytes()));
    let (service, _) = name.rsplit_once("-rootwrap").ok_or(io::ErrorKind::InvalidInput)?;
    let mut text = Vec::new();
    io::stdin().take(frames::LARGEST).read_to_end(&mut text)?;
    let call = Call::parse(&text).map_err(io::Error::other)?;
    let ours = Policy::load(conf).ok().map(|policy| policy.decide(&call.words));
    let spent = clock_gettime(ClockId::ProcessCPUTime);
    let record = Record {
        schema: 1,
        time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        original_seconds: call.seconds,
        our_seconds: spent.tv_sec as f64 + spent.tv_nsec as f64 / 1e9,
        difference: call.difference_from(ours),
    };
    append(&log_of(service), &(serde_json::to_string(&record)? + "\n"))
}

fn append(log: &Path, line: &str) -> io::Result<()> {
    // On some hosts the logger's group can write to /var/log.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let mut file =
        File::options().append(true).create(true).mode(0o600).custom_flags(flags).open(log)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.nlink() > 1 || metadata.len() >= LARGEST_LOG {
        return Ok(());
    }
    file.write_all(line.as_bytes())
}
