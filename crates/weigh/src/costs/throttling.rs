//! `throttling`: being ready to run, but out of CPU quota.

use super::Cost;
use super::job::Job;
use crate::analysis::Follower;
use crate::finding::Finding;
use crate::manager::Manager;
use crate::time::TimeKind;
use crate::units::cores;

pub(crate) const KIND: &str = "throttling";

/// The division of the time has all that there is to know.
#[derive(Default)]
pub(super) struct Throttling;

impl Follower for Throttling {}

impl Cost for Throttling {
    fn findings(self: Box<Self>, job: &Job<'_>) -> Vec<Finding> {
        let seconds = job.time[TimeKind::Throttled as usize];
        let finding = |quota| Finding {
            seconds: Some(seconds),
            likely_saving_seconds: Some(seconds),
            ..about_quota(quota, job.cpus, &job.manager)
        };
        job.quota.filter(|_| seconds > 0.0).map(finding).into_iter().collect()
    }
}

/// A finding with no figures, for a `quota` of so many cores.
pub(crate) fn about_quota(quota: f64, cpus: usize, manager: &Manager) -> Finding {
    let remedy = match manager {
        Manager::Docker => format!("docker run --cpus {cpus}"),
        Manager::Podman => format!("podman run --cpus {cpus}"),
        Manager::Kubernetes => format!("resources: {{limits: {{cpu: {cpus}}}}}"),
        Manager::Service(_) | Manager::Shell => format!("CPUQuota={cpus}00%"),
    };
    let evidence = format!("a CPU quota allows {} of the {cpus} that jobs see", cores(quota));
    let advice = "raise the quota; if you cannot, size jobs by it and not by nproc";
    Finding::new(KIND, evidence, remedy, advice)
}
