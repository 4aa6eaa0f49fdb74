//! The processes that a job leaves running: listing them, and ending them.

use std::collections::HashMap;

use rustix::process::{Pid, WaitOptions, wait};
use unladen_host::procfs::Procfs;
use unladen_sys::signal;

use crate::plan::Flush;
use crate::report::Survivor;

const MOST_LISTED: usize = 100;

/// Includes children that were made with `clone` and an unusual exit signal.
pub(super) fn any_child() -> WaitOptions {
    WaitOptions::from_bits_retain(libc::__WALL as u32)
}

/// Every process that `/proc` shows, by the id of its parent.
fn by_parent() -> HashMap<u64, Vec<Survivor>> {
    let mut children: HashMap<u64, Vec<Survivor>> = HashMap::new();
    let Ok(procfs) = Procfs::open() else { return children };
    for pid in procfs.process_ids().unwrap_or_default() {
        if let Ok(status) = procfs.status(pid)
            && let Some(parent) = status.numbers("PPid").next()
        {
            let program = status.text("Name").to_owned();
            children.entry(parent).or_default().push(Survivor { pid, program });
        }
    }
    children
}

/// The descendants of this process.
pub(super) fn survivors() -> Vec<Survivor> {
    let mut children = by_parent();
    let mut survivors = Vec::new();
    let mut parents = vec![u64::from(std::process::id())];
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            parents.push(child.pid);
            survivors.push(child);
        }
    }
    survivors.truncate(MOST_LISTED);
    survivors
}

/// The children of this process's main thread.
pub(super) fn children() -> Vec<Pid> {
    let own = std::process::id();
    // Quicker than looking at every process, but not in every kernel.
    let listed = Procfs::open()
        .and_then(|procfs| procfs.read(&format!("self/task/{own}/children"), u64::MAX));
    let ids: Vec<u64> = match listed {
        Ok(list) => String::from_utf8_lossy(&list).split(' ').flat_map(str::parse).collect(),
        Err(_) => by_parent().remove(&own.into()).into_iter().flatten().map(|c| c.pid).collect(),
    };
    ids.into_iter().filter_map(|id| Pid::from_raw(id as i32)).collect()
}

/// Kills and reaps every descendant, except for the children that are `spared` and theirs.
///
/// This process must be a subreaper. Only children are signalled, whose ids cannot be reused
/// meanwhile, and their own children then become ours.
pub(super) fn kill_all_but(spared: &[Pid]) {
    loop {
        let doomed = children().into_iter().filter(|child| !spared.contains(child));
        // One that we may not signal would never be reaped.
        if doomed.filter(|&child| signal::send(child, libc::SIGKILL).is_ok()).count() == 0 {
            return;
        }
        // Any child, since a process cannot be reaped before a thread of it that we trace.
        let _ = wait(any_child());
        while let Ok(Some(_)) = wait(any_child() | WaitOptions::NOHANG) {}
    }
}

pub(super) fn warning(survivors: &[Survivor], mode: Flush) -> String {
    let mut names: Vec<_> =
        survivors.iter().map(|s| format!("{} (pid {})", s.program, s.pid)).collect();
    match names.len() {
        0 => names.push("processes that /proc does not show".into()),
        MOST_LISTED => names.push("and perhaps more".into()),
        _ => {}
    }
    let fate = match mode {
        Flush::Drop => "will always be dropped; restart them outside unladen, or use --flush defer",
        _ => "are skipped until the outer run ends",
    };
    format!("these outlive the job: {}. Their flushes {fate}", names.join(", "))
}
