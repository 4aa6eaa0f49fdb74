//! Checking a host or container for the costs that its jobs would pay.
//!
//! A probe that could hang measures in a process of its own, which has a deadline.

mod flushes;
mod limits;
mod options;
mod quota;
mod rootwrap;
mod signals;
mod sudo;

use std::path::Path;

use serde::Serialize;
use unladen_host::{Context, Error};

pub use self::signals::Throughput;
use crate::finding::Finding;
use crate::probe;

/// What was found on this host. Serialised, it is the document that `unladen doctor --json` writes.
#[derive(Clone, Debug, Serialize)]
pub struct Checkup {
    schema: u32,
    /// Costliest first, each for one occurrence of its cost.
    pub findings: Vec<Finding>,
    /// Everything that was looked at.
    pub checks: Vec<Check>,
    /// For a rising number of containers. Empty if it could not be measured.
    pub signal_throughput: Vec<Throughput>,
    /// Which of unladen's remedies can be had here.
    pub remedies: Vec<Remedy>,
}

/// One probe's account of itself.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// `open-files`, `cpu-quota`, `flushes`, `sudo`, `rootwrap`, `signal-throughput` or `signal-starvation`.
    pub name: &'static str,
    /// What was measured, or why nothing was, in words.
    pub facts: Vec<String>,
    /// What that comes to.
    pub verdict: Verdict,
}

/// What a [`Check`] comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// There is no cost, or none beyond noise.
    NoActionNeeded,
    /// It is among the findings.
    Finding,
    /// It could not be measured.
    Unknown,
}

/// Whether one of unladen's remedies works on this kernel, with these privileges.
#[derive(Clone, Debug, Serialize)]
pub struct Remedy {
    /// The words that follow `unladen`.
    pub command: &'static str,
    /// Whether a rehearsal of it passed. `None` if there could be none.
    pub allowed: Option<bool>,
    /// Why not, or what it would give up.
    pub notes: Vec<String>,
}

/// A probe's judgement.
#[derive(Default)]
struct Outcome {
    facts: Vec<String>,
    findings: Vec<Finding>,
    is_inconclusive: bool,
}

impl Outcome {
    fn fine(fact: impl Into<String>) -> Self {
        Self { facts: vec![fact.into()], ..Self::default() }
    }

    fn inconclusive(why: impl ToString) -> Self {
        Self { is_inconclusive: true, ..Self::fine(why.to_string()) }
    }
}

impl Checkup {
    /// Takes under 10 seconds, changes nothing, and needs a process with one thread.
    ///
    /// Flushes are timed in `directory`, on a file with no name.
    pub fn take(directory: &Path) -> Result<Self, Error> {
        let attempt = format!("cannot look in {}", directory.display());
        unladen_sys::signal::make_children_waitable();
        let look =
            || Ok(directory.join(".").metadata().map(drop).advise(&attempt, "name a directory"));
        // If this hangs or cannot be tried, so will the flushes, and their check says so.
        probe::try_within(0.2, &attempt, look).ok().flatten().transpose()?;
        let directory = std::path::absolute(directory).unwrap_or(directory.into());
        let mut checkup = Self {
            schema: 1,
            findings: Vec::new(),
            checks: Vec::new(),
            signal_throughput: Vec::new(),
            remedies: options::rehearse(),
        };
        checkup.add("open-files", limits::check());
        checkup.add("cpu-quota", quota::check());
        checkup.add("flushes", flushes::check(&directory));
        checkup.add("sudo", sudo::check());
        checkup.add("rootwrap", rootwrap::check());
        let throughput = signals::check_throughput(&mut checkup.signal_throughput);
        checkup.add("signal-throughput", throughput);
        checkup.add("signal-starvation", signals::check_starvation());
        checkup.withhold_forbidden_remedies();
        let cost = |finding: &Finding| finding.seconds.unwrap_or(0.0);
        checkup.findings.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
        Ok(checkup)
    }

    fn withhold_forbidden_remedies(&mut self) {
        for forbidden in self.remedies.iter().filter(|remedy| remedy.allowed == Some(false)) {
            let line = format!("unladen {} ", forbidden.command);
            for finding in &mut self.findings {
                if finding.remedy.take_if(|remedy| remedy.starts_with(&line)).is_some() {
                    finding.likely_saving_seconds = None;
                    finding.advice = format!("{line}would remove this, but cannot be had here");
                }
            }
        }
    }

    fn add(&mut self, name: &'static str, outcome: Result<Outcome, Error>) {
        let Outcome { facts, findings, is_inconclusive } =
            outcome.unwrap_or_else(Outcome::inconclusive);
        let verdict = match (findings.is_empty(), is_inconclusive) {
            (false, _) => Verdict::Finding,
            (true, true) => Verdict::Unknown,
            (true, false) => Verdict::NoActionNeeded,
        };
        self.checks.push(Check { name, facts, verdict });
        self.findings.extend(findings);
    }
}
