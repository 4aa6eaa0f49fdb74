//! From the findings to the plan that is worth running. No I/O.

use unladen_job::Plan;

use crate::costs::{Job, plan_of};
use crate::finding::{Cure, Finding};
use crate::tally::OTHERS;

/// What it costs to start a supervised run.
const LAUNCH_SECONDS: f64 = 0.006;
/// A smaller part of the job's time is too little for `compare` to show.
const SMALLEST_GAIN: f64 = 0.02;

const MOST_FINDINGS: usize = 100;

#[derive(Default)]
pub(crate) struct Prescription {
    pub plan: Plan,
    /// The line that applies it. `None` if no option is worth its cost.
    pub run: Option<String>,
    pub saving: f64,
}

pub(crate) fn prescribe(findings: &[Finding], job: &Job<'_>) -> Prescription {
    let cures = Vec::from_iter(findings.iter().filter_map(|finding| finding.cure.as_ref()));
    // Deferring covers every program at once, while each sweeper has to be worth naming.
    let gain = |of: &Cure| {
        cures.iter().filter(|(cure, _)| cure == of).map(|(_, saving)| saving).sum::<f64>()
    };
    let worthwhile =
        cures.iter().filter(|(cure, _)| gain(cure) >= job.seconds * SMALLEST_GAIN / 2.0);
    let saving = worthwhile.clone().map(|(_, saving)| saving).sum::<f64>() - LAUNCH_SECONDS;
    let plan =
        Plan { user: job.user.map(String::from), ..plan_of(worthwhile.map(|(cure, _)| cure)) };
    match (saving >= job.seconds * SMALLEST_GAIN).then(|| job.under(&plan)).flatten() {
        Some(run) => Prescription { plan, run: Some(run), saving },
        None => Prescription::default(),
    }
}

/// Adds up those past the first hundred in one finding for each kind, so that totals still hold.
pub(crate) fn shorten(findings: &mut Vec<Finding>) {
    for small in findings.split_off(findings.len().min(MOST_FINDINGS)) {
        let Some(sum) = findings[MOST_FINDINGS..].iter_mut().find(|sum| sum.kind == small.kind)
        else {
            findings.push(Finding {
                program: Some(OTHERS.into()),
                evidence: "the smaller findings of this kind".into(),
                remedy: None,
                directories: Vec::new(),
                at_limits: Vec::new(),
                ..small
            });
            continue;
        };
        let add = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(|a, b| a + b);
        sum.count = sum.count.zip(small.count).map(|(a, b)| a + b);
        sum.seconds = add(sum.seconds, small.seconds);
        sum.likely_saving_seconds = add(sum.likely_saving_seconds, small.likely_saving_seconds);
    }
}
