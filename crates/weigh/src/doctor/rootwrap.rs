//! The Python rootwraps that are installed, and what each takes to start.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use unladen_host::{Context, Error};

use super::Outcome;
use crate::compare::statistics::median;
use crate::costs::Host;
use crate::costs::wrapper::{self, ROOTWRAP_ADVICE, rootwrap_remedy};
use crate::finding::Finding;
use crate::probe::{repeat, silent, time, try_within, within};
use crate::this_host::ThisHost;
use crate::units::seconds;

const MOST_PROGRAMS: usize = 6;
const SECONDS_FOR_ALL: f64 = 1.3;

pub(super) fn check() -> Result<Outcome, Error> {
    let programs = within(0.4, "cannot look for rootwrap", || Ok(installed()))?;
    let timeout = SECONDS_FOR_ALL / programs.len().clamp(1, MOST_PROGRAMS) as f64;
    let mut outcome = Outcome::default();
    for (name, path) in programs.into_iter().take(MOST_PROGRAMS) {
        let attempt = format!("cannot time {}", path.display());
        // With no command it loads its modules, refuses, and runs nothing.
        let start = || time(|| silent(&path).status()).advise(&attempt, "check its #! line");
        let (how_long, time) =
            match try_within(timeout, &attempt, || repeat(3, timeout / 4.0, start)) {
                Ok(Some(times)) => (seconds(median(&times)), median(&times)),
                Ok(None) => (format!("over {}", seconds(timeout)), timeout),
                Err(error) => {
                    outcome.facts.push(error.to_string());
                    outcome.is_inconclusive = true;
                    continue;
                }
            };
        let evidence =
            format!("{}takes {how_long} to start Python, for each command", history(&path));
        outcome.facts.push(format!("{name} {evidence}"));
        outcome.findings.push(finding(name, time, evidence));
    }
    if outcome.facts.is_empty() {
        outcome.facts.push("no Python rootwrap is installed".into());
    }
    Ok(outcome)
}

/// By name. Of two with one name, that which a shell would run.
fn installed() -> BTreeMap<String, PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories =
        std::env::split_paths(&path).chain(["/usr/local/bin".into(), "/usr/bin".into()]);
    let entries = directories.filter(|path| path.is_absolute()).flat_map(std::fs::read_dir);
    let mut found = BTreeMap::new();
    for path in entries.flatten().flatten().map(|entry| entry.path()).chain(remembered()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if name.ends_with("-rootwrap") && is_python_script(&path) {
            found.entry(name).or_insert(path);
        }
    }
    found
}

/// Those that `rootwrap install` has switched outside the usual directories.
fn remembered() -> impl Iterator<Item = PathBuf> {
    let links = std::fs::read_dir("/var/lib/unladen-rootwrap").into_iter().flatten().flatten();
    links.flat_map(|link| std::fs::read_link(link.path()))
}

/// By the files that `rootwrap install` leaves beside a wrapper.
fn history(wrapper: &Path) -> &'static str {
    let has = |extension| wrapper.with_added_extension(extension).symlink_metadata().is_ok();
    if has("unladen-trial") {
        "is on trial, and "
    } else if has("before-unladen") || remembered().any(|path| path == wrapper) {
        "has gone back to Python since it was switched, and "
    } else {
        ""
    }
}

fn is_python_script(path: &Path) -> bool {
    let mut start = Vec::new();
    path.is_file()
        && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
        && File::open(path).and_then(|file| file.take(1024).read_to_end(&mut start)).is_ok()
        && start.starts_with(b"#!")
        // pip puts a long path on the second line.
        && String::from_utf8_lossy(&start).lines().take(2).any(|line| line.contains("python"))
}

fn finding(name: String, time: f64, evidence: String) -> Finding {
    let remedy = rootwrap_remedy(&name);
    let first = if ThisHost::default().has_native_rootwrap() {
        ""
    } else {
        "first install unladen-rootwrap beside unladen; "
    };
    let advice =
        format!("{first}{ROOTWRAP_ADVICE}; a service that uses its rootwrap daemon gains far less");
    Finding {
        program: Some(name),
        ..Finding::new(wrapper::KIND, evidence, remedy, advice).once(time)
    }
}
