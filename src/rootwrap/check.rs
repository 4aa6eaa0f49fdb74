//! `unladen rootwrap check`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use unladen_rootwrap::audit::{self, BAD_CONFIGURATION, Finding, Severity};

use crate::messages::{self, inert};
use crate::output::{Output, refuse_clashes, takes_stdout};

#[derive(Args)]
pub struct Options {
    /// The service's rootwrap.conf
    conf: PathBuf,

    /// Write the findings as JSON; - is standard output, in place of the text
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    refuse_clashes([("CONF", Some(&*options.conf)), ("--json", options.json.as_deref())])?;
    let report = audit::check(&options.conf);
    let count =
        |severity| report.findings.iter().filter(|found| found.severity == severity).count();
    let [errors, warnings, differences] =
        [Severity::Error, Severity::Warning, Severity::Difference].map(count);
    if let Some(path) = &options.json {
        let finding = |Finding { severity, problem }: &Finding| {
            let file = problem.file().to_string_lossy();
            let line = problem.line();
            json!({"severity": severity, "file": file, "line": line, "message": problem.text()})
        };
        let findings: Vec<_> = report.findings.iter().map(finding).collect();
        Output::reserve(path)?
            .write_json(&json!({"schema": 1, "filters": report.filters, "findings": findings}))?;
    }
    if !takes_stdout(options.json.as_deref()) {
        let lines: String = report.findings.iter().map(line).collect();
        let filters = report.filters;
        let files = report.files;
        messages::print(format!(
            "{lines}Filters: {filters}. Files: {files}. Errors: {errors}. Warnings: {warnings}. \
             Differences from oslo.rootwrap: {differences}.\n"
        ))?;
    }
    Ok(if errors == 0 { 0 } else { BAD_CONFIGURATION }.into())
}

fn line(Finding { severity, problem }: &Finding) -> String {
    let number = problem.line().map(|line| format!(":{line}")).unwrap_or_default();
    let severity = format!("{severity:?}").to_lowercase();
    inert(format_args!("{}{number}: {severity}: {}", problem.file().display(), problem.text()))
        + "\n"
}
