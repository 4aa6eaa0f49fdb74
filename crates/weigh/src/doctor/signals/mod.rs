//! Whether containers that share the kernel's count of pending signals slow or starve each other.

mod container;

use serde::{Deserialize, Serialize};
use unladen_host::Error;

use self::container::{Container, Owner, Task};
use super::Outcome;
use crate::compare::statistics::{differ, median};
use crate::finding::Finding;
use crate::probe::within;

const KIND: &str = "shared-accounting";

const ROUNDS: usize = 7;
const SIGNALLING_SECONDS: f64 = 1.2;
const MOST_CONTAINERS: usize = 64;
/// A smaller loss in a microbenchmark is none in a job.
const SMALLEST_LOSS: f64 = 0.1;

/// How many signals one job holds, and how many another is then allowed beyond what else is pending.
/// They are few, so that no other process of this user goes short.
const HELD: u64 = 128;
const WANTED: u64 = 64;

const REMEDY: &str = "unladen run --own-accounting -- COMMAND";

/// How many signals a second each container sends itself: the median of several rounds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Throughput {
    /// How many did so at once.
    pub containers: usize,
    /// With one owner for them all.
    pub shared: f64,
    /// With an owner each. `None` without the privilege for that.
    pub separate: Option<f64>,
}

/// The rate of every round.
#[derive(Default, Serialize, Deserialize)]
struct Rates {
    containers: usize,
    shared: Vec<f64>,
    separate: Vec<f64>,
}

pub(super) fn check_throughput(table: &mut Vec<Throughput>) -> Result<Outcome, Error> {
    let rates = within(2.5, "cannot time signals", measure_throughput)?;
    table.extend(rates.iter().map(|rates| Throughput {
        containers: rates.containers,
        shared: median(&rates.shared),
        separate: (!rates.separate.is_empty()).then(|| median(&rates.separate)),
    }));
    Ok(rates.last().map(judge_throughput).unwrap_or_default())
}

fn measure_throughput() -> Result<Vec<Rates>, Error> {
    // More containers than CPUs would only take turns.
    let most = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_CONTAINERS);
    let start =
        |owner| (0..most).map(|_| Container::start(owner, None)).collect::<Result<Vec<_>, _>>();
    let shared = start(Owner::Shared)?;
    let separate = start(Owner::Separate).unwrap_or_default();
    let counts = (0..).map(|power| 1 << power).take_while(|&count| count < most).chain([most]);
    let mut table: Vec<_> =
        counts.map(|containers| Rates { containers, ..Rates::default() }).collect();
    let seconds = SIGNALLING_SECONDS / (2 * ROUNDS * table.len()) as f64;
    for round in 0..ROUNDS {
        for rates in &mut table {
            let mut sides = [(&shared, &mut rates.shared), (&separate, &mut rates.separate)];
            sides.rotate_left(round % 2);
            for (containers, rounds) in sides.into_iter().filter(|(all, _)| !all.is_empty()) {
                let containers = &containers[..rates.containers];
                containers
                    .iter()
                    .for_each(|container| container.begin(Task::SignalFor { seconds }));
                let sent = containers.iter().map(Container::finish).sum::<Result<u64, _>>()?;
                rounds.push(sent as f64 / seconds / containers.len() as f64);
            }
        }
    }
    Ok(table)
}

fn judge_throughput(Rates { containers, shared, separate }: &Rates) -> Outcome {
    if shared.contains(&0.0) || separate.contains(&0.0) {
        return Outcome::inconclusive("a container could queue no signal; check ulimit -i");
    } else if *containers == 1 {
        return Outcome::fine("on one CPU, no two containers count at once");
    } else if separate.is_empty() {
        return Outcome::inconclusive(
            "there are no separate owners to compare with; see --own-accounting below",
        );
    }
    let loss = 1.0 - median(shared) / median(separate);
    let way = if loss > 0.0 { "fewer" } else { "more" };
    let fact = format!(
        "{containers} containers each send {:.0}% {way} signals with a shared owner",
        100.0 * loss.abs()
    );
    if loss < SMALLEST_LOSS || !differ(shared, separate) {
        return Outcome::fine(format!("{fact}, which is noise or too little to matter"));
    }
    let advice = "this is a microbenchmark, so see with unladen compare whether a real job gains";
    let findings = vec![Finding::new(KIND, fact.clone(), REMEDY, advice)];
    Outcome { facts: vec![fact], findings, ..Outcome::default() }
}

pub(super) fn check_starvation() -> Result<Outcome, Error> {
    let (shared, separate) = within(0.5, "cannot queue signals", || {
        // Twice, since another process of this user may happen to let go of its signals meanwhile.
        let shared =
            queued_beside_a_hoarder(Owner::Shared)?.min(queued_beside_a_hoarder(Owner::Shared)?);
        Ok((shared, queued_beside_a_hoarder(Owner::Separate).ok()))
    })?;
    let fact = |how: &str, queued: u64| {
        format!(
            "beside a job that has used up the limit, one with {how} queues {queued} of {WANTED} signals"
        )
    };
    let mut facts = vec![fact("the same owner", shared)];
    facts.extend(separate.map(|queued| fact("its own", queued)));
    let advice = "it matters only where jobs that queue many signals or timers run side by side";
    let finding =
        Finding::new(KIND, "one job can starve another of signals".into(), REMEDY, advice);
    Ok(Outcome {
        facts,
        findings: Vec::from_iter((shared < WANTED / 2).then_some(finding)),
        ..Outcome::default()
    })
}

fn queued_beside_a_hoarder(owner: Owner) -> Result<u64, Error> {
    let hoarder = Container::start(owner, None)?;
    let victim = Container::start(owner, Some(WANTED))?;
    hoarder.begin(Task::Queue { most: HELD });
    hoarder.finish()?;
    victim.begin(Task::Queue { most: WANTED });
    victim.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_finding(shared: [f64; 7]) -> bool {
        let separate = vec![100.0, 103.0, 97.0, 101.0, 99.0, 102.0, 98.0];
        !judge_throughput(&Rates { containers: 64, shared: shared.into(), separate })
            .findings
            .is_empty()
    }

    #[test]
    fn only_a_large_and_steady_loss_is_a_finding() {
        assert!(is_finding([33.0, 35.0, 31.0, 34.0, 32.0, 36.0, 30.0]));
        assert!(!is_finding([94.0, 95.0, 93.0, 94.5, 93.5, 96.0, 92.0]));
        assert!(!is_finding([60.0, 140.0, 70.0, 130.0, 80.0, 120.0, 85.0]));
    }
}
