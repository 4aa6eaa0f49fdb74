//! The report as one page.

use std::io::{self, Write};

use maud::{Markup, html};
use unladen_requests::{Bucket, Command, Report};
use unladen_sys::show_size;
use unladen_weigh::units::seconds;

use super::plots;
use super::wording::{self, Section};
use crate::messages::inert;

const STYLE: &str = include_str!("style.css");

pub fn write(out: &mut dyn Write, log: &str, report: &Report) -> io::Result<()> {
    let body = html! {
        p { (wording::overview(report).join(" ")) }
        @if wording::has_requests(report) {
            @let (reason, options) = wording::conclusion(report);
            section #conclusion { p { (reason) } pre { (options) } }
            (sections(report))
        }
    };
    crate::html::write(out, "unladen disk report", log, STYLE, body)
}

fn sections(report: &Report) -> Markup {
    let requests = html! {
        div.plots {
            (histograms(report, "sizes", |command| &command.sizes, show_size))
            (histograms(report, "latencies", |command| &command.latencies, seconds))
        }
    };
    let loads = wording::busiest(report).into_iter().map(|one| (one.id.to_string(), one.requests));
    let loads = plots::bars("Requests by connection", &loads.collect::<Vec<_>>());
    let fates = wording::fates(report).map(|(fate, bytes)| (fate.replace(" unread", ""), bytes));
    let map = &report.heat_map;
    html! {
        (section("requests", &wording::requests(report), requests))
        (section("connections", &wording::connections(report), loads))
        (section("written", &wording::written(report), plots::bars("Bytes written, by fate", &fates)))
        (section("working-set", &wording::working_set(report), plots::curve(report)))
        @if !map.read.is_empty() {
            h2 { "Reads and writes, by offset and time" }
            div #heat {
                (plots::heat("written", map, &map.written))
                (plots::heat("read", map, &map.read))
            }
            p.aside { (wording::heat_scale(map.row_bytes, map.column_seconds)) }
        }
    }
}

fn histograms<Bound: Copy>(
    report: &Report,
    what: &str,
    buckets: fn(&Command) -> &[Bucket<Bound>],
    show: fn(Bound) -> String,
) -> Markup {
    let bar = |bucket: &Bucket<Bound>| (format!("≤{}", show(bucket.up_to)), bucket.count);
    html! {
        @for (action, command) in &report.commands {
            @let bars = Vec::from_iter(buckets(command).iter().map(bar));
            (plots::bars(&format!("{} {what}", action.name()), &bars))
        }
    }
}

fn section(id: &str, section: &Section, plot: Markup) -> Markup {
    let table = &section.table;
    html! {
        h2 { (section.title) }
        section.topic id=(id) {
            div {
                @if !table.rows.is_empty() {
                    table {
                        thead { tr { @for title in table.heading.iter() { th { (title) } } } }
                        @for row in &table.rows { tr { @for cell in row { td { (inert(cell)) } } } }
                    }
                }
                p { (inert(section.sentences.join(" "))) }
            }
            (plot)
        }
    }
}
