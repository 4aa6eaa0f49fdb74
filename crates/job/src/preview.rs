//! `--dry-run`: what a plan would do here, and what this host does not allow.

use std::path::PathBuf;

use rustix::process::{WaitOptions, waitpid};
use unladen_host::channel::fork_with_channel;
use unladen_host::{Context, Error, Result, size};
use unladen_sys::signal;

use crate::decision::{Decision, Settings};
use crate::launch;
use crate::limits::Limits;
use crate::plan::{Flush, Plan, Store};

/// What a plan comes to on this host.
#[derive(Debug)]
pub struct Preview {
    /// What would be done, in order.
    pub steps: Vec<String>,
    /// What the user would be told before the job starts.
    pub notices: Vec<String>,
    /// Why the job would not start.
    pub obstacles: Vec<Error>,
}

/// Checks `plan`, and rehearses it in child processes with no job. Needs a process with one thread.
pub fn preview(plan: &Plan) -> Preview {
    let Decision { settings, notices, mut obstacles } = Decision::on_this_host(plan);
    if obstacles.is_empty() {
        obstacles.extend(rehearse(&settings).err());
        if !obstacles.is_empty() && !settings.scratch.is_empty() && !settings.needs_user_namespace {
            // The scratch comes first, and its failure may have hidden another.
            let rest = Settings { scratch: Vec::new(), ..settings.clone() };
            obstacles.extend(rehearse(&rest).err().filter(|error| *error != obstacles[0]));
        }
    }
    Preview { steps: steps(&settings), notices, obstacles }
}

fn rehearse(settings: &Settings) -> Result<()> {
    const ATTEMPT: &str = "cannot rehearse the plan";
    signal::make_children_waitable();
    let (child, channel) =
        fork_with_channel::<(), _>(|parent| parent.send(&launch::rehearse(settings)))
            .context(ATTEMPT)?;
    let outcome = channel.receive().ok_or("it was killed").context(ATTEMPT);
    let _ = waitpid(Some(child), WaitOptions::empty());
    outcome?
}

fn steps(settings: &Settings) -> Vec<String> {
    let mut steps = Vec::new();
    for scratch in &settings.scratch {
        let capacity = scratch.size.map(|bytes| format!(" of {}", size::show(bytes)));
        steps.push(format!(
            "{} {} with {} scratch{}, and throw away what the job writes there",
            if scratch.copy { "copy and cover" } else { "cover" },
            scratch.path.display(),
            match &scratch.store {
                Store::Nbd(_) => "a storage server's".into(),
                store => format!("a {store}"),
            },
            capacity.unwrap_or_default(),
        ));
    }
    if !settings.real.is_empty() {
        let mut real = settings.real.clone();
        real.sort();
        real.dedup_by(|inner, outer| inner.starts_with(outer));
        steps.push(format!("leave {} real", listed(&real)));
    }
    let layering = &settings.layering;
    for setup in &settings.setups {
        let pull = layering.registry.as_ref().map(|registry| format!(", pull it from {registry}"));
        let user = settings.setup_user().map(|user| format!(" as user {}", user.uid.as_raw()));
        steps.push(format!(
            "reuse a layer{}, or make{} one by running{}: {}",
            pull.unwrap_or_default(),
            if layering.push { " and push" } else { "" },
            user.unwrap_or_default(),
            setup.command.display()
        ));
    }
    match settings.flush {
        Flush::Keep => {}
        Flush::Defer => steps.push("defer flushes: skip those that would succeed".into()),
        Flush::Drop => steps.push("drop every flush in the kernel".into()),
    }
    if settings.outer_flush.is_some() {
        steps.push("leave flushes to the outer run, which skips them".into());
    }
    if !settings.keep_flush.is_empty() {
        steps.push(format!("keep flushes real under {}", listed(&settings.keep_flush)));
    }
    if !settings.sweepers.is_empty() {
        steps.push(format!("shorten the sweeps of {}", settings.sweepers.join(", ")));
    }
    if let Some(kept) = &settings.close_fds_except {
        let kept: String = kept.iter().map(|number| format!("{number}, ")).collect();
        steps.push(format!(
            "close inherited descriptors, except {kept}the standard streams, jobservers, \
             LISTEN_FDS and /dev/fd/N arguments"
        ));
    }
    steps.push(match settings.limits {
        Some(Limits { soft, hard }) => format!("set the open-files limits to {soft}:{hard}"),
        None => "leave the open-files limits as they are".into(),
    });
    if let Some(owners) = settings.owners {
        steps.push(format!(
            "enter a user namespace with an owner of its own from {owners}, where root loses its \
             host-wide powers: it cannot make device nodes, mount disks or /proc, change the \
             host's mounts, or set up the network"
        ));
    }
    if let Some(user) = &settings.user {
        steps.push(format!("become user {}, group {}", user.uid.as_raw(), user.gid.as_raw()));
    }
    steps.push(match settings.needs_supervision() || settings.is_init {
        true => "start the job, and stay to supervise it".into(),
        false => "exec the job, with nothing to supervise".into(),
    });
    if !settings.keep.is_empty() {
        steps.push(format!("copy out and flush {}", listed(&settings.keep)));
    }
    if settings.keep_on_failure {
        steps.push("hold the scratch if the job fails".into());
    }
    if settings.flushes_everything() {
        steps.push("really flush every filesystem at the end".into());
    } else if settings.flushes_at_end() {
        steps.push("really flush what was skipped, by the end".into());
    }
    steps
}

fn listed(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", ")
}
