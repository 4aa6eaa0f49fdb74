//! The report as one page.

mod lane;
mod picture;

use std::io::{self, Write};

use maud::{Markup, html};
use unladen_weigh::time::TimeKind;
use unladen_weigh::units::seconds;
use unladen_weigh::{Finding, Weighing};

use super::wording::{self, COLUMNS};
use crate::messages::inert;

pub const STYLE: &str = include_str!("style.css");

pub fn write(out: &mut dyn Write, weighing: &Weighing) -> io::Result<()> {
    let (sentence, run) = wording::conclusion(weighing);
    let (findings, rest) = wording::ranked(weighing, wording::MOST_IN_FILES);
    let body = html! {
        p { (wording::overview(weighing)) }
        @for notice in &weighing.notices { p.notice { "Note: " (inert(notice)) } }
        section #conclusion {
            p { (sentence) }
            @if let Some(run) = run { pre { (inert(run)) } }
        }
        h2 { "Where the time went" }
        table #time {
            @for row in wording::time_rows(weighing, 8) {
                (time_row(row.kind, row.seconds, row.share, &row.programs))
            }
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
        p.aside { (wording::source(weighing)) }
    };
    crate::html::write(out, "unladen weigh", &weighing.command, STYLE, body)
}

pub fn time_row(kind: TimeKind, time: f64, share: f64, programs: &str) -> Markup {
    html! {
        tr class=(kind.name()) {
            th { (kind.name()) }
            td { (seconds(time)) }
            td { (wording::percent(share)) }
            td { div.bar style={ "width:" (100.0 * share.min(1.0)) "%" } {} }
            td { bdi { (inert(programs)) } }
        }
    }
}

fn rows_of(finding: &Finding, weighing: &Weighing) -> Markup {
    html! {
        tbody data-kind=(finding.kind) {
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
