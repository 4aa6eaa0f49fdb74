//! `unladen scratch`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use serde_json::json;
use unladen_host::size;
use unladen_job::{Launch, Plan, Scratch};
use unladen_scratch::lasting;

use crate::announcer::ANNOUNCER;
use crate::messages;
use crate::output::{Output, takes_stdout};
use crate::plan_options::{SCRATCH_FORM, scratch_parser};
use crate::setup_options::SetupOptions;
use crate::table::Table;

#[derive(Subcommand)]
pub enum Command {
    /// Cover a directory with a scratch, which every process sees until it is unmounted
    #[command(after_help = "\
Example:
  unladen scratch mount /srv/root,size=16G --setup './install /srv/root' --key-file packages

It takes root. The options after DIR are those of run's --scratch.")]
    Mount(Box<MountOptions>),

    /// Throw a mounted scratch away, with all that was written to it
    #[command(after_help = "Example:\n  unladen scratch unmount /srv/root")]
    Unmount {
        /// The directory
        dir: PathBuf,
    },

    /// Show the scratches that are mounted
    #[command(after_help = "Example:\n  unladen scratch list --json -")]
    List {
        /// Write the result as JSON; - is standard output, in place of the table
        #[arg(long, value_name = "FILE")]
        json: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct MountOptions {
    /// The directory, and where its writes go
    #[arg(value_name = SCRATCH_FORM, value_parser = scratch_parser())]
    scratch: Scratch,

    /// Mount it even if DIR has a scratch already, which it then hides
    #[arg(long)]
    over: bool,

    /// Run the set-ups as this user
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,

    /// Do not say whether each layer was reused
    #[arg(long, short)]
    quiet: bool,

    #[command(flatten)]
    setups: SetupOptions,
}

pub fn main(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Mount(options) => mount(*options)?,
        Command::Unmount { dir } => lasting::unmount(&dir)?.iter().for_each(messages::notice),
        Command::List { json } => list(json)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn mount(options: MountOptions) -> anyhow::Result<()> {
    let path = &options.scratch.path;
    anyhow::ensure!(
        options.over || !path.canonicalize().is_ok_and(|path| lasting::is_mounted(&path)),
        "{} has a scratch already; unmount that first, or add --over",
        path.display()
    );
    let is_around_us = |top: PathBuf| std::env::current_dir().is_ok_and(|it| it.starts_with(top));
    if path.canonicalize().is_ok_and(is_around_us) {
        messages::notice(
            "a process that is in the directory goes on writing to the real one until it enters it again",
        );
    }
    let (setup, layering) = options.setups.into_parts()?;
    let plan = Plan {
        scratch: vec![options.scratch],
        setup,
        layering,
        user: options.user,
        ..Plan::default()
    };
    let mut launch = Launch::prepare(&plan)?.telling(|text| messages::notice(text));
    if !options.quiet {
        launch = launch.announcing(ANNOUNCER);
    }
    launch.mount_lasting()?.iter().for_each(messages::notice);
    Ok(())
}

fn list(json: Option<PathBuf>) -> anyhow::Result<()> {
    let output = json.as_deref().map(Output::reserve).transpose()?;
    let scratches = lasting::list();
    if scratches.is_empty() {
        messages::notice("no scratch is mounted");
    } else if !takes_stdout(json.as_deref()) {
        let row = |it: &lasting::Lasting| {
            [
                size::show(it.used_bytes),
                size::show(it.size_bytes),
                it.pid.to_string(),
                it.path.clone(),
            ]
        };
        messages::print(
            Table::new(["used", "size", "holder", "directory"], scratches.iter().map(row))
                .aligned(),
        )?;
    }
    output.map_or(Ok(()), |output| output.write_json(&json!({"schema": 1, "scratches": scratches})))
}
