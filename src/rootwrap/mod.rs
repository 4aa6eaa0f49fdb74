//! `unladen rootwrap`.

mod check;
mod explain;
mod install;
mod report;
mod sudoers;

use std::process::ExitCode;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// List every error in a configuration, what is unsafe, and what oslo.rootwrap reads differently
    #[command(after_help = "\
Example:
  unladen rootwrap check /etc/cinder/rootwrap.conf

The exit status is 97 if there is an error, as the wrapper's would be.")]
    Check(check::Options),

    /// Say whether a command would be allowed and why, and run nothing
    #[command(after_help = "\
Example:
  unladen rootwrap explain /etc/cinder/rootwrap.conf -- env LC_ALL=C lvs --noheadings

The exit status is 0 if it is allowed, and otherwise the wrapper's: 99, 96 with no executable, \
or 97 if the files cannot be used.")]
    Explain(explain::Options),

    /// Print sudoers rules for the filters that sudo can express exactly
    #[command(after_help = "\
Example:
  unladen rootwrap sudoers /etc/cinder/rootwrap.conf >cinder && visudo -cf cinder")]
    Sudoers(sudoers::Options),

    /// Put the native programs in place of a service's wrappers
    #[command(after_help = "\
Examples:
  unladen rootwrap install cinder --dry-run
  sudo unladen rootwrap install cinder --trial
  sudo unladen rootwrap install neutron --dir /openstack/venvs/neutron/bin")]
    Install(install::InstallOptions),

    /// Sum up a trial: its calls, its differences, and the time that switching would save
    #[command(after_help = "\
Example:
  sudo unladen rootwrap report cinder

The exit status is 1 if there is a difference.")]
    Report(report::Options),

    /// After an upgrade of unladen or of a service, switch every wrapper again that was switched
    #[command(after_help = "\
Example:
  sudo unladen rootwrap refresh

unladen's packages run this themselves.")]
    Refresh(install::RefreshOptions),

    /// Put a service's own wrappers back
    #[command(after_help = "\
Example:
  sudo unladen rootwrap uninstall cinder")]
    Uninstall(install::Options),
}

pub fn main(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Check(options) => check::main(options),
        Command::Explain(options) => explain::main(options),
        Command::Sudoers(options) => sudoers::main(options),
        Command::Install(options) => install::install(options),
        Command::Report(options) => report::main(options),
        Command::Refresh(options) => install::refresh(options),
        Command::Uninstall(options) => install::uninstall(options),
    }
}
