//! The report as one page.

mod lane;
mod picture;

use std::io::{self, Write};

use maud::{Markup, html};
use unladen_weigh::{Finding, Weighing};

use super::wording::{self, COLUMNS};
use crate::messages::inert;

const STYLE: &str = include_str!("style.css");

pub fn write(out: &mut dyn Write, weighing: &Weighing) -> io::Result<()> {
    let (sentence, run) = wording::conclusion(weighing);
    let (findings, rest) = wording::ranked(weighing);
    let body = html! {
        p { (wording::overview(weighing)) }
        @for notice in &weighing.notices { p.notice { "Note: " (inert(notice)) } }
        section #conclusion {
            p { (sentence) }
            @if let Some(run) = run { pre { (inert(run)) } }
        }
        @if !findings.is_empty() {
            h2 { "What it paid for" }
            table #ranking {
                thead { tr { @for column in COLUMNS { th { (column) } } } }
                @for finding in findings { (rows_of(finding, weighing)) }
            }
        }
        @if let Some(rest) = rest { p.aside { (rest) } }
        (picture::render(weighing))
    };
    crate::html::write(out, "unladen weigh", &weighing.command, STYLE, body)
}

fn rows_of(finding: &Finding, weighing: &Weighing) -> Markup {
    html! {
        tbody class=(finding.kind.name()) {
            tr { @for cell in wording::cells(finding, weighing) { td { (inert(cell)) } } }
            tr { td colspan=(COLUMNS.len()) { div.details {
                ul { @for fact in wording::evidence(finding) { li { (inert(fact)) } } }
                div {
                    @if let Some(remedy) = &finding.remedy { pre { (inert(remedy)) } }
                    p { (inert(&finding.advice)) }
                }
            } } }
        }
    }
}
