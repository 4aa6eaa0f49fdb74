//! The summary for a CI system's page.
//!
//! The job's text is always in code, where no link, mention or markup is made of it.

use std::io::{self, Write};

use unladen_weigh::Weighing;

use super::wording::{self, COLUMNS};
use crate::messages::inert;

/// So that a summary stays far below the 1 MiB that GitHub takes.
const MOST_CHARACTERS: usize = 4000;

pub fn write(out: &mut dyn Write, weighing: &Weighing) -> io::Result<()> {
    writeln!(out, "\n### unladen weigh\n\n{}\n", block(&weighing.command))?;
    writeln!(out, "{}\n", wording::overview(weighing))?;
    for notice in &weighing.notices {
        writeln!(out, "> {}\n", span(notice))?;
    }
    let (findings, rest) = wording::ranked(weighing);
    if !findings.is_empty() {
        writeln!(out, "| | {} |\n|--:|---|---|--:|--:|--:|", COLUMNS.join(" | "))?;
    }
    for (rank, finding) in (1..).zip(&findings) {
        let mut cells = wording::cells(finding, weighing);
        cells[1] = span(&cells[1]).replace('|', r"\|");
        writeln!(out, "| {rank} | {} |", cells.join(" | "))?;
    }
    for (rank, finding) in (1..).zip(&findings) {
        let program = span(finding.program.as_deref().unwrap_or("unknown"));
        writeln!(out, "\n**{rank}. {}** in {program}\n", finding.kind.name())?;
        for fact in wording::evidence(finding) {
            writeln!(out, "    {}", shortened(&fact))?;
        }
        writeln!(out, "\nFix ({}):\n", finding.advice.replace('_', r"\_"))?;
        writeln!(out, "{}", finding.remedy.as_deref().map(block).unwrap_or_default())?;
    }
    if let Some(rest) = rest {
        writeln!(out, "\n{rest}")?;
    }
    match wording::conclusion(weighing) {
        (sentence, Some(run)) => writeln!(out, "\n**{sentence}**\n\n{}", block(run)),
        (sentence, None) => writeln!(out, "\n**{sentence}**"),
    }
}

fn shortened(text: &str) -> String {
    let text = inert(text);
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}

/// More backticks than `text` has in a row.
fn fence(text: &str, fewest: usize) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(fewest.max(longest + 1))
}

fn span(text: &str) -> String {
    let text = shortened(text);
    let fence = fence(&text, 1);
    let pad = if text.contains('`') { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}

fn block(command: &str) -> String {
    let command = shortened(command);
    let fence = fence(&command, 3);
    format!("{fence}sh\n{command}\n{fence}")
}
