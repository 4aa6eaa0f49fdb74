//! `unladen rootwrap report`.

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use clap::Args;
use unladen_rootwrap::audit::{Answer, Subject, Tally, Trial, log_of};
use unladen_weigh::units::{counted, seconds};

use super::install::service_name;
use crate::messages::{self, inert};
use crate::output::{Output, refuse_clashes, takes_stdout};

const DIFFERENT: u8 = 1;

#[derive(Args)]
pub struct Options {
    /// The service that is on trial
    #[arg(value_parser = service_name, required_unless_present = "log")]
    service: Option<String>,

    /// Read this log [default: /var/log/SERVICE-rootwrap-trial.jsonl]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,

    /// Write the result as JSON; - is standard output, in place of the text
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    let log = options.log.unwrap_or_else(|| log_of(&options.service.unwrap_or_default()));
    refuse_clashes([("the log", Some(&*log)), ("--json", options.json.as_deref())])?;
    let trial = File::open(&log).and_then(Trial::read).with_context(|| {
        format!("cannot read {}, which is root's, and appears with the first call after `install --trial`", log.display())
    })?;
    ensure!(trial.calls > 0, "{} holds no call of a trial", log.display());
    if let Some(path) = &options.json {
        let mut document = serde_json::to_value(&trial)?;
        document["schema"] = 1.into();
        Output::reserve(path)?.write_json(&document)?;
    }
    if !takes_stdout(options.json.as_deref()) {
        messages::print(lines(&trial).iter().map(|line| inert(line) + "\n").collect::<String>())?;
    }
    Ok(if trial.differences.is_empty() { 0 } else { DIFFERENT }.into())
}

fn lines(trial: &Trial) -> Vec<String> {
    let mut lines = Vec::from_iter(trial.differences.iter().map(difference));
    let different: u64 = trial.differences.iter().map(|tally| tally.calls).sum();
    let span = humantime::format_duration(Duration::from_secs(trial.seconds));
    let saving = seconds(trial.likely_saving_seconds.max(0.0));
    lines.push(format!(
        "Calls: {} in {span}. Differences: {different}. Switching would have saved about {saving}.",
        trial.calls
    ));
    if trial.daemon_calls > 0 {
        lines.push(format!(
            "That counts no saving for the {} to a daemon.",
            counted(trial.daemon_calls, "call")
        ));
    }
    if trial.damaged_lines > 0 {
        lines.push(format!("{} could not be read.", counted(trial.damaged_lines, "line")));
    }
    if trial.is_full {
        lines.push("The log is full, so later calls are missing; remove it to start again.".into());
    }
    lines
}

fn difference(Tally { calls, last_time, difference }: &Tally) -> String {
    let answer = |Answer { verdict, filter }: &Answer| match filter {
        Some(filter) => format!("{verdict} (filter {filter})"),
        None => verdict.clone(),
    };
    let subject = match difference.subject {
        Subject::Verdict => "the verdict".into(),
        Subject::User => "the user".into(),
        Subject::Word(number) => format!("word {number} of the command"),
        Subject::Environment => "the environment".into(),
    };
    // The library shows no year beyond 9999.
    let last = SystemTime::UNIX_EPOCH + Duration::from_secs((*last_time).min(u32::MAX.into()));
    format!(
        "{}, last at {}: {subject} differs; oslo.rootwrap: {}; unladen: {}",
        counted(*calls, "call"),
        humantime::format_rfc3339_seconds(last),
        answer(&difference.original),
        answer(&difference.ours)
    )
}
