//! `unladen disk`.

mod attach;
mod certs;
mod list;
mod nbdkit;
mod report;
mod serve;
mod server_options;

use std::process::ExitCode;

use clap::Subcommand;

use crate::messages;

#[derive(Subcommand)]
pub enum Command {
    /// Run an NBD server
    #[command(after_help = "\
Examples:
  unladen disk serve --size 16G --run 'nbdinfo \"$uri\"'
  unladen disk serve --size 64G --store disk --temporary --mkfs ext4 --quota 500G -U scratch.sock
  unladen disk serve --base root.img --temporary --tls-certificates pki --tls-verify-peer -i 0.0.0.0

It stays in the foreground, and listens on port 10809 of loopback unless told otherwise.")]
    Serve(Box<serve::Options>),

    /// Run an NBD server from one of nbdkit's command lines
    #[command(args_override_self = true, infer_long_args = true, after_help = nbdkit::HELP)]
    Nbdkit(Box<nbdkit::Options>),

    /// Make a server's disk a block device, and print its path
    #[command(after_help = "\
Example:
  device=$(unladen disk attach nbd://storage.example/NAME) && mount \"$device\" /mnt

It needs root and nbd.ko. A process stays to reconnect, if the server can show that the disk is the same.")]
    Attach(attach::Options),

    /// Flush an attached device and release it
    #[command(after_help = "\
Example:
  umount /mnt && unladen disk detach /dev/nbd0")]
    Detach(attach::DetachOptions),

    /// Show the disks of your running servers
    #[command(after_help = "\
Examples:
  unladen disk list
  unladen disk list scratch.sock --json -")]
    List(list::Options),

    /// Make a certificate authority, and certificates for a server and its clients
    #[command(after_help = "\
Example:
  unladen disk certs pki --host storage.example --client builder1 --client builder2

Nothing that exists is replaced, so run it again to add clients.")]
    Certs(certs::Options),

    /// Learn from a request log what the clients did, and which store would suit them
    #[command(after_help = "\
Examples:
  unladen disk report requests.log --html requests.html
  zcat requests.log.gz | unladen disk report - --json -

It reads what `disk serve --log` and nbdkit's log filter write.")]
    Report(report::Options),
}

pub fn main(command: Command) -> anyhow::Result<ExitCode> {
    let config = match command {
        Command::Serve(options) => options.into_config(),
        Command::Nbdkit(options) => options.into_config()?,
        Command::Attach(options) => return attach::attach(options),
        Command::Detach(options) => return attach::detach(options),
        Command::List(options) => return list::main(options),
        Command::Certs(options) => return certs::main(options),
        Command::Report(options) => return report::main(options),
    };
    Ok(unladen_disk::serve(config, |line| messages::notice(line))?.into())
}
