//! `process-storm`: time that goes to starting processes, or to passing each call to one.
//!
//! A storm is charged to the lowest program whose descendants spend their time newly born. Under
//! fakeroot there are few processes, but every `stat` and `chown` is a round trip to its daemon.

use super::Cost;
use super::advice::{Advice, Need, is_installing};
use super::claims::{Claim, Claims};
use super::job::Job;
use crate::analysis::{Follower, Image, Slice};
use crate::finding::Finding;
use crate::time::TimeKind;
use crate::units::counted;

const KIND: &str = "process-storm";

/// A process that has run for less is still being loaded, or does next to nothing.
const NEWBORN_SECONDS: f64 = 0.004;
/// About two hundred processes.
const SHORTEST_STORM: f64 = 0.2;
/// The part of a program's work that must be that of newborns.
const SHARE_OF_ALL: f64 = 0.15;
/// And unless the table names it, the part of the work of those that it starts.
const SHARE_OF_DESCENDANTS: f64 = 0.7;
/// A round trip costs the caller about as much again as it costs the daemon.
const ROUND_TRIP: f64 = 2.0;

#[derive(Default)]
pub(super) struct Storms(Claims<Totals>);

/// Of an image and those below it, but for those that have a claim.
#[derive(Clone, Copy, Default)]
struct Totals {
    seconds: f64,
    working: f64,
    newborn: f64,
    /// What its own processes did later in life. It alone does not pass to the parent.
    own: f64,
    programs: u64,
    has_conftest: bool,
}

impl Follower for Storms {
    fn spent(&mut self, slice: &Slice<'_>) {
        let totals = self.0.of(slice.image);
        totals.seconds += slice.seconds;
        if matches!(slice.kind, TimeKind::Compute | TimeKind::Disk) {
            totals.working += slice.seconds;
            if slice.thread.thread == slice.thread.process
                && slice.thread.usage.cpu_seconds < NEWBORN_SECONDS
            {
                totals.newborn += slice.seconds;
            } else {
                totals.own += slice.seconds;
            }
        }
    }

    fn retired(&mut self, image: &Image) {
        let totals = self.0.take(image);
        let has_storm = totals.newborn >= totals.working * SHARE_OF_ALL;
        // A known cure removes the whole program. The newborns' part of that is only sampled.
        let is_worth_curing = has_storm && totals.working >= SHORTEST_STORM;
        let is_worth_naming = has_storm && totals.newborn >= SHORTEST_STORM;
        let is_all_brief = totals.newborn >= (totals.working - totals.own) * SHARE_OF_DESCENDANTS;
        let is_conftest = |word: &Vec<u8>| word.starts_with(b"conftest");
        let has_conftest = totals.has_conftest || image.program.words.iter().any(is_conftest);
        let advice = Advice::about(KIND, image)
            .filter(|advice| advice.needs != Need::Autoconf || has_conftest);
        let claim = match advice {
            Some(advice) if advice.needs == Need::UserNamespaces => {
                let claim = Claim::once(image, advice, totals.working * ROUND_TRIP);
                Some(Claim { program: "fakeroot".into(), ..claim }).filter(|_| totals.working > 0.0)
            }
            Some(advice) if is_worth_curing && !advice.is_in_use(image) => {
                self.0.absorb(image);
                Some(Claim { count: totals.programs, ..Claim::once(image, advice, totals.seconds) })
            }
            _ if is_worth_naming && is_all_brief && !is_installing(image) => Some(Claim {
                count: totals.programs,
                ..Claim::once(image, Advice::general(KIND), totals.newborn)
            }),
            _ => None,
        };
        if let Some(parent) = self.0.of_parent(image).filter(|_| claim.is_none()) {
            parent.seconds += totals.seconds;
            parent.working += totals.working;
            parent.newborn += totals.newborn;
            parent.has_conftest |= has_conftest;
            parent.programs += totals.programs + 1;
        }
        self.0.pass_up(image, claim);
    }
}

impl Cost for Storms {
    fn findings(self: Box<Self>, job: &Job<'_>) -> Vec<Finding> {
        let finding = |claim: Claim| {
            let evidence = match claim.advice.needs {
                Need::UserNamespaces => "passes every stat and chown to its daemon".into(),
                _ if job.is_exact && claim.count > 0 => {
                    format!("starts {}, most of them brief", counted(claim.count, "program"))
                }
                _ => "starts many brief processes".into(),
            };
            Claim {
                seconds: claim.seconds.min(job.seconds),
                removable: claim.removable.min(job.seconds),
                ..claim
            }
            .finding(job, evidence)
        };
        self.0.into_claims().map(finding).collect()
    }
}
