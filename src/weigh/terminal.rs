//! The report on standard error. No line starts with the job's text, which a CI runner might obey.

use unladen_weigh::Weighing;

use super::wording::{self, COLUMNS};
use crate::messages::{self, EMPHASIS, inert};

pub fn ranking(weighing: &Weighing) -> String {
    let mut lines = vec![String::new(), wording::overview(weighing), String::new()];
    let (findings, rest) = wording::ranked(weighing);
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
        lines.extend(wording::evidence(finding).iter().map(|fact| format!("    {}", inert(fact))));
        lines.extend(messages::remedy(finding).chain([String::new()]));
    }
    lines.extend(rest.map(|rest| rest + "\n"));
    lines.join("\n")
}

pub fn conclusion(weighing: &Weighing) -> String {
    match wording::conclusion(weighing) {
        (sentence, Some(run)) => format!("{sentence}\n{EMPHASIS}{}{EMPHASIS:#}", inert(run)),
        (sentence, None) => format!("{EMPHASIS}{sentence}{EMPHASIS:#}"),
    }
}
