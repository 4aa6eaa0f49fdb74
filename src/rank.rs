//! `unladen rank`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use clap::Args;
use maud::html;
use unladen_weigh::history::{Ranking, Saved, Total};
use unladen_weigh::time::TimeKind;
use unladen_weigh::units::{counted, number, seconds};

use crate::markdown::cell;
use crate::messages::{self, inert};
use crate::output::{Output, refuse_clashes, takes_stdout};
use crate::table::Table;
use crate::weigh::page;
use crate::weigh::wording::percent;

const COLUMNS: [&str; 6] = ["Cost", "Program", "Jobs", "Summed time", "Likely saving", "Fix"];
const MOST_ON_SCREEN: usize = 15;
const MOST_IN_FILES: usize = 50;

#[derive(Args)]
pub struct Options {
    /// What weigh --json wrote, or directories with such .json files in or below them
    #[arg(value_name = "FILE|DIR", required = true)]
    reports: Vec<PathBuf>,

    /// Write the ranking as JSON; - is standard output, and moves the report to standard error
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Write a summary in Markdown; $GITHUB_STEP_SUMMARY is added to
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,

    /// Write the ranking as one page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    let outputs = [
        ("--json", options.json.as_deref()),
        ("--markdown", options.markdown.as_deref()),
        ("--html", options.html.as_deref()),
    ];
    refuse_clashes(outputs)?;
    // As after `--json *.json`, where the option was taken for a switch.
    for (flag, path) in outputs.into_iter().filter_map(|(flag, path)| Some((flag, path?))) {
        let is_report = !takes_stdout(Some(path)) && path.is_file() && Saved::read(path).is_ok();
        ensure!(
            !is_report,
            "{flag} would replace the report {}; give it a file of its own",
            path.display()
        );
    }
    let json = options.json.as_deref().map(Output::check).transpose()?;
    let markdown = options.markdown.as_deref().map(Output::summary).transpose()?;
    let page = options.html.as_deref().map(Output::check).transpose()?;
    let ranking = Ranking::of(&options.reports)?;
    ranking.skipped.iter().for_each(|why| messages::notice(format_args!("passed over: {why}")));
    ensure!(
        ranking.jobs > 0,
        "there is no report to rank; save some with unladen weigh --json FILE.json"
    );
    let kinds =
        time(&ranking).map(|(kind, _, share)| format!("{} {}", kind.name(), percent(share)));
    let mut text = format!(
        "{}\nTheir time went to: {}.\n",
        overview(&ranking),
        Vec::from_iter(kinds).join(", ")
    );
    if !ranking.findings.is_empty() {
        text += &format!("\n{}", Table::new(COLUMNS, rows(&ranking, MOST_ON_SCREEN)).aligned());
    }
    messages::report(&text, outputs.into_iter().any(|(_, path)| takes_stdout(path)))?;
    json.map(|output| output.write_json(&ranking)).transpose()?;
    markdown.map(|output| output.write(|out| write_markdown(out, &ranking))).transpose()?;
    page.map(|output| output.write(|out| write_page(out, &ranking))).transpose()?;
    Ok(ExitCode::SUCCESS)
}

fn overview(ranking: &Ranking) -> String {
    let skipped = match ranking.skipped.len() {
        0 => String::new(),
        count => format!(" Passed over: {}.", counted(count as u64, "file")),
    };
    format!("{} took {} in all.{skipped}", counted(ranking.jobs, "job"), seconds(ranking.seconds))
}

/// Each kind with its seconds and its share, the longest first.
fn time(ranking: &Ranking) -> impl Iterator<Item = (TimeKind, f64, f64)> {
    let mut kinds = Vec::from_iter(
        ranking.time.iter().map(|(&kind, &time)| (kind, time, time / ranking.seconds)),
    );
    kinds.sort_by(|a, b| b.1.total_cmp(&a.1));
    kinds.into_iter().filter(|(.., share)| *share >= 0.001)
}

fn rows(ranking: &Ranking, most: usize) -> impl Iterator<Item = [String; 6]> {
    ranking.findings.iter().take(most).map(|total: &Total| {
        let saving = |time| {
            format!("{} ({})", seconds(time), percent(time / ranking.seconds.max(time).max(1e-9)))
        };
        [
            total.kind.clone(),
            total.program.clone().unwrap_or_default(),
            number(total.jobs),
            seconds(total.seconds),
            total.likely_saving_seconds.map_or("-".into(), saving),
            total.remedy.clone().unwrap_or_default(),
        ]
    })
}

fn write_markdown(out: &mut dyn Write, ranking: &Ranking) -> io::Result<()> {
    writeln!(out, "\n### unladen rank\n\n{}\n\n| Time in | | |\n|---|--:|--:|", overview(ranking))?;
    for (kind, time, share) in time(ranking) {
        writeln!(out, "| {} | {} | {} |", kind.name(), seconds(time), percent(share))?;
    }
    writeln!(out, "\n| {} |\n|---|---|--:|--:|--:|---|", COLUMNS.join(" | "))?;
    for [kind, program, jobs, time, saving, fix] in rows(ranking, MOST_IN_FILES) {
        writeln!(
            out,
            "| {} | {} | {jobs} | {time} | {saving} | {} |",
            cell(&kind),
            cell(&program),
            cell(&fix)
        )?;
    }
    Ok(())
}

fn write_page(out: &mut dyn Write, ranking: &Ranking) -> io::Result<()> {
    let body = html! {
        p { (overview(ranking)) }
        h2 { "Where the time went" }
        table #time { @for (kind, time, share) in time(ranking) { (page::time_row(kind, time, share, "")) } }
        h2 { "What the jobs paid for" }
        table #ranking {
            thead { tr { @for column in &COLUMNS[..5] { th { (column) } } } }
            @for (row, total) in rows(ranking, MOST_IN_FILES).zip(&ranking.findings) {
                tbody {
                    tr { @for text in &row[..5] { td { (inert(text)) } } }
                    tr { td colspan="5" { div.details {
                        ul { li { "worst in " (inert(&total.worst)) } }
                        div {
                            @if let Some(remedy) = &total.remedy { pre { (inert(remedy)) } }
                            p { (inert(&total.advice)) }
                        }
                    } } }
                }
            }
        }
    };
    crate::html::write(out, "unladen rank", &counted(ranking.jobs, "job"), page::STYLE, body)
}
