//! Allowed commands that the daemon carries out itself, where `native_commands` is on.
//!
//! The filters have had their say before anything here is called. `grammar` recognises a command
//! without I/O. Whatever it does not, and whatever fails before anything has changed, is left to the
//! real program, which then gives its own message.
//!
//! Only a spare thread ever enters a namespace, and it ends there.

mod grammar;
mod namespaces;
mod netlink;
mod requests;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::process::{Child, Command};

use self::grammar::Operation;
use crate::filter::ROOT;
use crate::policy::Allowed;
use crate::run::{self, Outcome, on_spare_thread};

pub enum Begun {
    Done(Outcome),
    Started(Child),
}

type Start<'a> = &'a (dyn Fn(Command) -> io::Result<Child> + Sync);

/// `None` if nothing was done.
pub fn attempt(allowed: &Allowed, start: Start<'_>) -> Option<Begun> {
    if allowed.user() != ROOT || !allowed.environment().is_empty() {
        return None;
    }
    let Some((name, inner)) = grammar::in_namespace(allowed.argv()) else {
        return perform(grammar::operation(allowed.argv())?).ok().map(Begun::Done);
    };
    // Only then has a filter allowed the inner program.
    if !allowed.is_chained {
        return None;
    }
    on_spare_thread(|| enter_and_run(name, allowed, inner, start)).ok()
}

fn enter_and_run(
    name: &str,
    allowed: &Allowed,
    inner: &[OsString],
    start: Start<'_>,
) -> io::Result<Begun> {
    namespaces::enter(name)?;
    match grammar::operation(inner) {
        // These would act on the mounts of the copy that ip makes.
        Some(Operation::AddNamespace(_) | Operation::DeleteNamespace(_)) => {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Some(operation) => return perform(operation).map(Begun::Done),
        None if grammar::ignores_mounts(inner) => {}
        None => namespaces::mount_own_sys(name)?,
    }
    start(run::command(allowed, inner)).map(Begun::Started)
}

/// After an error, nothing has changed.
fn perform(operation: Operation<'_>) -> io::Result<Outcome> {
    match operation {
        Operation::AddNamespace(name) => namespaces::add(name).map(|()| Outcome::default()),
        Operation::DeleteNamespace(name) => namespaces::delete(name).map(|()| Outcome::default()),
        Operation::Network(change) => requests::make(&change),
        Operation::Sysctl { key, value } => {
            let path = format!("/proc/sys/{}", key.replace('.', "/"));
            File::options().write(true).open(path)?.write_all(format!("{value}\n").as_bytes())?;
            Ok(Outcome { stdout: format!("{key} = {value}\n").into(), ..Outcome::default() })
        }
    }
}
