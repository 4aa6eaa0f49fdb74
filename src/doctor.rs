//! `unladen doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use unladen_weigh::doctor::{Checkup, Throughput, Verdict};
use unladen_weigh::units::number;

use crate::messages::{self, EMPHASIS, inert};
use crate::output::{Output, takes_stdout};

const BAR_WIDTH: f64 = 40.0;

#[derive(Args)]
pub struct Options {
    /// Where to time flushes
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,

    /// Write the result as JSON; - is standard output, and moves the report to standard error
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    let output = options.json.as_deref().map(Output::reserve).transpose()?;
    let checkup = Checkup::take(&options.dir)?;
    let text = [checks(&checkup), remedies(&checkup), findings(&checkup)].concat().join("\n");
    if takes_stdout(options.json.as_deref()) {
        messages::line(text);
    } else {
        crate::messages::print(format_args!("{text}\n"))?;
    }
    output.map(|output| output.write_json(&checkup)).transpose()?;
    Ok(ExitCode::SUCCESS)
}

fn checks(checkup: &Checkup) -> Vec<String> {
    let mut lines = Vec::new();
    for check in &checkup.checks {
        let verdict = match check.verdict {
            Verdict::NoActionNeeded => "no action needed",
            Verdict::Finding => "see the findings",
            _ => "unknown",
        };
        lines.push(format!("{EMPHASIS}{}: {verdict}{EMPHASIS:#}", check.name));
        if check.name == "signal-throughput" {
            lines.extend(plot(&checkup.signal_throughput));
        }
        lines.extend(check.facts.iter().map(|fact| format!("    {}", inert(fact))));
    }
    lines
}

fn plot(table: &[Throughput]) -> Vec<String> {
    let rates = |row: &Throughput| [("shared", Some(row.shared)), ("separate", row.separate)];
    let rows = table
        .iter()
        .flat_map(|row| rates(row).map(|(owners, rate)| Some((row.containers, owners, rate?))));
    let rows: Vec<_> = rows.flatten().collect();
    let highest = rows.iter().map(|row| row.2).fold(1.0, f64::max);
    let header =
        (!rows.is_empty()).then(|| "    Containers  Owners    Signals a second, each".into());
    let bars = rows.into_iter().map(|(containers, owners, rate)| {
        let bar = "█".repeat((BAR_WIDTH * rate / highest).round() as usize);
        format!("    {containers:>10}  {owners:8}  {:>9} {bar}", number(rate as u64))
    });
    header.into_iter().chain(bars).collect()
}

fn remedies(checkup: &Checkup) -> Vec<String> {
    let mut lines =
        vec![format!("\n{EMPHASIS}What this kernel and these privileges allow{EMPHASIS:#}")];
    for alike in checkup.remedies.chunk_by(|a, b| (a.allowed, &a.notes) == (b.allowed, &b.notes)) {
        let answer = alike[0].allowed.map_or("?", |allowed| if allowed { "yes" } else { "no" });
        let commands: Vec<_> = alike.iter().map(|remedy| remedy.command).collect();
        lines.push(format!("    {answer:3}  {}", commands.join(&format!(",\n{:9}", ""))));
        lines.extend(alike[0].notes.iter().map(|note| format!("         {}", inert(note))));
    }
    lines
}

fn findings(checkup: &Checkup) -> Vec<String> {
    let is_complete = checkup.checks.iter().all(|check| check.verdict != Verdict::Unknown);
    let title = match (checkup.findings.is_empty(), is_complete) {
        (true, true) => "No findings: no action needed",
        (true, false) => "No findings, but not every check could be made",
        (false, _) => "Findings, costliest first",
    };
    let mut lines = vec![format!("\n{EMPHASIS}{title}{EMPHASIS:#}")];
    for (rank, finding) in (1..).zip(&checkup.findings) {
        let program =
            finding.program.as_ref().map(|name| format!(" in {}", inert(name))).unwrap_or_default();
        lines.push(format!("{rank:>2}  {}{program}: {}", finding.kind, inert(&finding.evidence)));
        lines.extend(messages::remedy(finding.remedy.as_deref(), &finding.advice));
    }
    lines
}
