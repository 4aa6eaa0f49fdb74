//! Translating one of nbdkit's command lines.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use unladen_disk::{Config, Flush, Format, Sharing, Storage, StoreKind};
use unladen_host::size::parse as parse_size;

use super::server_options::ServerOptions;

pub const HELP: &str = "\
Example:
  unladen disk nbdkit -U scratch.sock --filter=log tmpdisk 16G logfile=requests.log

Plugins and filters:
  memory [size=]SIZE [allocator=sparse|malloc]
  file [file=]PATH [cache=default|none] [fadvise=normal|random|sequential]
  tmpdisk [size=]SIZE [type=FS] [label=LABEL] [command=SHELL [VAR=VALUE]...]
  --filter=fua [fuamode=none|pass|emulate|native|force|discard]
  --filter=log [logfile=FILE] [logappend=BOOL]
  --filter=limit [limit=N]

Anything else is refused. As nbdkit does, it goes into the background without -f, --run or \
--exit-with-parent. Unlike nbdkit, it takes only its own user and root, on loopback, unless told otherwise.";

#[derive(Args)]
pub struct Options {
    /// memory, file or tmpdisk
    plugin: String,

    /// The plugin's and the filters' parameters
    #[arg(value_name = "[KEY=]VALUE")]
    parameters: Vec<OsString>,

    /// fua, log or limit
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

    /// Has no effect: notices go to standard error, or to syslog in the background
    #[arg(long, value_parser = ["stderr"])]
    log: Option<String>,

    #[command(flatten)]
    server: ServerOptions,
}

impl Options {
    pub fn into_config(self) -> Result<Config> {
        let mut config = self.server.into_config();
        let Config { access, operation, .. } = &mut config;
        access.only_simple_replies = self.no_sr;
        if access.unix.is_none() && access.ipaddr.is_none() && (self.ipv4_only || self.ipv6_only) {
            access.ipaddr = Some(if self.ipv4_only { "127.0.0.1" } else { "::1" }.into());
        }
        operation.in_background =
            !(self.foreground || operation.exit_with_parent) && operation.run.is_none();

        type Plugin = fn(&mut Parameters, &mut Storage) -> Result<()>;
        let (bare_key, plugin): (_, Plugin) = match short_name(&self.plugin, "plugin") {
            "memory" => ("size", memory),
            "file" => ("file", file),
            "tmpdisk" => ("size", tmpdisk),
            other => bail!("the plugin {other:?} is not supported; use memory, file or tmpdisk"),
        };
        let mut parameters = Parameters::read(self.parameters, bare_key);
        for (index, filter) in self.filter.iter().enumerate() {
            match short_name(filter, "filter") {
                _ if self.filter[..index].contains(filter) => {
                    bail!("the filter {filter:?} is given twice")
                }
                "fua" => fua(&mut parameters, &mut config.storage)?,
                "log" => log(&mut parameters, &mut config)?,
                "limit" => limit(&mut parameters, &mut config)?,
                other => bail!("the filter {other:?} is not supported; use fua, log or limit"),
            }
        }
        let outcome = plugin(&mut parameters, &mut config.storage);
        // First, since `dir=` says more than that `file=` is missing.
        if let Some((key, _)) = parameters.0.first() {
            bail!(
                "the parameter {key:?} is not supported here; `unladen disk nbdkit --help` lists those that are"
            );
        }
        outcome.map(|()| config)
    }
}

/// `memory` for `/usr/lib/nbdkit/plugins/nbdkit-memory-plugin.so` too.
fn short_name<'a>(name: &'a str, kind: &str) -> &'a str {
    let file = name.rsplit('/').next().and_then(|file| file.strip_prefix("nbdkit-"));
    file.and_then(|file| file.strip_suffix(&format!("-{kind}.so"))).unwrap_or(name)
}

/// Those that nothing has taken yet.
struct Parameters(Vec<(String, OsString)>);

impl Parameters {
    fn read(words: Vec<OsString>, bare_key: &str) -> Self {
        let is_key = |key: &[u8]| {
            key.first().is_some_and(u8::is_ascii_alphabetic)
                && key.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte))
        };
        let pairs = words.into_iter().map(|word| {
            let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=');
            match (parts.next().filter(|key| is_key(key)), parts.next()) {
                (Some(key), Some(value)) => {
                    (String::from_utf8_lossy(key).into(), OsStr::from_bytes(value).into())
                }
                _ => (bare_key.into(), word),
            }
        });
        Self(pairs.collect())
    }

    /// The last one counts.
    fn take(&mut self, key: &str) -> Option<OsString> {
        self.0.extract_if(.., |(given, _)| given == key).last().map(|(_, value)| value)
    }

    fn text(&mut self, key: &str) -> Option<String> {
        self.take(key).map(|value| value.to_string_lossy().into())
    }

    /// Gives the first of `words` if the parameter is absent.
    fn one_of(&mut self, key: &str, words: &[&'static str]) -> Result<&'static str> {
        let Some(given) = self.text(key) else { return Ok(words[0]) };
        let word = words.iter().find(|word| word.eq_ignore_ascii_case(&given));
        word.copied()
            .with_context(|| format!("{key}={given} is not supported; use {}", words.join(", ")))
    }

    fn size(&mut self) -> Result<u64> {
        let text = self.text("size").context("the plugin needs a size, such as size=1G")?;
        let sectors = text.strip_suffix(['s', 'S']).and_then(|count| count.parse::<u64>().ok());
        Ok(sectors.map_or_else(|| parse_size(&text), |count| Ok(count.saturating_mul(512)))?)
    }
}

fn memory(parameters: &mut Parameters, storage: &mut Storage) -> Result<()> {
    let size = parameters.size();
    let allocator = parameters.one_of("allocator", &["sparse", "malloc"]);
    storage.size = Some(allocator.and(size)?);
    Ok(())
}

fn file(parameters: &mut Parameters, storage: &mut Storage) -> Result<()> {
    let is_repeated = parameters.0.iter().filter(|(key, _)| key == "file").count() > 1;
    storage.file = parameters.take("file").map(Into::into);
    let advice = parameters.one_of("fadvise", &["normal", "random", "sequential"]);
    storage.avoids_cache = advice.and(parameters.one_of("cache", &["default", "none"]))? == "none";
    ensure!(
        storage.file.is_some() && !is_repeated,
        "the plugin needs one file, such as file=disk.img"
    );
    Ok(())
}

fn tmpdisk(parameters: &mut Parameters, storage: &mut Storage) -> Result<()> {
    let size = parameters.size();
    (storage.store, storage.sharing) = (Some(StoreKind::Disk), Sharing::Never);
    storage.label = parameters.take("label").filter(|label| !label.is_empty());
    // A disk that is deleted with its connection has nothing to keep.
    storage.flush = Some(Flush::Drop);
    storage.mkfs = Some(match parameters.take("command") {
        Some(script) => {
            let is_variable = |key: &str| key != "disk" && !key.contains(['.', '-']);
            Format::Recipe(
                script,
                parameters.0.extract_if(.., |(key, _)| is_variable(key)).collect(),
            )
        }
        None => Format::Filesystem(parameters.text("type").unwrap_or("ext4".into())),
    });
    storage.size = Some(size?);
    Ok(())
}

fn fua(parameters: &mut Parameters, storage: &mut Storage) -> Result<()> {
    match parameters
        .one_of("fuamode", &["none", "pass", "emulate", "native", "force", "discard"])?
    {
        "none" => storage.hides_fua = true,
        "force" => storage.flush = Some(Flush::Force),
        "discard" => storage.flush = Some(Flush::Drop),
        _ => {}
    }
    Ok(())
}

fn log(parameters: &mut Parameters, config: &mut Config) -> Result<()> {
    const NO: [&str; 6] = ["false", "0", "f", "no", "n", "off"];
    const YES: [&str; 6] = ["true", "1", "t", "yes", "y", "on"];
    config.operation.log = parameters.take("logfile").map(Into::into);
    config.operation.truncates_log =
        NO.contains(&parameters.one_of("logappend", &[NO, YES].concat())?);
    Ok(())
}

fn limit(parameters: &mut Parameters, config: &mut Config) -> Result<()> {
    let text = parameters.text("limit").unwrap_or("1".into());
    let most = text
        .parse()
        .ok()
        .with_context(|| format!("limit={text} is not a count; write it like limit=10"))?;
    config.access.max_connections = Some(most).filter(|&most| most > 0);
    config.access.tenant_connections = config.access.max_connections;
    Ok(())
}
