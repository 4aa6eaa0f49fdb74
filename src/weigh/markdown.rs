//! The summary for a CI system's page.

use std::io::{self, Write};

use unladen_weigh::Weighing;
use unladen_weigh::units::seconds;

use super::wording::{self, COLUMNS};
use crate::markdown::{block, cell, shortened, span};

pub fn write(out: &mut dyn Write, weighing: &Weighing) -> io::Result<()> {
    writeln!(out, "\n### unladen weigh\n\n{}\n", block(&weighing.command))?;
    writeln!(out, "{}\n", wording::overview(weighing))?;
    writeln!(out, "| Time in | | | Programs |\n|---|--:|--:|---|")?;
    for row in wording::time_rows(weighing, 5) {
        let share = wording::percent(row.share).replace('<', "&lt;");
        writeln!(
            out,
            "| {} | {} | {share} | {} |",
            row.kind.name(),
            seconds(row.seconds),
            cell(&row.programs)
        )?;
    }
    writeln!(out, "\nPhases: {}\n", span(&wording::phases(weighing).join(" → ")))?;
    for notice in &weighing.notices {
        writeln!(out, "> {}\n", span(notice))?;
    }
    let (findings, rest) = wording::ranked(weighing, wording::MOST_IN_FILES);
    if !findings.is_empty() {
        writeln!(out, "| | {} |\n|--:|---|---|--:|--:|--:|", COLUMNS.join(" | "))?;
    }
    for (rank, finding) in (1..).zip(&findings) {
        let mut cells = wording::cells(finding, weighing);
        cells[1] = cell(&cells[1]);
        writeln!(out, "| {rank} | {} |", cells.join(" | "))?;
    }
    for (rank, finding) in (1..).zip(&findings) {
        let program =
            finding.program.as_ref().map(|name| format!(" in {}", span(name))).unwrap_or_default();
        writeln!(out, "\n**{rank}. {}**{program}\n", finding.kind)?;
        for fact in wording::evidence(finding) {
            writeln!(out, "    {}", shortened(&fact))?;
        }
        writeln!(out, "\n{}", finding.remedy.as_deref().map(block).unwrap_or_default())?;
        writeln!(out, "\nNote: {}", span(&finding.advice))?;
    }
    if let Some(rest) = rest {
        writeln!(out, "\n{rest}")?;
    }
    writeln!(out, "\n{}", wording::source(weighing))?;
    match wording::conclusion(weighing) {
        (sentence, Some(run)) => writeln!(out, "\n**{sentence}**\n\n{}", block(run)),
        (sentence, None) => writeln!(out, "\n**{sentence}**"),
    }
}
