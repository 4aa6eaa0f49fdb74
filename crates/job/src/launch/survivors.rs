//! The processes that a job leaves running.

use std::collections::HashMap;
use std::io;

use crate::plan::Flush;
use crate::procfs::Procfs;
use crate::report::Survivor;

const MOST_LISTED: usize = 100;

/// The descendants of this process.
pub(super) fn list() -> io::Result<Vec<Survivor>> {
    let procfs = Procfs::open()?;
    let mut children: HashMap<u64, Vec<Survivor>> = HashMap::new();
    for pid in procfs.process_ids()? {
        if let Ok(status) = procfs.status(pid)
            && let Some(parent) = status.numbers("PPid").next()
        {
            let program = status.text("Name").to_owned();
            children.entry(parent).or_default().push(Survivor { pid, program });
        }
    }
    let (mut survivors, mut parents) = (Vec::new(), vec![u64::from(std::process::id())]);
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            parents.push(child.pid);
            survivors.push(child);
        }
    }
    survivors.truncate(MOST_LISTED);
    Ok(survivors)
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
