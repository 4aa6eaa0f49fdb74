//! `unladen rootwrap install`, `refresh` and `uninstall`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Error, ensure};
use clap::Args;
use unladen_rootwrap::Policy;
use unladen_rootwrap::audit::{Installation, Switch};

use crate::messages::{self, inert};

#[derive(Args)]
pub struct Options {
    /// Whose SERVICE-rootwrap and SERVICE-rootwrap-daemon: cinder, manila, neutron...
    #[arg(value_parser = service_name)]
    service: String,

    /// Where they are [default: the system's directories of programs, or else PATH]
    #[arg(long)]
    dir: Option<PathBuf>,

    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct InstallOptions {
    #[command(flatten)]
    place: Options,

    /// Let the original go on deciding and running, and only log where ours would differ
    #[arg(long)]
    trial: bool,
}

#[derive(Args)]
pub struct RefreshOptions {
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn service_name(word: &str) -> anyhow::Result<String> {
    Ok(word.trim_end_matches("-rootwrap").into())
}

pub fn install(InstallOptions { place, trial }: InstallOptions) -> anyhow::Result<ExitCode> {
    let wanted = Installation { service: place.service, directory: place.dir, is_trial: trial };
    let switch = plan(&wanted)?;
    if conf_of(&wanted).try_exists().is_ok_and(|exists| !exists) {
        messages::notice(format_args!(
            "there is no {}, so no filter was checked; run unladen rootwrap check on the file that sudoers names",
            conf_of(&wanted).display()
        ));
    }
    carry_out(&switch, place.dry_run)
}

fn conf_of(wanted: &Installation) -> PathBuf {
    Path::new("/etc").join(&wanted.service).join("rootwrap.conf")
}

/// One service's trouble does not hold up the others. It says nothing where all is well, since a
/// package manager runs it.
pub fn refresh(options: RefreshOptions) -> anyhow::Result<ExitCode> {
    let refresh = |installation: &Installation| {
        let mut switch = plan(installation)?;
        switch.steps.retain(|step| step.is_change());
        carry_out(&switch, options.dry_run)
    };
    let all = Installation::all();
    let failed = all.iter().filter(|one| {
        refresh(one).map_err(|error| messages::error(format_args!("{error:#}"))).is_err()
    });
    let failed = Vec::from_iter(failed.map(|one| &*one.service));
    ensure!(failed.is_empty(), "the wrappers of {} stay as they are", failed.join(" and "));
    Ok(ExitCode::SUCCESS)
}

fn plan(wanted: &Installation) -> anyhow::Result<Switch> {
    let ours =
        std::env::current_exe().context("cannot find unladen's own directory")?.with_file_name("");
    let switch = Switch::install(wanted, &ours).map_err(Error::msg)?;
    let conf = conf_of(wanted);
    // Only root can be sure of reading it.
    if !wanted.is_trial && std::fs::File::open(&conf).is_ok() {
        let refusal = || {
            format!(
                "every command would be refused (see unladen rootwrap check {})",
                conf.display()
            )
        };
        Policy::load(&conf).with_context(refusal)?;
    }
    Ok(switch)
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
