//! `unladen rootwrap install` and `uninstall`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Error};
use clap::Args;
use unladen_rootwrap::Policy;
use unladen_rootwrap::audit::Switch;

use crate::messages::{self, inert};

#[derive(Args)]
pub struct Options {
    /// Whose SERVICE-rootwrap and SERVICE-rootwrap-daemon: cinder, manila, neutron...
    #[arg(value_parser = |name: &str| anyhow::Ok(name.trim_end_matches("-rootwrap").to_owned()))]
    service: String,

    /// Where they are [default: the system's directories of programs, or else PATH]
    #[arg(long)]
    dir: Option<PathBuf>,

    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn install(options: Options) -> anyhow::Result<ExitCode> {
    let ours =
        std::env::current_exe().context("cannot find unladen's own directory")?.with_file_name("");
    let switch =
        Switch::install(&options.service, options.dir.as_deref(), &ours).map_err(Error::msg)?;
    let conf = Path::new("/etc").join(&options.service).join("rootwrap.conf");
    // Only root can be sure of reading it.
    if std::fs::File::open(&conf).is_ok() {
        let refusal = || {
            format!(
                "every command would be refused (see unladen rootwrap check {})",
                conf.display()
            )
        };
        Policy::load(&conf).with_context(refusal)?;
    }
    carry_out(&switch, options.dry_run)
}

pub fn uninstall(options: Options) -> anyhow::Result<ExitCode> {
    let switch = Switch::uninstall(&options.service, options.dir.as_deref()).map_err(Error::msg)?;
    carry_out(&switch, options.dry_run)
}

fn carry_out(switch: &Switch, is_dry_run: bool) -> anyhow::Result<ExitCode> {
    if !is_dry_run {
        switch.apply().map_err(Error::msg)?;
    }
    let lead = if is_dry_run { "would" } else { "done:" };
    messages::print(
        switch.steps.iter().map(|step| format!("{lead} {}\n", inert(step))).collect::<String>(),
    )?;
    Ok(ExitCode::SUCCESS)
}
