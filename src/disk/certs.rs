//! `unladen disk certs`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use crate::messages;

#[derive(Args)]
pub struct Options {
    /// Where to put them; give the same to --tls-certificates
    dir: PathBuf,

    /// A name or address by which clients reach the server [default: this host's name]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    host: Vec<String>,

    /// Also make DIR/clients/NAME, to be copied to one client
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    client: Vec<String>,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    let made = unladen_endpoint::make_certificates(&options.dir, &options.host, &options.client)?;
    for file in &made {
        messages::notice(format_args!("made {}", file.display()));
    }
    if made.is_empty() {
        messages::notice(format_args!("{} has all of these already", options.dir.display()));
    }
    Ok(ExitCode::SUCCESS)
}
