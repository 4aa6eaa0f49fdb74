//! `unladen compare`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use unladen_job::{Launch, Plan};
use unladen_weigh::units::seconds;
use unladen_weigh::{CompareError, Comparison, Side, Trial};

use crate::messages::{self, EMPHASIS};
use crate::output::Output;
use crate::plan_options::PlanOptions;

#[derive(Args)]
pub struct Options {
    /// How many times to run each side, up to 10,000
    #[arg(long, value_name = "N", default_value_t = Trial::DEFAULT_RUNS, value_parser = runs_parser())]
    runs: NonZeroUsize,

    /// A shell command to run, untimed, before every run
    #[arg(long, value_name = "SHELL")]
    prepare: Option<OsString>,

    /// Time the plan beside this shell command, and not the plain job; "$@" in it is the job
    #[arg(long, value_name = "SHELL", value_parser = NonEmptyStringValueParser::new().map(OsString::from))]
    against: Option<OsString>,

    /// Write the result as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Show the job's output, on standard error
    #[arg(long)]
    show_output: bool,

    /// The job
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    plan: PlanOptions,
}

pub fn runs_parser() -> impl TypedValueParser<Value = NonZeroUsize> {
    RangedU64ValueParser::<usize>::new().range(1..=10_000).try_map(NonZeroUsize::try_from)
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    crate::separator::check(&options.command)?;
    if std::process::id() == 1 {
        // The kernel spares PID 1 from Ctrl-C and `docker stop`, so we run as a job of our own.
        let own = std::env::current_exe().context("cannot find unladen itself; mount /proc")?;
        let again = [own.into()].into_iter().chain(std::env::args_os().skip(1));
        Launch::prepare(&Plan::default())?.supervise(&again.collect::<Vec<_>>())?.exit();
    }
    let plan = options.plan.into_plan(("--json", options.json.as_deref()))?;
    check(&plan, options.against.is_some())?;
    let output = options.json.as_deref().map(Output::reserve).transpose()?;
    let mut trial = Trial::new(plan, options.command);
    let lacks_job = |script: &OsString| {
        let script = script.to_string_lossy();
        !["$@", "$*", &*trial.command[0].to_string_lossy()]
            .iter()
            .any(|part| script.contains(*part))
    };
    if options.against.as_ref().is_some_and(lacks_job) {
        messages::notice(
            "--against is a whole command; to put the job after it, end it with \"$@\"",
        );
    }
    trial.against = options.against;
    trial.runs = options.runs;
    trial.prepare = options.prepare;
    trial.show_output = options.show_output;
    let comparison = match perform(&trial) {
        Ok(comparison) => comparison,
        Err(status) => return Ok(status.into()),
    };
    output.map(|output| output.write_json(&comparison)).transpose()?;
    Ok(ExitCode::SUCCESS)
}

/// Fails if the plan cannot be had here, and otherwise says what could spoil the comparison.
pub fn check(plan: &Plan, is_against: bool) -> Result<(), unladen_host::Error> {
    let preview = unladen_job::preview(plan);
    preview.obstacles.into_iter().next().map_or(Ok(()), Err)?;
    preview.notices.iter().for_each(messages::notice);
    if unladen_job::has_outer_run() {
        messages::notice("an outer run's plan applies to both sides, which can hide a gain");
    }
    if *plan == Plan::default() && !is_against {
        messages::notice("the plan is empty, so both sides are the same; try --fast");
    }
    Ok(())
}

/// Prints the verdict, or why there is none and then gives the status to exit with.
pub fn perform(trial: &Trial) -> Result<Comparison, u8> {
    let comparison = run_with_progress(trial).map_err(|error| {
        if let CompareError::Failed { last_output, afterwards, .. } = &error {
            last_output.lines().for_each(|line| messages::line(messages::inert(line)));
            afterwards.iter().for_each(messages::notice);
        }
        messages::error(&error);
        error.exit_status()
    })?;
    comparison.notices.iter().for_each(messages::notice);
    messages::line(summary(&comparison));
    Ok(comparison)
}

fn run_with_progress(trial: &Trial) -> Result<Comparison, CompareError> {
    let total = 2 * trial.runs.get() as u64;
    let bar = if trial.show_output { ProgressBar::hidden() } else { ProgressBar::new(total) };
    let style = ProgressStyle::with_template("{msg:16} {wide_bar} {pos}/{len} runs, {eta} left");
    bar.set_style(style.expect("the template is valid"));
    let mut done = 0;
    let outcome = trial.run(|side, runs_done| {
        done = runs_done;
        bar.set_position(done as u64);
        bar.set_message(label(side, trial.against.is_some()));
    });
    bar.finish_and_clear();
    if matches!(outcome, Err(CompareError::Failed { .. })) && done > 0 && trial.prepare.is_none() {
        messages::notice("an earlier run may have changed its files; reset them with --prepare");
    }
    outcome
}

fn label(side: Side, is_against: bool) -> &'static str {
    match side {
        Side::Baseline if is_against => "the alternative",
        Side::Baseline => "without the plan",
        Side::Planned => "with the plan",
    }
}

fn summary(comparison: &Comparison) -> String {
    let baseline = comparison.baseline_seconds;
    let planned = comparison.planned_seconds;
    let row = |side, median, times: &[f64]| {
        let fastest = seconds(times.iter().copied().fold(f64::INFINITY, f64::min));
        let slowest = seconds(times.iter().copied().fold(0.0, f64::max));
        let label = label(side, comparison.against);
        let median = seconds(median);
        let runs = times.len();
        format!("{label:16}  {median:>9}  median of {runs}, from {fastest} to {slowest}")
    };
    let gap = seconds((baseline - planned).abs());
    let verdict = match comparison.speedup {
        _ if let Some(difference) = &comparison.other_work => {
            format!(
                "no verdict, since the runs did not do the same work: {difference}; reset the job with --prepare"
            )
        }
        _ if !comparison.significant && comparison.planned_runs_seconds.len() < 5 => {
            "no measurable difference with so few runs; raise --runs".into()
        }
        _ if !comparison.significant => "no measurable difference".into(),
        gain if gain > 1.0 => format!("{gain:.2}× as fast with the plan, which saves {gap} a run"),
        loss => format!("{:.2}× as slow with the plan, which costs {gap} a run", 1.0 / loss),
    };
    format!(
        "{}\n{}\n{EMPHASIS}{verdict}{EMPHASIS:#}",
        row(Side::Baseline, baseline, &comparison.baseline_runs_seconds),
        row(Side::Planned, planned, &comparison.planned_runs_seconds),
    )
}
