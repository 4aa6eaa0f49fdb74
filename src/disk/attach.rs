//! `unladen disk attach` and `detach`, and the disks of `run --scratch`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use unladen_attach::{Attachment, Device};
use unladen_sys::show_size;
use unladen_weigh::units::counted;

use crate::messages;

#[derive(Args)]
pub struct Options {
    /// nbd://HOST[:PORT]/NAME or nbd+unix:///NAME?socket=PATH, with nbds for TLS
    uri: String,

    /// Use this device [default: a free one]
    #[arg(long, value_name = "/dev/nbdN")]
    device: Option<PathBuf>,

    /// How many connections, if the server offers multi-conn [default: one for each CPU, 2 to 4]
    #[arg(short = 'C', long, value_name = "N")]
    connections: Option<usize>,

    /// How long to try to reconnect [default: the server's grace period, or 60s]
    #[arg(long, value_name = "DURATION", value_parser = unladen_host::duration::parse)]
    timeout: Option<Duration>,

    /// Refuse writes
    #[arg(short, long, alias = "read-only")]
    readonly: bool,

    /// Use TLS, with ca-cert.pem and any client-cert.pem and client-key.pem from here
    #[arg(long, value_name = "DIR")]
    tls_certificates: Option<PathBuf>,

    /// Stay to supervise the device; SIGTERM or SIGINT then detaches it
    #[arg(short, long)]
    foreground: bool,
}

#[derive(Args)]
pub struct DetachOptions {
    /// Such as /dev/nbd0
    #[arg(required = true)]
    device: Vec<PathBuf>,

    /// Even if it is mounted or cannot be flushed, which loses its unwritten data
    #[arg(long)]
    force: bool,
}

pub fn attach(options: Options) -> anyhow::Result<ExitCode> {
    let attachment = Attachment {
        uri: options.uri,
        device: options.device,
        connections: options.connections,
        timeout: options.timeout,
        readonly: options.readonly,
        tls_certificates: options.tls_certificates,
    };
    if options.foreground {
        // It stays attached, and the error names the device.
        let complain = |error| messages::error(format_args!("{error:#}"));
        let attached = |device: &Device| announce(device).unwrap_or_else(complain);
        attachment.run(attached, |line| messages::notice(line))?;
    } else {
        announce(&attachment.start(|line| messages::notice(line))?)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn announce(device: &Device) -> anyhow::Result<()> {
    let size = show_size(device.size);
    let server = &device.server;
    let path = device.path.display();
    let connections = counted(device.connections as u64, "connection");
    messages::notice(format_args!("{size} of {server} is attached over {connections}"));
    messages::print(format_args!("{path}\n")).with_context(|| format!("the device is {path}"))
}

/// A device that fails does not keep the others attached.
pub fn detach(options: DetachOptions) -> anyhow::Result<ExitCode> {
    let outcomes =
        options.device.iter().map(|device| unladen_attach::detach(device, options.force));
    let failures = outcomes.filter_map(|outcome| outcome.map_err(messages::error).err()).count();
    Ok(if failures == 0 { 0 } else { unladen_host::Error::STATUS }.into())
}
