//! The report as one page.

mod lane;
mod picture;

use std::io::{self, Write};

use unladen_weigh::{Finding, Weighing};

use super::wording::{self, COLUMNS};
use crate::html::{self, Text};

const STYLE: &str = include_str!("style.css");

pub fn write(out: &mut dyn Write, weighing: &Weighing) -> io::Result<()> {
    html::start(out, "unladen weigh", &weighing.command, STYLE)?;
    writeln!(out, "<p>{}</p>", wording::overview(weighing))?;
    for notice in &weighing.notices {
        writeln!(out, r#"<p class="notice">Note: {}</p>"#, Text(notice))?;
    }
    let (sentence, run) = wording::conclusion(weighing);
    let run = run.map(|run| format!("<pre>{}</pre>", Text(run))).unwrap_or_default();
    writeln!(out, r#"<section id="conclusion"><p>{sentence}</p>{run}</section>"#)?;
    write_ranking(out, weighing)?;
    picture::write(out, weighing)?;
    html::end(out)
}

fn write_ranking(out: &mut dyn Write, weighing: &Weighing) -> io::Result<()> {
    let (findings, rest) = wording::ranked(weighing);
    if !findings.is_empty() {
        let header = COLUMNS.map(|column| format!("<th>{column}</th>")).concat();
        writeln!(out, "<h2>What it paid for</h2>")?;
        writeln!(out, r#"<table id="ranking"><thead><tr>{header}</tr></thead>"#)?;
        findings.iter().try_for_each(|finding| write_finding(out, finding, weighing))?;
        writeln!(out, "</table>")?;
    }
    rest.iter().try_for_each(|rest| writeln!(out, r#"<p class="aside">{rest}</p>"#))
}

fn write_finding(out: &mut dyn Write, finding: &Finding, weighing: &Weighing) -> io::Result<()> {
    let cells = wording::cells(finding, weighing).map(|cell| format!("<td>{}</td>", Text(&cell)));
    writeln!(out, r#"<tbody class="{}"><tr>{}</tr>"#, finding.kind.name(), cells.concat())?;
    write!(out, r#"<tr><td colspan="{}"><div class="details"><ul>"#, COLUMNS.len())?;
    for fact in wording::evidence(finding) {
        write!(out, "<li>{}</li>", Text(&fact))?;
    }
    let remedy = finding.remedy.as_ref().map(|remedy| format!("<pre>{}</pre>", Text(remedy)));
    let remedy = remedy.unwrap_or_default();
    let advice = Text(&finding.advice);
    writeln!(out, "</ul><div>{remedy}<p>{advice}</p></div></div></td></tr></tbody>")
}
