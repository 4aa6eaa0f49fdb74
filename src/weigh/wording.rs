//! What the terminal, the summary and the page all say. None of it is escaped yet.

use unladen_weigh::time::{TimeKind, by_kind};
use unladen_weigh::units::{cores, counted, number, seconds};
use unladen_weigh::{Finding, Source, Weighing};

pub const COLUMNS: [&str; 5] = ["Cost", "Program", "Count", "Summed time", "Likely saving"];

pub const MOST_IN_FILES: usize = 10;
/// The part of the job's time below which a finding is left to the JSON.
const SMALLEST_RANKED: f64 = 0.02;
/// Not worth anyone's change, however short the job.
const TRIFLING_SECONDS: f64 = 0.01;
/// With no more than this part of it spent otherwise, a job is all work.
const MOST_BESIDES_WORK: f64 = 0.05;

/// Holds none of the job's own text.
pub fn overview(weighing: &Weighing) -> String {
    let mut text = format!(
        "The job {} {} and used {:.1} of {}",
        if weighing.status().is_some() { "took" } else { "was watched for" },
        seconds(weighing.seconds),
        weighing.cores.used,
        cores(weighing.cores.available),
    );
    if let Some((processes, signals)) = weighing.processes.zip(weighing.signals.total) {
        text +=
            &format!(", with {} and {}", counted(processes, "process"), counted(signals, "signal"));
        if let Some((name, &count)) =
            weighing.signals.by_name.iter().flatten().max_by_key(|(_, count)| **count)
        {
            let how_many = if count == signals { String::new() } else { number(count) + " " };
            text += &format!(" ({how_many}{name})");
        }
    }
    match weighing.status().filter(|status| !status.success()) {
        None => text + ".",
        Some(status) => {
            format!("{text}. It failed ({status}); this is what it paid for until then.")
        }
    }
}

/// How the job was watched, and what that cannot see.
pub fn source(weighing: &Weighing) -> &'static str {
    match weighing.source {
        Source::Perf if weighing.processes.is_none() => {
            "Source: /proc, and perf events for only a part of the job, so there are no counts."
        }
        Source::Perf => {
            "Source: perf events and /proc. Counts are exact and times sampled; the work of daemons is not seen."
        }
        Source::Proc => {
            "Source: /proc alone, which gives no counts, and sees neither a running thread's call nor what another user's process waits for."
        }
    }
}

/// One kind of the job's time.
pub struct TimeRow {
    pub kind: TimeKind,
    pub seconds: f64,
    pub share: f64,
    /// Its chief programs, each with its part of the whole job.
    pub programs: String,
}

/// The longest first, with up to `most` programs each. A kind with no time to speak of is left out.
pub fn time_rows(weighing: &Weighing, most: usize) -> Vec<TimeRow> {
    let totals = by_kind(&weighing.time);
    let row = |kind: TimeKind| {
        let own = weighing
            .time
            .iter()
            .filter(|one| one.kind == kind && one.seconds >= weighing.seconds / 200.0);
        let named = own.filter_map(|one| {
            let waiter =
                one.waiter.as_ref().map(|waiter| format!(" (for {waiter})")).unwrap_or_default();
            Some(format!(
                "{}{waiter} {}",
                one.program.as_ref()?,
                percent(one.seconds / weighing.seconds)
            ))
        });
        let seconds = totals[kind as usize];
        TimeRow {
            kind,
            seconds,
            share: seconds / weighing.seconds,
            programs: Vec::from_iter(named.take(most)).join(", "),
        }
    };
    let mut rows =
        Vec::from_iter(TimeKind::ALL.into_iter().map(row).filter(|row| row.share >= 0.001));
    rows.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    rows
}

pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 {
        "<1%".into()
    } else {
        format!("{:.0}%", 100.0 * share.min(1.0))
    }
}

/// Each with its length.
pub fn phases(weighing: &Weighing) -> Vec<String> {
    weighing
        .phases
        .iter()
        .map(|phase| format!("{} {}", phase.name, seconds(phase.seconds)))
        .collect()
}

/// The findings worth reading, and a sentence about any others.
pub fn ranked(weighing: &Weighing, most: usize) -> (Vec<&Finding>, Option<String>) {
    let time = |finding: &Finding| finding.seconds.unwrap_or(0.0);
    let mut shown = Vec::new();
    let mut others = Vec::new();
    for finding in &weighing.findings {
        let worth = finding.likely_saving_seconds.unwrap_or(time(finding));
        let is_trifling = worth < f64::max(weighing.seconds * SMALLEST_RANKED, TRIFLING_SECONDS);
        // A sweep that is cheap here can be ruinous in a container.
        let is_worth_reading = !is_trifling || !finding.at_limits.is_empty();
        let has_room = shown.len() < most;
        if is_worth_reading && has_room { &mut shown } else { &mut others }.push(finding);
    }
    let rest = others.iter().any(|finding| time(finding) > 0.0).then(|| {
        let count = counted(others.len() as u64, "smaller finding");
        let total = seconds(others.into_iter().map(time).sum());
        format!("Not shown: {count}, of {total} in all; see --json.")
    });
    (shown, rest)
}

/// One for each of the [`COLUMNS`].
pub fn cells(finding: &Finding, weighing: &Weighing) -> [String; 5] {
    let saving = finding.likely_saving_seconds.map(|saving| part_of_job(saving, weighing));
    [
        Some(finding.kind.into()),
        finding.program.clone(),
        finding.count.map(number),
        finding.seconds.map(seconds),
        saving,
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".into()))
}

fn part_of_job(time: f64, weighing: &Weighing) -> String {
    format!("{} ({})", seconds(time), percent(time / weighing.seconds))
}

/// What was seen, one fact to a line.
pub fn evidence(finding: &Finding) -> Vec<String> {
    let total = finding.seconds.unwrap_or(0.0);
    let directories =
        finding.directories.iter().filter(|one| one.seconds >= total / 10.0).map(|directory| {
            let count = directory.count.map(|count| format!(" for {}", counted(count, "flush")));
            format!(
                "{}{} in {}",
                seconds(directory.seconds),
                count.unwrap_or_default(),
                directory.path
            )
        });
    let limits = finding
        .at_limits
        .iter()
        .map(|at| format!("{} at {}", seconds(at.seconds), number(at.limit)));
    let limits =
        limits.reduce(|a, b| format!("at a container's limit it would take about {a}, or {b}"));
    [finding.evidence.clone()].into_iter().chain(directories).chain(limits).collect()
}

/// A last sentence with none of the job's text, and the command that it introduces.
pub fn conclusion(weighing: &Weighing) -> (String, Option<&str>) {
    let Some(run) = weighing.run.as_deref() else { return (without_a_plan(weighing), None) };
    let Some(comparison) = &weighing.comparison else {
        let saving = part_of_job(weighing.likely_saving_seconds, weighing);
        let better =
            best_fix(weighing).filter(|best| *best > 1.25 * weighing.likely_saving_seconds);
        let better = better.map(|best| {
            format!(
                "The first fix would save about {}. unladen run alone saves less.\n",
                part_of_job(best, weighing)
            )
        });
        return (
            format!("{}Estimated saving: {saving}, with", better.unwrap_or_default()),
            Some(run),
        );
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
            (format!("{estimate} Measured: {gap} slower, so do not use this plan"), None)
        }
        (false, is_faster) => {
            let sign = if is_faster { "" } else { "-" };
            (format!("{estimate} Measured: {sign}{gap}, which could be noise, with"), Some(run))
        }
    }
}

/// The saving of the first finding, if it is worth a change.
fn best_fix(weighing: &Weighing) -> Option<f64> {
    let saving = weighing.findings.first()?.likely_saving_seconds?;
    (saving >= f64::max(weighing.seconds * SMALLEST_RANKED, TRIFLING_SECONDS)).then_some(saving)
}

fn without_a_plan(weighing: &Weighing) -> String {
    if let Some(saving) = best_fix(weighing) {
        return format!("The first fix would save about {}.", part_of_job(saving, weighing));
    }
    let matters =
        |time: f64| time > f64::max(weighing.seconds * MOST_BESIDES_WORK, TRIFLING_SECONDS);
    let rows = time_rows(weighing, 0);
    let besides = Vec::from_iter(rows.iter().filter(|row| row.kind != TimeKind::Compute));
    let cost = weighing
        .findings
        .iter()
        .find(|finding| matters(finding.seconds.unwrap_or(0.0)) && finding.kind != "idle-cores");
    match (besides.first(), cost) {
        (Some(row), _) if row.kind == TimeKind::Unexplained && matters(row.seconds) => {
            format!(
                "No fix is known, but {} could not be seen; root may see more.",
                part_of_job(row.seconds, weighing)
            )
        }
        (Some(row), _) if matters(besides.iter().map(|row| row.seconds).sum()) => {
            format!(
                "No fix is known, but {} was not work: see {} above.",
                part_of_job(besides.iter().map(|row| row.seconds).sum(), weighing),
                row.kind.name()
            )
        }
        (_, Some(cost)) => format!("No fix is known, but see the {} above.", cost.kind),
        _ if weighing.has_failed() => "No cost was found before the job failed.".into(),
        _ => "There is nothing to gain".into(),
    }
}
