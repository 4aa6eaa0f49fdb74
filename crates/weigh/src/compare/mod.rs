//! Timing a job with and without a plan.

mod run;
mod sameness;
pub(crate) mod statistics;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};
use unladen_host::{Context, Error};
use unladen_job::{Plan, shell_command, with_setups};

use self::run::{Outcome, Run, Stage};
use crate::units::seconds;

const MOST_NOTICES: usize = 100;

/// A job to time, and how.
#[derive(Clone, Debug)]
pub struct Trial {
    /// The plan to test. The baseline shares only its `user`, and runs its set-ups every time.
    pub plan: Plan,
    /// The job.
    pub command: Vec<OsString>,
    /// A shell command that stands in for the job on the baseline's side. The job's words are its `"$@"`.
    pub against: Option<OsString>,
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
    /// As it is, or the user's alternative.
    Baseline,
    /// Under the plan.
    Planned,
}

/// The outcome of a trial. Serialised, it is the document that `unladen compare --json` writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    schema: u32,
    /// Whether the baseline was the user's alternative.
    pub against: bool,
    /// The median time without the plan.
    pub baseline_seconds: f64,
    /// The median time with the plan, its set-up, clean-up and final flush included.
    pub planned_seconds: f64,
    /// The first median over the second.
    pub speedup: f64,
    /// Whether the medians are at least 2% apart, and the runs show that beyond their noise.
    pub significant: bool,
    /// How a run's work differed from the first's, if one did. The times then prove nothing.
    pub other_work: Option<String>,
    /// Every time without the plan, in order.
    pub baseline_runs_seconds: Vec<f64>,
    /// Every time with the plan, in order.
    pub planned_runs_seconds: Vec<f64>,
    /// What the planned runs had to say after the job, such as which daemons outlived it.
    pub notices: Vec<String>,
}

/// Why a trial stopped.
#[derive(Debug, thiserror::Error)]
pub enum CompareError {
    /// A command could not be started.
    #[error(transparent)]
    NotStarted(Error),
    /// A command failed, so times would mean nothing.
    #[error("{what} failed ({status}), so nothing was compared")]
    Failed {
        /// Which command, and on which side.
        what: String,
        /// How it ended.
        status: ExitStatus,
        /// The end of what it wrote.
        last_output: String,
        /// What unladen said after it, its own errors last.
        afterwards: Vec<String>,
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
    pub fn new(plan: Plan, command: Vec<OsString>) -> Self {
        let runs = Self::DEFAULT_RUNS;
        Self { plan, command, against: None, runs, prepare: None, show_output: false }
    }

    /// Runs both sides in turn. Needs a process with one thread.
    ///
    /// `progress` is told, before each run and then about once a second, its side and how many are done.
    pub fn run(&self, mut progress: impl FnMut(Side, usize)) -> Result<Comparison, CompareError> {
        unladen_sys::signal::make_children_waitable();
        let mut baseline_work = Vec::new();
        let mut planned_work = Vec::new();
        let mut notices = Vec::new();
        let has_setups = !self.plan.setup.is_empty();
        if has_setups {
            // What is timed is a farm's usual job, which finds its layers made.
            let first = self.run_once(Side::Planned, 0, || progress(Side::Planned, 0))?;
            if !first.afterwards.misses.is_empty() {
                let time = seconds(first.work.seconds);
                notices.push(format!("a first run made the layers in {time}, and is not counted"));
            }
        }
        for (done, side) in order(self.runs.get()).enumerate() {
            progress(side, done);
            let work = if side == Side::Baseline { &mut baseline_work } else { &mut planned_work };
            let outcome = self.run_once(side, work.len() + 1, || progress(side, done))?;
            work.push(outcome.work);
            let misses = outcome
                .afterwards
                .misses
                .iter()
                .map(|why| format!("a set-up ran again, since {why}"));
            for notice in outcome.afterwards.notices.into_iter().chain(misses) {
                if notices.len() < MOST_NOTICES && !notices.contains(&notice) {
                    notices.push(notice);
                }
            }
        }
        let other_work = match self.against.is_some() || has_setups {
            // An alternative may well do the job in another way, and a layer is meant to.
            true => sameness::difference(&baseline_work, &[])
                .or(sameness::difference(&planned_work, &[])),
            false => sameness::difference(&baseline_work, &planned_work),
        };
        let baseline: Vec<_> = baseline_work.iter().map(|work| work.seconds).collect();
        let planned: Vec<_> = planned_work.iter().map(|work| work.seconds).collect();
        let baseline_seconds = statistics::median(&baseline);
        let planned_seconds = statistics::median(&planned);
        Ok(Comparison {
            schema: 1,
            against: self.against.is_some(),
            baseline_seconds,
            planned_seconds,
            speedup: baseline_seconds / planned_seconds,
            significant: other_work.is_none() && statistics::differ(&baseline, &planned),
            other_work,
            baseline_runs_seconds: baseline,
            planned_runs_seconds: planned,
            notices,
        })
    }

    /// A plan with no remedy, and the words that run the set-ups and the job under it.
    fn baseline(&self) -> Result<(Plan, Vec<OsString>), Error> {
        let plan = &self.plan;
        // Who runs the job is part of the job, and no remedy.
        let mut baseline = Plan {
            user: plan.user.clone(),
            keeps_environment: plan.keeps_environment,
            ..Plan::default()
        };
        let as_root = plan.layering.setup_as_root;
        // The set-ups' mounts would take root, which the user's alternative must not have.
        let must_drop_root = plan.user.is_some() && self.against.is_some() && !as_root;
        if plan.setup.is_empty() || must_drop_root {
            return Ok((baseline, with_setups(plan, None, &self.command)));
        }
        let own = std::env::current_exe().context("cannot find unladen itself")?;
        let mut run = vec![own.into(), "run".into(), "-q".into(), "--nofile=keep".into()];
        let mut job = self.command.clone();
        if let Some(user) = baseline.user.take() {
            let as_user = [&run[..], &["--user".into(), user.into()]].concat();
            job = [&as_user[..], &["--".into()], &job].concat();
            run = if as_root { run } else { as_user };
        }
        Ok((baseline, with_setups(plan, Some(&run), &job)))
    }

    /// `number` counts the runs of this side.
    fn run_once(
        &self,
        side: Side,
        number: usize,
        tick: impl FnMut(),
    ) -> Result<Outcome, CompareError> {
        let (plan, job) = match side {
            Side::Baseline => self.baseline().map_err(CompareError::NotStarted)?,
            Side::Planned => (self.plan.clone(), self.command.clone()),
        };
        let alternative = self
            .against
            .as_ref()
            .filter(|_| side == Side::Baseline)
            .map(|script| [&shell_command(script)[..], &["sh".into()], &job].concat());
        let run = Run {
            whole_plan: &self.plan,
            plan: &plan,
            prepare: self.prepare.as_ref(),
            command: alternative.as_ref().unwrap_or(&job),
            show_output: self.show_output,
        };
        let outcome = run.make(tick).map_err(CompareError::NotStarted)?;
        if outcome.status.success() {
            return Ok(outcome);
        }
        let mut afterwards = outcome.afterwards.notices;
        afterwards.extend(outcome.afterwards.errors.iter().map(Error::to_string));
        if outcome.stage == Stage::Prepare && !self.plan.scratch.is_empty() {
            afterwards.push(
                "--prepare works on a copy of each scratch directory, which it can empty but not \
                 remove or rename"
                    .into(),
            );
        }
        let what = match (outcome.stage, side) {
            (Stage::Prepare, _) => "--prepare".into(),
            (Stage::Job, _) if alternative.is_some() => format!("run {number} of --against"),
            (Stage::Job, Side::Baseline) => format!("run {number} of the job without the plan"),
            (Stage::Job, Side::Planned) if number == 0 => "the run that makes the layers".into(),
            (Stage::Job, Side::Planned) => format!("run {number} of the job with the plan"),
        };
        let Outcome { status, last_output, .. } = outcome;
        Err(CompareError::Failed { what, status, last_output, afterwards })
    }
}

/// The sides take turns to go first, so that a drift in the machine's speed favours neither.
fn order(runs: usize) -> impl Iterator<Item = Side> {
    use Side::{Baseline, Planned};
    [Baseline, Planned, Planned, Baseline].into_iter().cycle().take(runs.saturating_mul(2))
}
