//! The subcommands.

use clap::{Args, Parser, Subcommand};

/// Find what a Linux job pays for besides its work, and stop paying it
#[derive(Parser)]
#[command(name = "unladen", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

// Only the chosen subcommand's options are built, since `run` is on every job's path.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Say where all of a job's time goes, and what would remove it
    #[command(after_help = "\
Examples:
  unladen weigh -- ./install-packages
  unladen weigh --verify --prepare 'make clean' --write-plan unladen.toml -- make
  unladen weigh --html weighed.html --markdown \"$GITHUB_STEP_SUMMARY\" -- ./ci
  unladen weigh --container builder --duration 30s

The report goes to standard error, and the exit status is the job's, as under run.")]
    Weigh(crate::weigh::Options),

    /// Say why one weighed run took longer than another
    #[command(after_help = "\
Example:
  unladen diff last-week.json today.json --markdown \"$GITHUB_STEP_SUMMARY\"")]
    Diff(crate::diff::Options),

    /// Add up the reports of many jobs into their costliest causes
    #[command(after_help = "\
Example:
  unladen rank /srv/reports --html farm.html

A file that is damaged, or is no report, is named and passed over.")]
    Rank(crate::rank::Options),

    /// Check this host or container for the costs that its jobs would pay
    #[command(after_help = "\
Example:
  unladen doctor --dir /var/tmp --json host.json

It changes nothing, needs no root, and takes under 10 seconds.")]
    Doctor(crate::doctor::Options),

    /// Run a job without the costs that a plan removes
    #[command(after_help = "\
Examples:
  unladen run --fast -- rpm --root /srv/root -i *.rpm
  unladen run --scratch build --keep build/out -- make -C build
  unladen run --scratch . --setup 'npm ci' --key-file package-lock.json --setup-cache ~/.npm -- npm test
  unladen run --plan unladen.toml --dry-run

The exit status is the job's, or 125 if unladen failed, 126 if the command could not be executed \
and 127 if it was not found.")]
    Run(crate::run::Options),

    /// Time a job with and without a plan
    #[command(after_help = "\
Examples:
  unladen compare --fast -- ./install-packages
  unladen compare --fast --prepare 'make clean' --json - -- make
  unladen compare --fast --against 'eatmydata \"$@\"' -- ./install-packages

Each run starts on a fresh copy of every --scratch directory, so its real files stay as they are.")]
    Compare(crate::compare::Options),

    /// List, remove, export and import the layers that --setup has saved
    Layers(crate::layers::Options),

    /// Mount a scratch that lasts across commands
    Scratch(Group<crate::scratch::Command>),

    /// Serve disposable disks to builds over NBD, attach them, and learn from their logs
    Disk(Group<crate::disk::Command>),

    /// Switch an OpenStack service to the native rootwrap, safely
    #[command(after_help = "The wrapper itself is described in unladen-rootwrap(8).")]
    Rootwrap(Group<crate::rootwrap::Command>),

    /// Make man pages or shell completions
    Generate(Group<crate::generate::Command>),
}

// clap defers a variant's options, but not subcommands that the variant holds directly.
#[derive(Args)]
pub struct Group<Member: Subcommand> {
    #[command(subcommand)]
    pub command: Member,
}
