//! The report as one page.

use std::io::{self, Write};

use unladen_requests::{Bucket, Command, Report};
use unladen_sys::show_size;
use unladen_weigh::units::seconds;

use super::plots;
use super::wording::{self, Section};
use crate::html::{self, Text};
use crate::table::Table;

const STYLE: &str = include_str!("style.css");

pub fn write(out: &mut dyn Write, log: &str, report: &Report) -> io::Result<()> {
    html::start(out, "unladen disk report", log, STYLE)?;
    writeln!(out, "<p>{}</p>", wording::overview(report).join(" "))?;
    if wording::has_requests(report) {
        let (reason, options) = wording::conclusion(report);
        writeln!(out, r#"<section id="conclusion"><p>{reason}</p><pre>{options}</pre></section>"#)?;
        write_sections(out, report)?;
    }
    html::end(out)
}

fn write_sections(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let sizes = histograms(report, "sizes", |command| &command.sizes, show_size);
    let latencies = histograms(report, "latencies", |command| &command.latencies, seconds);
    let requests = format!(r#"<div class="plots">{sizes}{latencies}</div>"#);
    write_section(out, "requests", &wording::requests(report), &requests)?;
    let loads = wording::busiest(report).into_iter().map(|one| (one.id.to_string(), one.requests));
    let loads = plots::bars("Requests by connection", &loads.collect::<Vec<_>>());
    write_section(out, "connections", &wording::connections(report), &loads)?;
    let fates = wording::fates(report).map(|(fate, bytes)| (fate.replace(" unread", ""), bytes));
    write_section(
        out,
        "written",
        &wording::written(report),
        &plots::bars("Bytes written, by fate", &fates),
    )?;
    write_section(out, "working-set", &wording::working_set(report), &plots::curve(report))?;
    let map = &report.heat_map;
    if !map.read.is_empty() {
        writeln!(out, r#"<h2>Reads and writes, by offset and time</h2><div id="heat">"#)?;
        writeln!(out, "{}", plots::heat("written", map, &map.written))?;
        writeln!(out, "{}</div>", plots::heat("read", map, &map.read))?;
        writeln!(
            out,
            r#"<p class="aside">{}</p>"#,
            wording::heat_scale(map.row_bytes, map.column_seconds)
        )?;
    }
    Ok(())
}

fn histograms<Bound: Copy>(
    report: &Report,
    what: &str,
    buckets: fn(&Command) -> &[Bucket<Bound>],
    show: fn(Bound) -> String,
) -> String {
    let plots = report.commands.iter().map(|(action, command)| {
        let bars = buckets(command)
            .iter()
            .map(|bucket| (format!("≤{}", show(bucket.up_to)), bucket.count));
        plots::bars(&format!("{} {what}", action.name()), &bars.collect::<Vec<_>>())
    });
    plots.collect()
}

fn write_section(out: &mut dyn Write, id: &str, section: &Section, plot: &str) -> io::Result<()> {
    writeln!(out, r#"<h2>{}</h2><section id="{id}" class="topic"><div>"#, section.title)?;
    if !section.table.rows.is_empty() {
        write_table(out, &section.table)?;
    }
    writeln!(out, "<p>{}</p></div>{plot}</section>", Text(&section.sentences.join(" ")))
}

fn write_table(out: &mut dyn Write, table: &Table) -> io::Result<()> {
    let heading: String = table.heading.iter().map(|title| format!("<th>{title}</th>")).collect();
    writeln!(out, "<table><thead><tr>{heading}</tr></thead>")?;
    for row in &table.rows {
        let cells: String = row.iter().map(|cell| format!("<td>{}</td>", Text(cell))).collect();
        writeln!(out, "<tr>{cells}</tr>")?;
    }
    writeln!(out, "</table>")
}
