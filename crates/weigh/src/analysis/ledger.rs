//! The totals of a job's time, by kind and by program.

use crate::tally::{OTHERS, Tally};
use crate::time::{TimeKind, TimeShare};

/// Of one kind. The rest are added up in one more.
const MOST_LISTED: usize = 50;

#[derive(Default)]
pub(super) struct Ledger([Tally<Entry>; TimeKind::ALL.len()]);

#[derive(Default)]
struct Entry {
    seconds: f64,
    waiter: Option<String>,
}

impl Ledger {
    /// An empty `program` is none.
    pub fn add(&mut self, kind: TimeKind, program: &str, daemon: Option<&str>, seconds: f64) {
        let entry = self.0[kind as usize].of(daemon.unwrap_or(program));
        entry.seconds += seconds;
        if daemon.is_some() && entry.waiter.is_none() {
            entry.waiter = Some(program.into());
        }
    }

    /// The longest first.
    pub fn into_shares(self) -> Vec<TimeShare> {
        let longest_first = |a: &TimeShare, b: &TimeShare| b.seconds.total_cmp(&a.seconds);
        let mut all = Vec::new();
        for (kind, tally) in TimeKind::ALL.into_iter().zip(self.0) {
            let share = |(name, Entry { seconds, waiter }): (String, Entry)| TimeShare {
                kind,
                program: Some(name).filter(|name| !name.is_empty()),
                seconds,
                waiter,
            };
            let (mut rest, mut named): (Vec<_>, Vec<_>) = tally
                .into_iter()
                .map(share)
                .partition(|share| share.program.as_deref() == Some(OTHERS));
            named.sort_by(longest_first);
            rest.extend(named.drain(MOST_LISTED.min(named.len())..));
            let seconds = rest.iter().map(|share| share.seconds).sum();
            all.append(&mut named);
            all.extend(
                (!rest.is_empty()).then(|| share((OTHERS.into(), Entry { seconds, waiter: None }))),
            );
        }
        all.sort_by(longest_first);
        all
    }
}
