//! A CPU quota that is below the number of cores, by which many tools size themselves.

use std::path::Path;

use unladen_host::cgroup::{self, CpuQuota};
use unladen_host::{Context, Error};

use super::Outcome;
use crate::costs::throttling::about_quota;
use crate::manager::Manager;
use crate::units::cores;

pub(super) fn check() -> Result<Outcome, Error> {
    const ATTEMPT: &str = "cannot read the CPU quota";
    let groups = std::fs::read_to_string("/proc/self/cgroup").context(ATTEMPT)?;
    let cpus = rustix::thread::sched_getaffinity(None).context(ATTEMPT)?.count() as usize;
    Ok(
        match CpuQuota::of(&groups, Path::new(cgroup::ROOT))
            .filter(|quota| quota.cores < cpus as f64)
        {
            Some(quota) => {
                let finding = about_quota(quota.cores, cpus, &Manager::of_group(&quota.directory));
                Outcome { findings: vec![finding.clone()], ..Outcome::fine(finding.evidence) }
            }
            None => {
                Outcome::fine(format!("no CPU quota keeps jobs from their {}", cores(cpus as f64)))
            }
        },
    )
}
