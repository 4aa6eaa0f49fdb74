//! `unladen disk list`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use unladen_endpoint::discovery::{LiveDisk, LiveServer};
use unladen_sys::show_size;
use unladen_weigh::units::seconds;

use crate::messages::{self, EMPHASIS, inert};
use crate::output::{Output, takes_stdout};
use crate::table::Table;

#[derive(Args)]
pub struct Options {
    /// Only the server with this URI, Unix socket or TCP port
    #[arg(conflicts_with_all = ["unix", "port"])]
    server: Option<String>,

    /// The same as SERVER, spelt as for `disk serve`
    #[arg(short = 'U', long, value_name = "PATH", conflicts_with = "port")]
    unix: Option<String>,

    /// The same as SERVER, spelt as for `disk serve`
    #[arg(short, long)]
    port: Option<u16>,

    /// Write the result as JSON; - is standard output, in place of the table
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    // An export's name is the key to its disk.
    let output = options
        .json
        .as_deref()
        .map(|path| Output::check(path)?.private()?.cleared())
        .transpose()?;
    let wanted = options.server.or(options.unix).or(options.port.map(|port| port.to_string()));
    let mut servers = Vec::new();
    for answer in unladen_endpoint::discovery::live_servers()? {
        match answer {
            Ok(server) if wanted.as_ref().is_none_or(|at| server.listens_at(at)) => {
                servers.push(server)
            }
            Ok(_) => {}
            Err(error) => messages::notice(error),
        }
    }
    match wanted {
        _ if !servers.is_empty() => {}
        Some(wanted) => anyhow::bail!(
            "no server of yours listens at {wanted}; run this on its host, as its user or as root"
        ),
        None => messages::notice("you have no server running here"),
    }
    if !takes_stdout(options.json.as_deref()) {
        let text: Vec<_> = servers.iter().map(describe).collect();
        messages::print(text.join("\n"))?;
    }
    output
        .map(|output| output.write_json(&json!({"schema": 1, "servers": servers})))
        .transpose()?;
    Ok(ExitCode::SUCCESS)
}

fn describe(server: &LiveServer) -> String {
    let uris = inert(server.uris.join(" and "));
    let pid = server.pid;
    let quota =
        server.quota_bytes.map(|quota| format!(" of {}", show_size(quota))).unwrap_or_default();
    let stored = show_size(server.stored_bytes);
    let text = format!("{EMPHASIS}{uris}{EMPHASIS:#} (pid {pid}) stores {stored}{quota}\n");
    if server.disks.is_empty() {
        return text + "  no disks\n";
    }
    // The name is last, since it may be of any length.
    let heading = ["ID", "SIZE", "STORED", "CONNECTIONS", "AGE", "EXPIRES IN", "TENANT", "NAME"];
    text + &Table::new(heading, server.disks.iter().map(row)).aligned()
}

fn row(disk: &LiveDisk) -> [String; 8] {
    let or_dash = |cell: Option<String>| cell.unwrap_or("-".into());
    [
        disk.id.chars().take(8).collect(),
        show_size(disk.size_bytes),
        or_dash(disk.stored_bytes.map(show_size)),
        disk.connections.to_string(),
        seconds(disk.age_seconds),
        or_dash(disk.expires_in_seconds.map(seconds)),
        or_dash(disk.tenant.clone()),
        if disk.name.is_empty() { format!("({})", disk.kind) } else { disk.name.clone() },
    ]
}
