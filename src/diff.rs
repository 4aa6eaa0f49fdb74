//! `unladen diff`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use unladen_weigh::history::{Change, Difference, Saved};
use unladen_weigh::units::{cores, seconds};

use crate::markdown::cell;
use crate::messages;
use crate::output::{Output, refuse_clashes, takes_stdout};
use crate::table::Table;

const MOST_SHOWN: usize = 10;
/// A change of a smaller part of the longer run is left to the JSON.
const SMALLEST_SHOWN: f64 = 0.01;

#[derive(Args)]
pub struct Options {
    /// What weigh --json wrote for the earlier run
    #[arg(value_name = "OLD.json")]
    old: PathBuf,

    /// And for the later one
    #[arg(value_name = "NEW.json")]
    new: PathBuf,

    /// Write the changes as JSON; - is standard output, and moves the report to standard error
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Write a summary in Markdown; $GITHUB_STEP_SUMMARY is added to
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    let outputs =
        [("--json", options.json.as_deref()), ("--markdown", options.markdown.as_deref())];
    for report in [("OLD.json", Some(&*options.old)), ("NEW.json", Some(&options.new))] {
        refuse_clashes(outputs.into_iter().chain([report]))?;
    }
    let difference = Difference::between(&Saved::read(&options.old)?, &Saved::read(&options.new)?);
    let json = options.json.as_deref().map(Output::check).transpose()?;
    let markdown = options.markdown.as_deref().map(Output::summary).transpose()?;
    let mut text = overview(&difference) + "\n";
    for (heading, changes) in sections(&difference) {
        text += &format!("\n{}", Table::new(heading, changes).aligned());
    }
    messages::report(&text, outputs.into_iter().any(|(_, path)| takes_stdout(path)))?;
    json.map(|output| output.write_json(&difference)).transpose()?;
    markdown.map(|output| output.write(|out| write_markdown(out, &difference))).transpose()?;
    Ok(ExitCode::SUCCESS)
}

/// Holds none of the jobs' own text.
fn overview(difference: &Difference) -> String {
    let Difference { old_seconds: old, new_seconds: new, .. } = *difference;
    let way = if new >= old { "more" } else { "less" };
    let mut text = format!(
        "The new run took {}, which is {} {way} than the old one's {}.",
        seconds(new),
        seconds((new - old).abs()),
        seconds(old)
    );
    if let Some((old, new)) = difference.old_cores.zip(difference.new_cores) {
        text += &format!(
            "\nIt used {:.1} of {}, and the old one {:.1} of {}.",
            new.used,
            cores(new.available),
            old.used,
            cores(old.available)
        );
    }
    for (which, has_failed) in [("old", difference.old_failed), ("new", difference.new_failed)] {
        if has_failed {
            text += &format!("\nThe {which} run failed, so it may have done less.");
        }
    }
    if !difference.is_whole {
        text += "\nA report of an earlier release does not divide its time, so only the findings are compared.";
    }
    text
}

type Section = ([&'static str; 5], Vec<[String; 5]>);

fn sections(difference: &Difference) -> Vec<Section> {
    let smallest = difference.old_seconds.max(difference.new_seconds) * SMALLEST_SHOWN;
    let section = |title, changes: &[Change]| {
        let large =
            changes.iter().filter(|change| change.growth().abs() >= smallest).take(MOST_SHOWN);
        let time = |time| if time == 0.0 { "-".into() } else { seconds(time) };
        let rows = large.map(|change| {
            let growth = format!(
                "{}{}",
                if change.growth() > 0.0 { '+' } else { '-' },
                seconds(change.growth().abs())
            );
            [
                change.kind.clone(),
                change.program.clone().unwrap_or_default(),
                time(change.old_seconds),
                time(change.new_seconds),
                growth,
            ]
        });
        ([title, "Program", "Old", "New", "Change"], Vec::from_iter(rows))
    };
    let time = difference.is_whole.then(|| section("Time in", &difference.changes));
    time.into_iter()
        .chain([section("Cost", &difference.findings)])
        .filter(|(_, rows)| !rows.is_empty())
        .collect()
}

fn write_markdown(out: &mut dyn Write, difference: &Difference) -> io::Result<()> {
    writeln!(out, "\n### unladen diff\n\n{}", overview(difference))?;
    for (heading, rows) in sections(difference) {
        writeln!(out, "\n| {} |\n|---|---|--:|--:|--:|", heading.join(" | "))?;
        for [kind, program, old, new, growth] in rows {
            writeln!(out, "| {} | {} | {old} | {new} | {growth} |", cell(&kind), cell(&program))?;
        }
    }
    Ok(())
}
