//! `unladen weigh`.

mod files;
mod markdown;
pub mod page;
mod perfetto;
mod terminal;
pub mod wording;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use unladen_host::{Error, duration};
use unladen_weigh::{NewJob, Running, Scale, Source, Trial, Weighing};

use self::files::FileOptions;
use crate::{compare, environment, messages};

#[derive(Args)]
#[command(group(
    ArgGroup::new("running").args(["pid", "cgroup", "container"]).conflicts_with_all(["command", "verify", "prepare", "user", "env_fd"])
))]
pub struct Options {
    /// Then run the job many more times, to measure what the plan saves
    #[arg(long)]
    verify: bool,

    /// How many times --verify runs each side, up to 10,000
    #[arg(
        long,
        value_name = "N",
        requires = "verify",
        default_value_t = Trial::DEFAULT_RUNS,
        value_parser = compare::runs_parser(),
    )]
    runs: NonZeroUsize,

    /// A shell command to run, unweighed, before every run
    #[arg(long, value_name = "SHELL")]
    prepare: Option<OsString>,

    /// Watch as root, and run the job as this user
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,

    #[arg(long, value_name = "N", help = environment::HELP)]
    env_fd: Option<i32>,

    /// Weigh a process that is running already, with its descendants
    #[arg(long, value_name = "PID")]
    pid: Option<u32>,

    /// Weigh the processes of a control group
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,

    /// Weigh a running container of Docker or Podman
    #[arg(long, value_name = "NAME")]
    container: Option<String>,

    /// Stop weighing what is running after this long, such as 30s or 5m
    #[arg(long, value_name = "TIME", requires = "running", conflicts_with = "command", value_parser = duration::parse)]
    duration: Option<Duration>,

    /// How to watch; by default perf where that is allowed
    #[arg(long, ignore_case = true)]
    source: Option<SourceName>,

    /// Record whole command lines, which may hold secrets, and make the files private
    #[arg(long)]
    command_lines: bool,

    /// The job
    #[arg(required_unless_present = "running", trailing_var_arg = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    files: FileOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum SourceName {
    /// Sample /proc, and count exactly with perf events; needs root
    Perf,
    /// Only sample /proc
    Proc,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    crate::separator::check(&options.command)?;
    options.env_fd.map(environment::replace_from).transpose()?;
    let files = options.files.reserve(options.command_lines)?;
    let scale = Scale {
        source: options.source.map(|name| match name {
            SourceName::Perf => Source::Perf,
            SourceName::Proc => Source::Proc,
        }),
        keeps_timeline: files.need_timeline(),
        records_arguments: options.command_lines,
    };
    let running = options.pid.map(Running::Process);
    let running = running
        .or(options.cgroup.map(Running::Cgroup))
        .or(options.container.map(Running::Container));
    let mut weighing = match running {
        Some(running) => scale.weigh_running(&running, options.duration, || {
            let limit = options
                .duration
                .map(|time| format!("for {}, or ", humantime::format_duration(time)));
            messages::line(format_args!(
                "Weighing {}until it ends or Ctrl-C.",
                limit.unwrap_or_default()
            ));
        })?,
        None => scale.weigh(NewJob {
            command: options.command,
            user: options.user,
            keeps_environment: options.env_fd.is_some(),
            prepare: options.prepare,
        })?,
    };
    messages::line(terminal::report(&weighing));
    weighing.notices.iter().for_each(messages::notice);
    let mut errors = Vec::new();
    if options.verify {
        errors.extend(verify(&mut weighing, options.runs).err());
    }
    errors.extend(files.write(&weighing));
    messages::line(terminal::conclusion(&weighing));
    if errors.is_empty() {
        weighing.exit();
    }
    errors.iter().for_each(|error| messages::error(format_args!("{error:#}")));
    Ok(Error::STATUS.into())
}

fn verify(weighing: &mut Weighing, runs: NonZeroUsize) -> anyhow::Result<()> {
    if weighing.has_failed() {
        messages::notice("the job failed, so it is not run again to verify the plan");
    } else if weighing.run.is_none() {
        messages::notice("the plan is empty, so there is nothing to verify");
    } else {
        messages::line(format_args!("Verifying: the job runs {} more times.", 2 * runs.get()));
        let said = weighing.notices.len();
        weighing.verify(runs, |trial| {
            compare::check(&trial.plan, false).map_err(|error| {
                messages::error(&error);
                error.exit_status()
            })?;
            compare::perform(trial)
        })?;
        weighing.notices[said..].iter().for_each(messages::notice);
        messages::line("");
    }
    Ok(())
}
