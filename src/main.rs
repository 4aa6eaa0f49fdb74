//! The `unladen` command: argument parsing and rendering over the crates that do the work.

mod announcer;
mod cli;
mod compare;
mod diff;
mod disk;
mod doctor;
mod environment;
mod generate;
mod html;
mod layers;
mod markdown;
mod messages;
mod output;
mod plan_options;
mod rank;
mod rootwrap;
mod run;
mod scratch;
mod separator;
mod setup_options;
mod table;
mod weigh;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            // Not clap's 2, which a job could have returned.
            return if error.use_stderr() { unladen_host::Error::STATUS } else { 0 }.into();
        }
    };
    let outcome = match cli.command {
        Command::Weigh(options) => weigh::main(options),
        Command::Diff(options) => diff::main(options),
        Command::Rank(options) => rank::main(options),
        Command::Doctor(options) => doctor::main(options),
        Command::Run(options) => run::main(options),
        Command::Compare(options) => compare::main(options),
        Command::Layers(options) => layers::main(options),
        Command::Scratch(group) => scratch::main(group.command),
        Command::Disk(group) => disk::main(group.command),
        Command::Rootwrap(group) => rootwrap::main(group.command),
        Command::Generate(group) => generate::main(group.command, Cli::command()),
    };
    outcome.unwrap_or_else(|error| {
        messages::error(format_args!("{error:#}"));
        let own = error.downcast_ref::<unladen_host::Error>();
        own.map_or(unladen_host::Error::STATUS, unladen_host::Error::exit_status).into()
    })
}
