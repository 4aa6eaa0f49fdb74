//! `unladen-rootwrap CONF COMMAND...`

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::process::ExitCode;

use crate::program::{self, NO_COMMAND, Refusal};
use crate::run::{self, Outcome, Work};
use crate::syslog::{Level, Syslog};

const HELP: &str = "\
Run one command, if the filters that CONF names allow it

Usage: unladen-rootwrap CONF COMMAND...

Example:
  sudo unladen-rootwrap /etc/neutron/rootwrap.conf ip netns list";

/// The whole of the wrapper.
pub fn main() -> ExitCode {
    program::main(HELP, wrap)
}

fn wrap(program: &OsStr, arguments: &[OsString]) -> Result<u8, Refusal> {
    let Some((conf, words @ [_, ..])) = arguments.split_first() else {
        return Err(Refusal::new(NO_COMMAND, "No command specified"));
    };
    let policy = program::load(program, conf)?;
    program::settle(&policy.config)?;
    let log = Syslog { program, config: &policy.config };
    let allowed = program::authorize(&policy, words)
        .inspect_err(|refusal| log.send(Level::Error, || refusal.lines[0].clone()))?;
    log.executing(&allowed);
    let outcome = match run::begin(&allowed)? {
        Work::Done(outcome) => outcome,
        // Not an exec: sudo would pass on a death by signal, where callers expect 128 and more.
        Work::Start(mut command) => {
            Outcome::of(command.status().map_err(|error| run::cannot_run(&allowed, error))?)
        }
    };
    let _ = std::io::stderr().write_all(&outcome.stderr);
    Ok(outcome.exit_status())
}
