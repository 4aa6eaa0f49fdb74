//! The Python rootwraps that are installed, and what each takes to start.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use unladen_job::Error;
use unladen_job::internal::Context;

use super::Outcome;
use super::probe::{repeat, silent, time, within};
use crate::compare::statistics::median;
use crate::finding::{Finding, Kind};
use crate::remedies::ROOTWRAP_ADVICE;
use crate::shell;
use crate::units::seconds;

const MOST_PROGRAMS: usize = 6;

pub(super) fn check() -> Result<Outcome, Error> {
    const ATTEMPT: &str = "cannot time rootwrap";
    let measured: Vec<(String, f64)> = within(2.0, ATTEMPT, || {
        let measure = |(name, path): (String, PathBuf)| {
            // With no command it loads its modules, refuses, and runs nothing.
            let times = repeat(3, 0.15, || time(|| silent(&path).status())).context(ATTEMPT)?;
            Ok((name, median(&times)))
        };
        installed().into_iter().take(MOST_PROGRAMS).map(measure).collect()
    })?;
    let findings: Vec<_> = measured.into_iter().map(finding).collect();
    let fact =
        |one: &Finding| format!("{} {}", one.program.as_deref().unwrap_or_default(), one.evidence);
    let mut facts: Vec<_> = findings.iter().map(fact).collect();
    facts.extend(facts.is_empty().then(|| "no Python rootwrap is installed".into()));
    Ok(Outcome { facts, findings, ..Outcome::default() })
}

/// By name. Of two with one name, that which a shell would run.
fn installed() -> BTreeMap<String, PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories =
        std::env::split_paths(&path).chain(["/usr/local/bin".into(), "/usr/bin".into()]);
    let mut found = BTreeMap::new();
    for entries in directories.filter(|path| path.is_absolute()).flat_map(std::fs::read_dir) {
        for entry in entries.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.ends_with("-rootwrap") && is_python_script(&entry.path()) {
                found.entry(name).or_insert(entry.path());
            }
        }
    }
    found
}

fn is_python_script(path: &Path) -> bool {
    let mut start = Vec::new();
    path.is_file()
        && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
        && File::open(path).and_then(|file| file.take(256).read_to_end(&mut start)).is_ok()
        && String::from_utf8_lossy(&start)
            .lines()
            .next()
            .is_some_and(|line| line.starts_with("#!") && line.contains("python"))
}

fn finding((name, time): (String, f64)) -> Finding {
    let (daemon, service) = (format!("{name}-daemon"), name.trim_end_matches("-rootwrap"));
    let remedy = shell::line(["sudo", &daemon, &format!("/etc/{service}/rootwrap.conf")]);
    let evidence = format!("takes {} to start Python, for each command", seconds(time));
    Finding {
        program: Some(name),
        count: Some(1),
        seconds: Some(time),
        likely_saving_seconds: Some(time),
        ..Finding::new(Kind::Wrapper, evidence, remedy, ROOTWRAP_ADVICE)
    }
}
