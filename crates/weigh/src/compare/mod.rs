//! Timing a job with and without a plan.

pub(crate) mod statistics;
mod stopwatch;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use serde::{Deserialize, Serialize};
use unladen_job::{Error, Nofile, Plan};

const MOST_NOTICES: usize = 100;

/// A job to time, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// The `unladen` executable, which applies the plan.
    pub launcher: PathBuf,
    /// The plan to test. The baseline shares only its `user`.
    pub plan: Plan,
    /// The job.
    pub command: Vec<OsString>,
    /// How many times each side runs.
    pub runs: NonZeroUsize,
    /// A shell command to run, untimed, before every run.
    pub prepare: Option<OsString>,
    /// Pass the job's output to standard error. Otherwise it is shown only after a failure.
    pub show_output: bool,
}

/// One of the two ways in which the job is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// As it is.
    Baseline,
    /// Under the plan.
    Planned,
}

/// The outcome of a trial. Serialised, it is the document that `unladen compare --json` writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    schema: u32,
    /// The median time without the plan.
    pub baseline_seconds: f64,
    /// The median time with the plan, its set-up, clean-up and final flush included.
    pub planned_seconds: f64,
    /// The first median over the second.
    pub speedup: f64,
    /// Whether the medians are at least 2% apart, and the runs show that beyond their noise.
    pub significant: bool,
    /// Every time without the plan, in order.
    pub baseline_runs_seconds: Vec<f64>,
    /// Every time with the plan, in order.
    pub planned_runs_seconds: Vec<f64>,
    /// What the planned runs had to say after the job, such as which daemons outlived it.
    /// Empty if their output was shown.
    pub notices: Vec<String>,
}

/// Why a trial stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CompareError {
    /// A command could not be started.
    #[error(transparent)]
    NotStarted(Error),
    /// A command failed, so times would mean nothing.
    #[error("{what} failed ({status}), so nothing was compared")]
    #[non_exhaustive]
    Failed {
        /// Which command, and on which side.
        what: String,
        /// How it ended.
        status: ExitStatus,
        /// The end of what it wrote.
        last_output: String,
    },
}

impl CompareError {
    /// The failed command's status, as a shell would report it.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::NotStarted(error) => error.exit_status(),
            Self::Failed { status, .. } => {
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                code.map_or(Error::STATUS, |code| code as u8)
            }
        }
    }
}

impl Trial {
    /// Seven runs a side: enough to show a difference in spite of one disturbed run.
    pub const DEFAULT_RUNS: NonZeroUsize = NonZeroUsize::new(7).unwrap();

    /// A trial with the default number of runs and no preparation.
    pub fn new(launcher: PathBuf, plan: Plan, command: Vec<OsString>) -> Self {
        let runs = Self::DEFAULT_RUNS;
        Self { launcher, plan, command, runs, prepare: None, show_output: false }
    }

    /// Runs both sides in turn, calling `starting` before each run.
    pub fn run(&self, mut starting: impl FnMut(Side)) -> Result<Comparison, CompareError> {
        unladen_sys::signal::make_children_waitable();
        let (mut baseline, mut planned) = (Vec::new(), Vec::new());
        let mut notices = Vec::new();
        for side in order(self.runs.get()) {
            starting(side);
            if let Some(script) = &self.prepare {
                self.time(&["/bin/sh".into(), "-c".into(), script.clone()], "--prepare")?;
            }
            // Otherwise a run's flushes would pay for the writes of the one before.
            unladen_sys::flush::everything();
            let (times, how) = match side {
                Side::Baseline => (&mut baseline, "without"),
                Side::Planned => (&mut planned, "with"),
            };
            let what = format!("run {} of the job {how} the plan", times.len() + 1);
            let timed = self.time(&self.words(side), &what)?;
            times.push(timed.elapsed.as_secs_f64());
            // CLICOLOR_FORCE colours even what goes to a pipe.
            let plain = anstream::adapter::strip_str(&timed.last_output).to_string();
            for notice in plain.lines().filter_map(|line| line.strip_prefix("unladen: ")) {
                if side == Side::Planned
                    && notices.len() < MOST_NOTICES
                    && !notices.iter().any(|n| n == notice)
                {
                    notices.push(notice.to_owned());
                }
            }
        }
        let (baseline_seconds, planned_seconds) =
            (statistics::median(&baseline), statistics::median(&planned));
        Ok(Comparison {
            schema: 1,
            baseline_seconds,
            planned_seconds,
            speedup: baseline_seconds / planned_seconds,
            significant: statistics::differ(&baseline, &planned),
            baseline_runs_seconds: baseline,
            planned_runs_seconds: planned,
            notices,
        })
    }

    fn words(&self, side: Side) -> Vec<OsString> {
        let mut plan = self.plan.clone();
        if side == Side::Baseline {
            // Who runs the job is part of the job, and no remedy.
            plan = Plan::default();
            plan.user.clone_from(&self.plan.user);
            // This overrides the environment's.
            plan.nofile = plan.user.is_some().then_some(Nofile::Keep);
        }
        if plan == Plan::default() {
            return self.command.clone();
        }
        let launcher = [self.launcher.clone().into(), "run".into(), "--quiet".into()];
        [&launcher[..], &plan.to_flags(), &["--".into()], &self.command].concat()
    }

    fn time(&self, words: &[OsString], what: &str) -> Result<stopwatch::Timed, CompareError> {
        let program = words.first().cloned().unwrap_or_default();
        let mut command = Command::new(&program);
        command.args(words.iter().skip(1));
        let timed = stopwatch::time(command, self.show_output)
            .map_err(|cause| CompareError::NotStarted(Error::cannot_execute(&program, &cause)))?;
        if timed.status.success() {
            return Ok(timed);
        }
        let (what, status) = (what.to_owned(), timed.status);
        Err(CompareError::Failed { what, status, last_output: timed.last_output })
    }
}

/// The sides take turns to go first, so that a drift in the machine's speed favours neither.
fn order(runs: usize) -> impl Iterator<Item = Side> {
    use Side::{Baseline, Planned};
    [Baseline, Planned, Planned, Baseline].into_iter().cycle().take(runs.saturating_mul(2))
}
