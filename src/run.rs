//! `unladen run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use unladen_host::Error;
use unladen_job::{Launch, Plan};

use crate::announcer::ANNOUNCER;
use crate::output::Output;
use crate::plan_options::PlanOptions;
use crate::{environment, messages};

#[derive(Args)]
pub struct Options {
    /// Say what would be done and what this host does not allow, and run nothing
    #[arg(long)]
    dry_run: bool,

    /// Write flushes skipped and kept, sweeps shortened, scratch used and layers reused, as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Leave out the notices that come before the job
    #[arg(long, short)]
    quiet: bool,

    #[arg(long, value_name = "N", help = environment::HELP)]
    env_fd: Option<i32>,

    /// The job
    #[arg(required_unless_present = "dry_run", trailing_var_arg = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    plan: PlanOptions,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    crate::separator::check(&options.command)?;
    options.env_fd.map(environment::replace_from).transpose()?;
    let mut plan = options.plan.into_plan(("--report", options.report.as_deref()))?;
    plan.keeps_environment = options.env_fd.is_some();
    if options.dry_run {
        options.report.as_deref().map(Output::check).transpose()?;
        return dry_run(&plan);
    }
    let mut launch = Launch::prepare(&plan)?.telling(|text| messages::notice(text));
    let output = options.report.as_deref().map(Output::reserve).transpose()?;
    if !options.quiet {
        launch.notices().iter().for_each(messages::notice);
        launch = launch.announcing(ANNOUNCER);
    }
    let report = match output {
        Some(_) => launch.supervise(&options.command),
        None => launch.run(&options.command),
    }?;
    report.notices().iter().for_each(messages::notice);
    report.errors().iter().for_each(messages::error);
    if let Some(output) = output {
        output.write_json(&report)?;
    }
    report.exit()
}

fn dry_run(plan: &Plan) -> anyhow::Result<ExitCode> {
    let preview = unladen_job::preview(plan);
    let mut text = String::from("unladen would:\n");
    for step in &preview.steps {
        text += &format!("  {}\n", messages::inert(step));
    }
    for notice in &preview.notices {
        text += &format!("note: {}\n", messages::inert(notice));
    }
    messages::print(text)?;
    preview.obstacles.iter().for_each(messages::error);
    Ok(preview.obstacles.first().map_or(0, Error::exit_status).into())
}
