//! The kinds of cost. Each is a module that follows the job's events, and then gives its findings.
//!
//! None does any I/O. To add one, write its module and list it in [`Costs::new`]. What to do about a
//! particular program goes in the table of [`advice`].

pub(crate) mod advice;
mod claims;
mod directories;
pub(crate) mod flush;
mod idle_cores;
pub(crate) mod interface_dump;
mod job;
mod process_storm;
pub(crate) mod setup;
mod sleep;
pub(crate) mod sweep;
#[cfg(test)]
mod tests;
pub(crate) mod throttling;
mod trigger;
pub(crate) mod wrapper;

pub(crate) use self::job::{Host, Job, plan_of};
use crate::analysis::{Follower, Image, Slice};
use crate::event::Action;
use crate::finding::Finding;

pub(crate) trait Cost: Follower + Send {
    fn findings(self: Box<Self>, job: &Job<'_>) -> Vec<Finding>;
}

pub(crate) struct Costs(Vec<Box<dyn Cost>>);

impl Costs {
    pub fn new() -> Self {
        Self(vec![
            Box::<sweep::Sweeps>::default(),
            Box::<flush::Flushes>::default(),
            Box::<wrapper::Wrappers>::default(),
            Box::<interface_dump::Dumps>::default(),
            Box::<setup::Setups>::default(),
            Box::<trigger::Triggers>::default(),
            Box::<sleep::Sleeps>::default(),
            Box::<idle_cores::IdleCores>::default(),
            Box::<throttling::Throttling>::default(),
            Box::<process_storm::Storms>::default(),
        ])
    }

    /// The greatest saving first. Those that claim none follow by their time, and idle cores last.
    pub fn findings(self, job: &Job<'_>) -> Vec<Finding> {
        let mut findings: Vec<_> = self.0.into_iter().flat_map(|cost| cost.findings(job)).collect();
        let rank = |finding: &Finding| {
            let saving = finding.likely_saving_seconds.unwrap_or(0.0);
            let time = if finding.kind == idle_cores::KIND {
                -1.0
            } else {
                finding.seconds.unwrap_or(0.0)
            };
            [saving, time]
        };
        findings.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));
        findings
    }
}

impl Follower for Costs {
    fn executed(&mut self, image: &Image) {
        self.0.iter_mut().for_each(|cost| cost.executed(image));
    }

    fn did(&mut self, image: &Image, time: f64, action: &Action) {
        self.0.iter_mut().for_each(|cost| cost.did(image, time, action));
    }

    fn spent(&mut self, slice: &Slice<'_>) {
        self.0.iter_mut().for_each(|cost| cost.spent(slice));
    }

    fn retired(&mut self, image: &Image) {
        self.0.iter_mut().for_each(|cost| cost.retired(image));
    }
}
