//! `idle-cores`: computing on one core while others stand idle.
//!
//! Most such work cannot be spread, so it claims a saving only where a known option spreads it.

use super::Cost;
use super::advice::{Advice, Need, is_installing};
use super::claims::{Claim, Claims};
use super::job::Job;
use crate::analysis::{Follower, Image, Slice};
use crate::finding::Finding;
use crate::tally::Tally;
use crate::time::TimeKind;
use crate::units::cores;

pub(super) const KIND: &str = "idle-cores";

/// A program that computes alone for less of its time is using several cores already.
const MOSTLY: f64 = 0.8;
/// A job that keeps more of its cores busy has little to gain from the rest.
const WELL_USED: f64 = 0.6;
const SHORTEST_SECONDS: f64 = 0.3;
/// Fewer are likely the lines of one recipe.
const FEWEST_CHILDREN: u32 = 4;
const LONG_RUN_SECONDS: f64 = 4.0;

#[derive(Default)]
pub(super) struct IdleCores {
    claims: Claims<Totals>,
    alone: Tally<f64>,
}

/// Of an image and all that it starts.
#[derive(Default)]
struct Totals {
    computing: f64,
    alone: f64,
    in_children: f64,
    longest_child: f64,
    children: u32,
}

impl Follower for IdleCores {
    fn spent(&mut self, slice: &Slice<'_>) {
        if slice.kind == TimeKind::Compute {
            let totals = self.claims.of(slice.image);
            totals.computing += slice.seconds;
            if slice.sharers == 1 {
                totals.alone += slice.seconds;
                *self.alone.of(slice.image.name()) += slice.seconds;
            }
        }
    }

    fn retired(&mut self, image: &Image) {
        let totals = self.claims.take(image);
        if let Some(parent) = self.claims.of_parent(image) {
            parent.computing += totals.computing;
            parent.alone += totals.alone;
            parent.children += u32::from(totals.alone > 0.0);
            parent.in_children += totals.alone;
            parent.longest_child = parent.longest_child.max(totals.alone);
        }
        let is_serial = totals.alone >= f64::max(totals.computing * MOSTLY, SHORTEST_SECONDS);
        let advice = Advice::about(KIND, image)
            .filter(|advice| is_serial && !advice.is_in_use(image) && !is_installing(image));
        let is_divisible = |advice: &&Advice| match advice.needs {
            Need::Children => totals.children >= FEWEST_CHILDREN,
            Need::LongRun => totals.alone >= LONG_RUN_SECONDS,
            _ => true,
        };
        let claim = advice.filter(is_divisible).map(|advice| {
            // No number of cores shortens the longest child.
            let spread = totals.in_children - totals.longest_child;
            let removable = if advice.needs == Need::Children { spread } else { totals.alone };
            Claim { removable, ..Claim::once(image, advice, totals.alone) }
        });
        let claim = claim.filter(|claim| claim.removable > claim.seconds * (1.0 - MOSTLY));
        if claim.is_some() {
            self.claims.absorb(image);
        }
        self.claims.pass_up(image, claim);
    }
}

impl Cost for IdleCores {
    fn findings(self: Box<Self>, job: &Job<'_>) -> Vec<Finding> {
        let available = job.cores.available;
        if available < 2.0 {
            return Vec::new();
        }
        let evidence = || format!("computes on one of {}", cores(available));
        let cured = self.claims.into_claims().map(|claim| {
            let removable = claim.removable.min(claim.seconds * (1.0 - 1.0 / available));
            Claim { removable, ..claim }.finding(job, evidence())
        });
        let mut findings = Vec::from_iter(cured);
        let longest = self.alone.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let is_worth_saying = |(_, seconds): &(String, f64)| {
            findings.is_empty()
                && job.cores.used < available * WELL_USED
                && *seconds >= f64::max(job.seconds / 4.0, SHORTEST_SECONDS)
        };
        if let Some((program, seconds)) = longest.filter(is_worth_saying) {
            findings.push(Finding {
                evidence: evidence(),
                advice: "run independent steps side by side, or give this job fewer cores".into(),
                ..job.finding(KIND, program, None, seconds)
            });
        }
        findings
    }
}
