//! `unladen generate`: man pages and shell completions, from the same options as `--help`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;

use crate::cli::Cli;
use crate::messages;

#[derive(Subcommand)]
pub enum Command {
    /// Print the completions for a shell
    #[command(after_help = "\
Example:
  source <(unladen generate completions bash)")]
    Completions {
        /// The shell
        shell: Shell,
    },

    /// Write a man page for each command
    #[command(after_help = "\
Example:
  unladen generate man ~/.local/share/man/man1")]
    Man {
        /// Where to put them
        dir: PathBuf,
    },
}

pub fn main(command: Command) -> anyhow::Result<ExitCode> {
    let mut all = Cli::command().disable_help_subcommand(true);
    // Subcommands have no options until they are built.
    all.build();
    match command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut all, "unladen", &mut script);
            messages::print(String::from_utf8_lossy(&script))?;
        }
        Command::Man { dir } => std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(all, &dir))
            .with_context(|| format!("cannot write man pages to {}", dir.display()))?,
    }
    Ok(ExitCode::SUCCESS)
}
