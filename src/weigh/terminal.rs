//! The report on standard error. No line starts with the job's text, which a CI runner might obey.

use std::io::IsTerminal;

use unladen_weigh::Weighing;
use unladen_weigh::units::seconds;

use super::wording::{self, COLUMNS};
use crate::messages::{self, EMPHASIS, inert};

const BAR_WIDTH: f64 = 20.0;
/// So that the report fits on one screen.
const MOST_FINDINGS: usize = 5;
const MOST_FACTS: usize = 2;

pub fn report(weighing: &Weighing) -> String {
    let mut lines = vec![String::new(), wording::overview(weighing), String::new()];
    for row in wording::time_rows(weighing, 4) {
        let bar = "█".repeat((row.share * BAR_WIDTH).round() as usize);
        let line = format!(
            "    {:11} {:>8} {:>4}  {bar:20}  {}",
            row.kind.name(),
            seconds(row.seconds),
            wording::percent(row.share),
            inert(row.programs)
        );
        lines.push(line.trim_end().into());
    }
    if let phases @ [_, _, ..] = &wording::phases(weighing)[..] {
        lines.push(format!("\nPhases: {}", inert(phases.join(" → "))));
    }
    lines.push(String::new());
    let (findings, rest) = wording::ranked(weighing, MOST_FINDINGS);
    let rows: Vec<_> =
        findings.iter().map(|one| wording::cells(one, weighing).map(inert)).collect();
    let header = COLUMNS.map(String::from);
    let [a, b, c, d, e] = std::array::from_fn(|column| {
        rows.iter().chain([&header]).map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let aligned = |[kind, program, count, time, saving]: &[String; 5]| {
        format!("{kind:a$}  {program:b$}  {count:>c$}  {time:>d$}  {saving:>e$}")
    };
    lines.extend((!rows.is_empty()).then(|| format!("    {}", aligned(&header))));
    for (rank, (finding, row)) in (1..).zip(findings.iter().zip(&rows)) {
        lines.push(format!("{EMPHASIS}{rank:>2}  {}{EMPHASIS:#}", aligned(row)));
        lines.extend(
            wording::evidence(finding)
                .iter()
                .take(MOST_FACTS)
                .map(|fact| format!("    {}", inert(fact))),
        );
        let remedy = finding.remedy.as_ref().map(|remedy| shown(remedy, weighing));
        lines.extend(messages::remedy(remedy.as_deref(), &finding.advice));
    }
    lines.extend((!rows.is_empty()).then(String::new));
    lines.extend(rest);
    lines.push(wording::source(weighing).into());
    lines.join("\n")
}

/// The job's arguments are for the user who typed them, and not for a log that CI publishes.
fn shown(remedy: &str, weighing: &Weighing) -> String {
    let is_private = std::io::stderr().is_terminal() && std::env::var_os("CI").is_none();
    if is_private { weighing.with_arguments(remedy) } else { remedy.into() }
}

pub fn conclusion(weighing: &Weighing) -> String {
    match wording::conclusion(weighing) {
        (sentence, Some(run)) => {
            format!("{sentence}\n{EMPHASIS}{}{EMPHASIS:#}", inert(shown(run, weighing)))
        }
        (sentence, None) => format!("{EMPHASIS}{sentence}{EMPHASIS:#}"),
    }
}
