//! Translating one of nbdkit's command lines.

mod filters;
mod parameters;
mod plugins;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use unladen_disk::{Config, Destination};

use self::parameters::Parameters;
use super::server_options::ServerOptions;

/// The longest that a handshake can be given.
const NO_TIMEOUT: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub const HELP: &str = "\
Example:
  unladen disk nbdkit -U scratch.sock --filter=log tmpdisk 16G logfile=requests.log

Plugins and filters:
  memory [size=]SIZE [allocator=sparse|malloc[,mlock=true]|zstd]
  file [file=]PATH|dir=DIR|fd=N|dirfd=N [cache=default|none] [fadvise=normal|random|sequential]
  tmpdisk [size=]SIZE [type=FS] [label=LABEL] [command=SHELL [VAR=VALUE]...]
  --filter=fua [fuamode=none|pass|emulate|native|force|discard]
  --filter=log [logfile=FILE] [logappend=BOOL]
  --filter=limit [limit=N]
  --filter=cow, --filter=exitlast, --filter=noextents

Anything else is refused. As nbdkit does, it goes into the background without -f, -s, --run or \
--exit-with-parent. Unlike nbdkit, it takes only its own user and root, on loopback, unless told otherwise.";

#[derive(Args)]
pub struct Options {
    /// memory, file or tmpdisk
    plugin: String,

    /// The plugin's and the filters' parameters
    #[arg(value_name = "[KEY=]VALUE")]
    parameters: Vec<OsString>,

    /// cow, exitlast, fua, limit, log or noextents
    #[arg(long)]
    filter: Vec<String>,

    /// Stay in the foreground
    #[arg(short, long, alias = "no-fork")]
    foreground: bool,

    /// Listen on 127.0.0.1 alone
    #[arg(short = '4', long, conflicts_with = "ipv6_only")]
    ipv4_only: bool,

    /// Listen on ::1 alone
    #[arg(short = '6', long)]
    ipv6_only: bool,

    /// Refuse structured replies
    #[arg(long, alias = "no-structured-replies")]
    no_sr: bool,

    /// Has no effect: this is the only handshake
    #[arg(short, long, alias = "new-style")]
    newstyle: bool,

    /// Has no effect: each connection has one thread
    #[arg(short, long, value_name = "N")]
    threads: Option<u32>,

    /// Has no effect: TCP peers are always probed
    #[arg(long)]
    keepalive: bool,

    /// Has no effect: there are no debug flags
    #[arg(short = 'D', long, value_name = "FLAG=N")]
    debug: Vec<String>,

    /// Refuse block status
    #[arg(long, alias = "no-meta-contexts")]
    no_mc: bool,

    /// Serve one client on standard input and output
    #[arg(short, long, alias = "stdin")]
    single: bool,

    /// Where notices go [default: stderr, or syslog in the background]
    #[arg(long)]
    log: Option<Log>,

    /// Print the server's URI
    #[arg(long)]
    print_uri: bool,

    /// How long a client may take over its handshake; 0 is 30 days [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = unladen_host::duration::parse)]
    timeout: Option<Duration>,

    /// Open the disks as this user, and become it once the sockets are open
    #[arg(short, long)]
    user: Option<String>,

    /// The same for the group
    #[arg(short, long)]
    group: Option<String>,

    /// Give the sockets this SELinux label
    #[arg(long, value_name = "LABEL")]
    selinux_label: Option<String>,

    /// Keep the server's memory from being swapped, so that a disk can be swap space
    #[arg(long)]
    swap: bool,

    #[command(flatten)]
    server: ServerOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Log {
    Stderr,
    Syslog,
    Null,
}

impl Options {
    pub fn into_config(self) -> Result<Config> {
        let mut config = self.server.into_config();
        let Config { access, operation, .. } = &mut config;
        access.only_simple_replies = self.no_sr;
        access.hides_holes = self.no_mc;
        access.may_lack_certificates = true;
        access.on_stdin = self.single;
        access.socket_label = self.selinux_label;
        access.handshake_timeout =
            self.timeout.map(|time| if time.is_zero() { NO_TIMEOUT } else { time });
        if access.unix.is_none() && access.ipaddr.is_none() && (self.ipv4_only || self.ipv6_only) {
            access.ipaddr = Some(if self.ipv4_only { "127.0.0.1" } else { "::1" }.into());
        }
        operation.in_background = !(self.foreground || self.single || operation.exit_with_parent)
            && operation.run.is_none();
        operation.notices = self.log.map(|log| match log {
            Log::Stderr => Destination::Stderr,
            Log::Syslog => Destination::Syslog,
            Log::Null => Destination::Nowhere,
        });
        operation.prints_uri = self.print_uri;
        operation.locks_memory = self.swap;
        operation.user = match (self.user, self.group) {
            (user, None) => user,
            (Some(user), Some(group)) => Some(format!("{user}:{group}")),
            (None, Some(group)) => Some(format!("{}:{group}", unladen_host::user::own_id())),
        };
        apply(&self.plugin, &self.filter, self.parameters, &mut config).map(|()| config)
    }
}

fn apply(
    plugin: &str,
    filters: &[String],
    words: Vec<OsString>,
    config: &mut Config,
) -> Result<()> {
    type Plugin = fn(&mut Parameters, &mut Config) -> Result<()>;
    let (bare_key, plugin): (_, Plugin) = match short_name(plugin, "plugin") {
        "memory" => ("size", plugins::memory),
        "file" => ("file", plugins::file),
        "tmpdisk" => ("size", plugins::tmpdisk),
        other => bail!("the plugin {other:?} is not supported; use memory, file or tmpdisk"),
    };
    let mut parameters = Parameters::read(words, bare_key);
    let filters = Vec::from_iter(filters.iter().map(|filter| short_name(filter, "filter")));
    for (index, &filter) in filters.iter().enumerate() {
        match filter {
            _ if filters[..index].contains(&filter) => {
                bail!("the filter {filter:?} is given twice")
            }
            "cow" => {}
            // The end of the command ends the server.
            "exitlast" => config.operation.ends_with_clients = config.operation.run.is_none(),
            "fua" => filters::fua(&mut parameters, &mut config.storage)?,
            "limit" => filters::limit(&mut parameters, config)?,
            "log" => filters::log(&mut parameters, config)?,
            "noextents" => config.access.hides_holes = true,
            other => bail!(
                "the filter {other:?} is not supported; use cow, exitlast, fua, limit, log or noextents"
            ),
        }
    }
    let outcome = plugin(&mut parameters, config);
    // First, since a misspelt `size=` says more than that the size is missing.
    if let Some((key, _)) = parameters.0.first() {
        bail!(
            "the parameter {key:?} is not supported here; `unladen disk nbdkit --help` lists those that are"
        );
    }
    outcome?;
    if filters.contains(&"cow") { filters::cow(&mut config.storage) } else { Ok(()) }
}

/// `memory` for `/usr/lib/nbdkit/plugins/nbdkit-memory-plugin.so` too.
fn short_name<'a>(name: &'a str, kind: &str) -> &'a str {
    let file = name.rsplit('/').next().and_then(|file| file.strip_prefix("nbdkit-"));
    file.and_then(|file| file.strip_suffix(&format!("-{kind}.so"))).unwrap_or(name)
}
