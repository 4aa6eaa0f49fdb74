//! Keeping one command of several from reaching the process that runs them, or the real files.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{Signal, WaitOptions, set_parent_process_death_signal, waitpid};
use rustix::thread::{CapabilitySets, capabilities, set_capabilities};
use unladen_host::channel::fork_with_channel;
use unladen_host::{Context, Error, Result};
use unladen_scratch::Scratches;

use crate::launch::Launch;
use crate::plan::{Plan, Scratch};
use crate::setup::Decision;
use crate::work::Work;

/// The words that run `script` in a shell.
pub fn shell_command(script: &OsStr) -> [OsString; 3] {
    ["/bin/sh".into(), "-c".into(), script.into()]
}

/// Runs `body` in a new process that leads a group, and says how that ended and what it did.
///
/// `body` execs or exits, and returns only why it could not. Signals to our group still reach it,
/// it gets the terminal if it needs that, and it is ended if we are.
pub fn run_in_own_group(body: &dyn Fn() -> Error) -> Result<(ExitStatus, Work)> {
    const ATTEMPT: &str = "cannot start a command";
    unladen_sys::signal::make_children_waitable();
    // A launch takes its whole process over.
    let (child, channel) = fork_with_channel::<(), Result<(i32, Work)>>(|parent| {
        let _ = set_parent_process_death_signal(Some(Signal::TERM));
        let report = Launch::in_own_group(body);
        parent.send(&report.map(|report| (report.status().into_raw(), report.work())));
    })
    .context(ATTEMPT)?;
    let outcome = channel.receive().ok_or("its launcher was killed").context(ATTEMPT);
    let _ = waitpid(Some(child), WaitOptions::empty());
    outcome?.map(|(wait_status, work)| (ExitStatus::from_raw(wait_status), work))
}

/// Copies of a plan's scratch directories, which this process and its children see in place of the
/// real ones. They are removed when this is dropped, or the process dies.
pub struct PrivateCopies {
    _mounted: Option<Scratches>,
}

impl PrivateCopies {
    pub fn enter(plan: &Plan) -> Result<Self> {
        const ATTEMPT: &str = "cannot copy the scratch directories";
        let directory =
            |scratch: &Scratch| Scratch { path: scratch.path.clone(), ..Scratch::default() };
        let directories =
            Plan { scratch: plan.scratch.iter().map(directory).collect(), ..Plan::default() };
        let Decision { setup, obstacles, .. } = Decision::on_this_host(&directories);
        obstacles.into_iter().next().map_or(Ok(()), Err)?;
        let held = capabilities(None).context(ATTEMPT)?;
        let mounted = Scratches::mount_copies(&setup.for_scratch())?;
        if let Some(copies) = &mounted {
            copies.view().reopen_directories()?;
            // A user namespace brings every capability, and a plan would then be taken for root's.
            let full = capabilities(None).context(ATTEMPT)?;
            let masked = CapabilitySets { effective: held.effective, ..full };
            set_capabilities(None, masked).context(ATTEMPT)?;
        }
        Ok(Self { _mounted: mounted })
    }
}

impl Drop for PrivateCopies {
    fn drop(&mut self) {
        // Removing the copies may take those capabilities.
        if let Ok(sets) = capabilities(None) {
            let _ = set_capabilities(None, CapabilitySets { effective: sets.permitted, ..sets });
        }
    }
}
