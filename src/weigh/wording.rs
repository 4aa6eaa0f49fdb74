//! What the terminal, the summary and the page all say. None of it is escaped yet.

use unladen_weigh::units::{counted, number, seconds};
use unladen_weigh::{Finding, Kind, Weighing};

pub const COLUMNS: [&str; 5] = ["Cost", "Program", "Count", "Summed time", "Likely saving"];

const MOST_RANKED: usize = 10;
/// The part of the job's time below which a finding is left to the JSON.
const SMALLEST_RANKED: f64 = 0.005;
/// The part of the job's time from which a remedy outside the plan is pointed out.
const WORTH_A_CHANGE: f64 = 0.02;
/// Not worth anyone's change, however short the job.
const TRIFLING_SECONDS: f64 = 0.02;

/// Holds none of the job's own text.
pub fn overview(weighing: &Weighing) -> String {
    let signals = &weighing.signals;
    let mut text = format!(
        "The job took {}, with {} and {}",
        seconds(weighing.seconds),
        counted(weighing.processes, "process"),
        counted(signals.total, "signal"),
    );
    if let Some((name, &count)) = signals.by_name.iter().max_by_key(|(_, count)| **count) {
        let how_many = if count == signals.total { String::new() } else { number(count) + " " };
        text += &format!(" ({how_many}{name})");
    }
    match weighing.status() {
        status if status.success() => text + ".",
        status => format!("{text}, and failed ({status}). This is what it paid for until then."),
    }
}

/// The findings worth reading, and a sentence about any others.
pub fn ranked(weighing: &Weighing) -> (Vec<&Finding>, Option<String>) {
    let time = |finding: &Finding| finding.seconds.unwrap_or(0.0);
    let mut shown = Vec::new();
    let mut others = Vec::new();
    for finding in &weighing.findings {
        let saves_nothing = finding.likely_saving_seconds.is_some_and(|s| s < time(finding) / 10.0);
        let is_trifling = time(finding) < weighing.seconds * SMALLEST_RANKED
            || (saves_nothing && time(finding) < TRIFLING_SECONDS);
        // A sweep that is cheap here can be ruinous in a container.
        let is_worth_reading = !is_trifling || finding.kind == Kind::Sweep;
        let has_room = shown.len() < MOST_RANKED;
        if is_worth_reading && has_room { &mut shown } else { &mut others }.push(finding);
    }
    let rest = (!others.is_empty()).then(|| {
        let count = counted(others.len() as u64, "small finding");
        let total = seconds(others.into_iter().map(time).sum());
        format!("Not shown: {count}, of {total} in all; see --json.")
    });
    (shown, rest)
}

/// One for each of the [`COLUMNS`].
pub fn cells(finding: &Finding, weighing: &Weighing) -> [String; 5] {
    let saving = finding.likely_saving_seconds.map(|saving| part_of_job(saving, weighing));
    [
        Some(finding.kind.name().into()),
        finding.program.clone(),
        finding.count.map(number),
        finding.seconds.map(seconds),
        saving,
    ]
    .map(|cell| cell.unwrap_or_else(|| "unknown".into()))
}

fn part_of_job(time: f64, weighing: &Weighing) -> String {
    format!("{} ({:.0}%)", seconds(time), (100.0 * time / weighing.seconds).min(100.0))
}

/// What was seen, one fact to a line.
pub fn evidence(finding: &Finding) -> Vec<String> {
    let directories = finding.directories.iter().map(|directory| {
        let count = counted(directory.count, "flush");
        format!("{} for {count} in {}", seconds(directory.seconds), directory.path)
    });
    let limits = finding.at_limits.iter().map(|at| {
        format!(
            "would take about {} at a container's limit of {}",
            seconds(at.seconds),
            number(at.limit)
        )
    });
    [finding.evidence.clone()].into_iter().chain(directories).chain(limits).collect()
}

/// A last sentence with none of the job's text, and the command that it introduces.
pub fn conclusion(weighing: &Weighing) -> (String, Option<&str>) {
    let Some(run) = weighing.run.as_deref() else { return (without_a_plan(weighing), None) };
    let Some(comparison) = &weighing.comparison else {
        let saving = part_of_job(weighing.likely_saving_seconds, weighing);
        return (format!("Estimated saving: {saving}, with"), Some(run));
    };
    let estimate = format!("Estimated saving: {}.", seconds(weighing.likely_saving_seconds));
    let measured = comparison.baseline_seconds - comparison.planned_seconds;
    let gap = seconds(measured.abs());
    let speedup = comparison.speedup;
    match (comparison.significant, measured > 0.0) {
        (true, true) => {
            (format!("{estimate} Measured: {gap} ({speedup:.2}× as fast), with"), Some(run))
        }
        (true, false) => {
            (format!("{estimate} Measured: {gap} slower, so there is nothing to gain"), None)
        }
        (false, is_faster) => {
            let sign = if is_faster { "" } else { "-" };
            (format!("{estimate} Measured: {sign}{gap}, which could be noise, with"), Some(run))
        }
    }
}

fn without_a_plan(weighing: &Weighing) -> String {
    let outside = weighing.findings.iter().filter(|finding| finding.kind != Kind::Flush);
    let saving: f64 = outside.filter_map(|finding| finding.likely_saving_seconds).sum();
    if saving < f64::max(weighing.seconds * WORTH_A_CHANGE, TRIFLING_SECONDS) {
        return "There is nothing to gain".into();
    }
    let saving = part_of_job(saving, weighing);
    format!("The listed fixes would save about {saving}. From unladen run there is nothing to gain")
}
