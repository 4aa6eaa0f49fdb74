//! `unladen rootwrap sudoers`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use unladen_rootwrap::{Policy, audit};

use crate::messages;

const STAND_IN: &str = "rootwrap-user";

#[derive(Args)]
pub struct Options {
    /// The service's rootwrap.conf
    conf: PathBuf,

    /// Who may run the commands [default: NAME, if CONF is in /etc/NAME]
    #[arg(long)]
    user: Option<String>,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    let policy = Policy::load(&options.conf)?;
    let user = options.user.or_else(|| service_of(&options.conf));
    let made =
        audit::sudoers(&policy, user.as_deref().unwrap_or(STAND_IN)).map_err(anyhow::Error::msg)?;
    messages::print(made.text)?;
    let exact = made.exact;
    let all = made.exact + made.left_out;
    messages::notice(format_args!(
        "{exact} of {all} filters have a rule; comments list the others"
    ));
    let advice = "name the service's user with --user";
    match user {
        None => messages::notice(format_args!("the rules are for {STAND_IN}; {advice}")),
        Some(user) if !audit::is_user(&user) => {
            messages::notice(format_args!("this host has no user {user:?}; {advice}"));
        }
        Some(_) => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn service_of(conf: &Path) -> Option<String> {
    let directory = std::path::absolute(conf).ok()?.with_file_name("");
    let name = directory.strip_prefix("/etc").ok()?.to_str()?;
    Some(name.into()).filter(|_| !name.is_empty() && !name.contains('/'))
}
