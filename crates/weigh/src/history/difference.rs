//! Why one run took longer than another.

use std::collections::BTreeMap;

use serde::Serialize;

use super::saved::Saved;
use crate::time::Cores;

/// Serialised, it is the document that `unladen diff --json` writes.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    schema: u32,
    /// The first job's wall-clock time.
    pub old_seconds: f64,
    /// The second's.
    pub new_seconds: f64,
    /// The first job's cores, if its report has them.
    pub old_cores: Option<Cores>,
    /// The second's.
    pub new_cores: Option<Cores>,
    /// Whether the first job failed, and so did only a part of its work.
    pub old_failed: bool,
    /// And the second.
    pub new_failed: bool,
    /// Whether both reports divide all of their time. If not, `changes` are those of `findings`.
    pub is_whole: bool,
    /// By kind of time and program, the largest first.
    pub changes: Vec<Change>,
    /// By kind of cost and program, the largest first.
    pub findings: Vec<Change>,
}

/// One part of the time, in both runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    /// A kind of time, or of cost.
    pub kind: String,
    /// As in the reports.
    pub program: Option<String>,
    /// 0 if the first run did not have it.
    pub old_seconds: f64,
    /// 0 if the second did not.
    pub new_seconds: f64,
}

impl Change {
    /// Positive if the second run took longer.
    pub fn growth(&self) -> f64 {
        self.new_seconds - self.old_seconds
    }
}

type Part = ((String, Option<String>), f64);

impl Difference {
    /// From `old` to `new`.
    pub fn between(old: &Saved, new: &Saved) -> Self {
        let findings = changes([old, new].map(|saved| {
            let parts = saved
                .findings
                .iter()
                .map(|one| ((one.kind.clone(), one.program.clone()), one.seconds.unwrap_or(0.0)));
            parts.collect()
        }));
        let times = old.time.as_ref().zip(new.time.as_ref()).map(|(old, new)| {
            changes([old, new].map(|shares| {
                shares
                    .iter()
                    .map(|share| ((share.kind.name().into(), share.program.clone()), share.seconds))
                    .collect()
            }))
        });
        Self {
            schema: 1,
            old_seconds: old.seconds,
            new_seconds: new.seconds,
            old_cores: old.cores,
            new_cores: new.cores,
            old_failed: old.has_failed(),
            new_failed: new.has_failed(),
            is_whole: times.is_some(),
            changes: times.unwrap_or_else(|| findings.clone()),
            findings,
        }
    }
}

fn changes(runs: [Vec<Part>; 2]) -> Vec<Change> {
    let mut both = BTreeMap::<_, [f64; 2]>::new();
    for (side, parts) in runs.into_iter().enumerate() {
        parts.into_iter().for_each(|(key, seconds)| both.entry(key).or_default()[side] += seconds);
    }
    let change = |((kind, program), [old_seconds, new_seconds]): (_, [f64; 2])| Change {
        kind,
        program,
        old_seconds,
        new_seconds,
    };
    let mut changes =
        Vec::from_iter(both.into_iter().map(change).filter(|change| change.growth() != 0.0));
    changes.sort_by(|a, b| b.growth().abs().total_cmp(&a.growth().abs()));
    changes
}
