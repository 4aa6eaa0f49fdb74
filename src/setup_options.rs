//! The options of set-ups and their layers.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, value_parser};
use unladen_host::{duration, size};
use unladen_job::{Layering, Repository, Setup};

#[derive(Args)]
#[command(next_help_heading = "Set-up options")]
pub struct SetupOptions {
    #[command(flatten)]
    setups: Setups,

    /// A real directory that set-ups may write to, such as a download cache; it is no part of a layer
    #[arg(long, value_name = "DIR")]
    setup_cache: Vec<PathBuf>,

    /// With --user, run the set-ups and --key-from as root all the same
    #[arg(long)]
    setup_as_root: bool,

    /// Make a layer again once it is this old [default: 24h]
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    max_age: Option<Duration>,

    /// Where layers are kept [default: unladen/layers in $XDG_CACHE_HOME or ~/.cache]
    #[arg(long, value_name = "DIR")]
    layers: Option<PathBuf>,

    /// Drop the least recently used layers beyond this size, but none in use [default: 20G]
    #[arg(long, value_name = "SIZE", value_parser = size::parse_large)]
    layers_size: Option<u64>,

    /// Pull a missing layer from oci://HOST/NAME, or from oci+http://HOST/NAME without TLS
    // Read later, since clap would repeat a URL that has a password in it.
    #[arg(long, value_name = "URL")]
    registry: Option<String>,

    /// Send this run's layers to the registry, while the job runs
    #[arg(long)]
    push: bool,
}

impl SetupOptions {
    pub fn into_parts(self) -> unladen_host::Result<(Vec<Setup>, Layering)> {
        let layering = Layering {
            setup_cache: self.setup_cache,
            setup_as_root: self.setup_as_root,
            max_age: self.max_age,
            layers: self.layers,
            layers_size: self.layers_size,
            registry: self.registry.as_deref().map(str::parse::<Repository>).transpose()?,
            push: self.push,
        };
        Ok((self.setups.0, layering))
    }
}

/// Written out, since a derive cannot give an option to the `--setup` before it.
struct Setups(Vec<Setup>);

type Add = fn(&mut Setup, OsString);

const KEY_OPTIONS: [(&str, &str, &str, Add); 3] = [
    ("key", "TEXT", "Add a text to the key of the --setup before it", |it, text| it.key.push(text)),
    ("key-file", "PATH", "Add the contents of a file or a tree to that key", |it, path| {
        it.key_file.push(path.into())
    }),
    ("key-from", "SHELL", "Add a command's output to that key", |it, script| {
        it.key_from.push(script)
    }),
];

impl Args for Setups {
    fn augment_args(command: clap::Command) -> clap::Command {
        let option = |name: &'static str, value: &'static str, help: &'static str| {
            Arg::new(name)
                .long(name)
                .value_name(value)
                .help(help)
                .action(ArgAction::Append)
                .value_parser(value_parser!(OsString))
        };
        let help = "Run this on the scratch before the job, and save what it writes as a layer, which \
                    later runs with the same key get in its place; repeat it for layers on layers";
        command
            .arg(option("setup", "SHELL", help))
            .args(KEY_OPTIONS.map(|(name, value, help, _)| option(name, value, help)))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Setups {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name| {
            let values = matches.get_many::<OsString>(name).into_iter().flatten().cloned();
            matches.indices_of(name).into_iter().flatten().zip(values)
        };
        let mut setups = Vec::from_iter(
            given("setup").map(|(at, command)| (at, Setup { command, ..Setup::default() })),
        );
        for (name, _, _, add) in KEY_OPTIONS {
            for (at, value) in given(name) {
                let Some((_, setup)) = setups.iter_mut().rfind(|(start, _)| *start < at) else {
                    let message = format!(
                        "--{name} joins the --setup before it, and there is none; move it after one\n"
                    );
                    return Err(clap::Error::raw(ErrorKind::MissingRequiredArgument, message));
                };
                add(setup, value);
            }
        }
        Ok(Self(setups.into_iter().map(|(_, setup)| setup).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|setups| *self = setups)
    }
}
