//! `unladen weigh`.

mod files;
mod markdown;
mod page;
mod perfetto;
mod terminal;
mod wording;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::Args;
use unladen_host::Error;
use unladen_weigh::{Scale, Trial, Weighing};

use self::files::FileOptions;
use crate::{compare, environment, messages};

#[derive(Args)]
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

    /// Trace as root, and run the job as this user
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,

    #[arg(long, value_name = "N", help = environment::HELP)]
    env_fd: Option<i32>,

    /// The job
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    files: FileOptions,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    crate::separator::check(&options.command)?;
    options.env_fd.map(environment::replace_from).transpose()?;
    let files = options.files.reserve()?;
    let mut scale = Scale::new(options.command);
    scale.user = options.user;
    scale.keeps_environment = options.env_fd.is_some();
    scale.prepare = options.prepare;
    scale.keep_timeline = files.need_timeline();
    scale.notices().iter().for_each(messages::notice);

    let mut weighing = scale.weigh()?;
    messages::line(terminal::ranking(&weighing));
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
    if !weighing.status().success() {
        messages::notice("the job failed, so it is not run again to verify the plan");
    } else if weighing.run.is_none() {
        messages::notice("the plan is empty, so there is nothing to verify");
    } else {
        messages::line(format_args!("Verifying: the job runs {} more times.", 2 * runs.get()));
        let said = weighing.notices.len();
        weighing.verify(runs, |trial| {
            compare::check(&trial.plan).map_err(|error| {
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
