//! `unladen generate`: man pages and shell completions, from the same options as `--help`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{Arg, Subcommand};
use clap_complete::Shell;

use crate::messages;

const VERSION: &str = concat!("unladen ", env!("CARGO_PKG_VERSION"));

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

pub fn main(command: Command, all: clap::Command) -> anyhow::Result<ExitCode> {
    let mut all = all.disable_help_subcommand(true);
    // Subcommands have no options until they are built.
    all.build();
    match command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            let mut all = ["run", "compare"].into_iter().fold(all, |all, name| {
                let modes = |flush: Arg| flush.value_parser(["keep", "defer", "drop"]);
                all.mut_subcommand(name, |command| command.mut_arg("flush", modes))
            });
            clap_complete::generate(shell, &mut all, "unladen", &mut script);
            messages::print(String::from_utf8_lossy(&script))?;
        }
        Command::Man { dir } => std::fs::create_dir_all(&dir)
            .and_then(|()| write_pages(&all, &dir))
            .with_context(|| format!("cannot write man pages to {}", dir.display()))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// clap_mangen's own synopsis shows every option as a switch, and it runs examples together.
fn write_pages(command: &clap::Command, dir: &Path) -> io::Result<()> {
    let escaped = |text: &str| text.replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq");
    let man = clap_mangen::Man::new(command.clone()).source(VERSION);
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    let usage = command.clone().render_usage().to_string();
    writeln!(page, ".SH SYNOPSIS\n{}", escaped(usage.trim_start_matches("Usage: ")))?;
    man.render_options_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    let after = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let (examples, notes): (Vec<_>, Vec<_>) =
        after.split("\n\n").filter(|part| !part.is_empty()).partition(|p| p.starts_with("Example"));
    for (_, lines) in examples.iter().filter_map(|part| part.split_once('\n')) {
        writeln!(page, ".SH EXAMPLES\n.nf\n{}\n.fi", escaped(lines))?;
    }
    if !notes.is_empty() {
        writeln!(page, ".SH NOTES\n{}", escaped(&notes.join("\n.PP\n")))?;
    }
    writeln!(page, ".SH SEE ALSO\nThe manual, in /usr/share/doc/unladen/docs.")?;
    std::fs::write(dir.join(man.get_filename()), page)?;
    command.get_subcommands().try_for_each(|inner| write_pages(inner, dir))
}
