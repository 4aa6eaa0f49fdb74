//! `unladen layers`.

mod describe;
mod transfer;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use unladen_host::{duration, size};
use unladen_layers::{DEFAULT_SIZE, Listed, Pruning, Store};
use unladen_weigh::units::counted;

use crate::messages;

#[derive(Args)]
pub struct Options {
    /// Where layers are kept [default: unladen/layers in $XDG_CACHE_HOME or ~/.cache]
    #[arg(long, value_name = "DIR", global = true)]
    layers: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the saved layers, the most recently used first
    #[command(after_help = "Example:\n  unladen layers list --layers /srv/layers")]
    List {
        /// Write the result as JSON; - is standard output, in place of the table
        #[arg(long, value_name = "FILE")]
        json: Option<PathBuf>,
    },

    /// Say what made a layer, how large it is and when it was last used
    #[command(after_help = "Example:\n  unladen layers show 5f0c2a9e41b7")]
    Show {
        /// The layer's key, or the start of it
        key: String,

        /// Write the result as JSON; - is standard output, in place of the text
        #[arg(long, value_name = "FILE")]
        json: Option<PathBuf>,
    },

    /// Remove layers, so that their set-ups run again
    #[command(after_help = "Example:\n  unladen layers remove 5f0c2a9e41b7")]
    Remove {
        /// Each layer's key, or the start of it
        #[arg(value_name = "KEY", required = true)]
        keys: Vec<String>,
    },

    /// Remove layers by age or size, but never one that is in use
    #[command(after_help = "\
Examples:
  unladen layers prune --unused-for 7d --size 5G
  unladen layers prune --all

With no option it keeps to the default size, and removes what killed runs left.")]
    Prune {
        /// Every layer
        #[arg(long, conflicts_with_all = ["unused_for", "size", "max_age"])]
        all: bool,

        /// Those that were made longer ago than this
        #[arg(long, value_name = "TIME", value_parser = duration::parse_with_unit)]
        max_age: Option<Duration>,

        /// Those that no job has used for this long
        #[arg(long, value_name = "TIME", value_parser = duration::parse_with_unit)]
        unused_for: Option<Duration>,

        /// The least recently used, until the rest are no larger than this
        #[arg(long, value_parser = size::parse_large)]
        size: Option<u64>,
    },

    /// Write a layer as one file, for a cache that would drop its owners and attributes
    #[command(group = ArgGroup::new("which").required(true), allow_missing_positional = true, after_help = "\
Examples:
  unladen layers export 5f0c2a9e41b7 dependencies.layer
  unladen layers export --all cache/

The file does not hold the set-up's command. A layer with a known credential file is refused.")]
    Export {
        /// The layer's key, or the start of it
        #[arg(group = "which")]
        key: Option<String>,

        /// The file to write, or a directory in which to write KEY.layer
        target: PathBuf,

        /// Every layer, into the directory TARGET
        #[arg(long, group = "which")]
        all: bool,
    },

    /// Add exported layers to the store
    #[command(after_help = "\
Example:
  unladen layers import cache/

A layer is code that later jobs run, so import only what you trust.")]
    Import {
        /// Exported files, or directories whose *.layer files are read
        #[arg(value_name = "FILE|DIR", required = true)]
        sources: Vec<PathBuf>,

        /// Keep no more layers than this, and refuse a larger one [default: 20G]
        #[arg(long, value_name = "SIZE", value_parser = size::parse_large)]
        layers_size: Option<u64>,
    },
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    let named = options.layers.as_deref();
    let store = Store::locate(named)?;
    match options.command {
        Command::List { json } => describe::list(&store, json.as_deref())?,
        Command::Show { key, json } => describe::show(&find(&store, &key)?, json.as_deref())?,
        Command::Remove { keys } => remove(&store, &keys)?,
        Command::Prune { all, max_age, unused_for, size } => {
            let unused_for = if all { Some(Duration::ZERO) } else { unused_for };
            prune(&store, Pruning { max_age, unused_for, most_bytes: size })?;
        }
        Command::Export { key: Some(key), target, .. } => {
            transfer::export(&store, &find(&store, &key)?, &target)?
        }
        Command::Export { target, .. } => return transfer::export_all(&store, &target),
        Command::Import { sources, layers_size } => {
            return transfer::import(
                &Store::create(named)?,
                &sources,
                layers_size.unwrap_or(DEFAULT_SIZE),
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn find(store: &Store, start: &str) -> anyhow::Result<Listed> {
    let start = start.trim().to_ascii_lowercase();
    let mut found = store.list();
    found.retain(|layer| !start.is_empty() && layer.manifest.key.as_str().starts_with(&start));
    let place = store.path().display();
    anyhow::ensure!(found.len() < 2, "{} keys start with {start}; give more of it", found.len());
    found.pop().ok_or_else(|| {
        anyhow::anyhow!("no layer in {place} has the key {start:?}; unladen layers list shows them")
    })
}

fn remove(store: &Store, keys: &[String]) -> anyhow::Result<()> {
    let layers: Vec<_> = keys.iter().map(|key| find(store, key)).collect::<anyhow::Result<_>>()?;
    for layer in layers {
        let key = layer.manifest.key.short();
        anyhow::ensure!(
            store.remove(&layer)?,
            "layer {key} is in use; wait for its job, or unmount its scratch"
        );
    }
    Ok(())
}

fn prune(store: &Store, mut pruning: Pruning) -> anyhow::Result<()> {
    if pruning == Pruning::default() {
        pruning.most_bytes = Some(DEFAULT_SIZE);
    }
    let total = |layers: &[Listed]| {
        let bytes = layers.iter().map(|layer| layer.changes.bytes).sum();
        format!("{} ({})", counted(layers.len() as u64, "layer"), size::show(bytes))
    };
    let removed = store.prune(pruning)?;
    let left = store.list();
    let in_use = left.iter().filter(|layer| layer.is_in_use).count();
    let in_use = if in_use > 0 { format!(", {in_use} in use") } else { String::new() };
    messages::print(format_args!(
        "removed {}, and left {}{in_use}\n",
        total(&removed),
        total(&left)
    ))
}
