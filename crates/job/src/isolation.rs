//! Keeping one command of several from reaching the process that runs them, or the real files.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use rustix::process::{Signal, WaitOptions, set_parent_process_death_signal, waitpid};
use rustix::thread::{CapabilitySets, capabilities, set_capabilities};
use unladen_host::channel::fork_with_channel;
use unladen_host::mounts::Mounts;
use unladen_host::{Context, Error, Result};
use unladen_layers::Store;
use unladen_scratch::{Role, Scratches};

use crate::decision::Decision;
use crate::launch::Launch;
use crate::plan::{Layering, Plan, Scratch};
use crate::shell::shell_command;
use crate::work::Work;

/// The words that run the plan's set-ups and then `command`, as a farm with no layers would.
///
/// With `run`, the words of `unladen run`, each set-up leaves no temporary file or daemon behind.
pub fn with_setups(plan: &Plan, run: Option<&[OsString]>, command: &[OsString]) -> Vec<OsString> {
    let start = run.map_or(Vec::new(), |run| {
        let option = |place: PathBuf| {
            OsString::from_iter([
                "--scratch=".as_ref(),
                place.as_os_str(),
                ",store=memory".as_ref(),
            ])
        };
        run.iter().cloned().chain(temporary_places(plan).map(option)).chain(["--".into()]).collect()
    });
    let mut words = Vec::new();
    for setup in &plan.setup {
        let setup = [&start[..], &shell_command(&setup.command)].concat();
        let count = setup.len();
        let names = String::from_iter((1..=count).map(|number| format!(r#""${{{number}}}" "#)));
        let script = format!(r#"{names}</dev/null && shift {count} && exec "$@""#);
        words.extend(shell_command(script.as_ref()).into_iter().chain(["sh".into()]).chain(setup));
    }
    words.extend_from_slice(command);
    words
}

fn temporary_places(plan: &Plan) -> impl Iterator<Item = PathBuf> {
    let scratch =
        plan.scratch.iter().filter(|scratch| !scratch.is_root()).map(|scratch| &scratch.path);
    let needed =
        scratch.chain(&plan.layering.setup_cache).filter_map(|path| path.canonicalize().ok());
    let needed = Vec::from_iter(needed.chain(std::env::current_dir()));
    // What a set-up writes among the job's own files has to stay.
    unladen_scratch::temporary_places(plan.scratch.iter().any(Scratch::is_root))
        .filter(move |place| !needed.iter().any(|path| path.starts_with(place)))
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
        // All of `/` is too much to copy, so it gets an overlay whose flushes are real. In a container
        // that has to be on the plan's own store.
        let is_in_container = || {
            Mounts::ours_if_readable()
                .containing("/".as_ref())
                .is_some_and(|it| ["overlay", "fuse.fuse-overlayfs"].contains(&&*it.kind))
        };
        let copy_of = |scratch: &Scratch| match scratch.is_root() {
            true if is_in_container() => scratch.clone(),
            is_root => Scratch { path: scratch.path.clone(), copy: !is_root, ..Scratch::default() },
        };
        let directories = Plan {
            scratch: plan.scratch.iter().map(copy_of).collect(),
            layering: Layering {
                setup_cache: plan.layering.setup_cache.clone(),
                ..Layering::default()
            },
            ..Plan::default()
        };
        let Decision { settings, obstacles, .. } = Decision::on_this_host(&directories);
        obstacles.into_iter().next().map_or(Ok(()), Err)?;
        let held = capabilities(None).context(ATTEMPT)?;
        let mut copies = unladen_scratch::Settings { role: Role::Copy, ..settings.for_scratch() };
        // These are meant to last from one run to the next.
        copies
            .real
            .extend(settings.layering.setup_cache.into_iter().filter(|cache| cache.is_dir()));
        if !plan.setup.is_empty() {
            copies.real.push(Store::create(plan.layering.layers.as_deref())?.path().into());
        }
        let mounted = Scratches::mount(&copies)?;
        if let Some(copies) = &mounted {
            copies.view().take_on()?;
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
