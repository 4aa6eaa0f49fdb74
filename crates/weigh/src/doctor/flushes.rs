//! How long a small flush takes in one directory.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use unladen_host::{Context, Error};

use super::Outcome;
use crate::compare::statistics::median;
use crate::finding::{Directory, Finding};
use crate::probe::{repeat, time, try_within};
use crate::units::seconds;

/// Not far above what it costs to skip one.
const NEGLIGIBLE_SECONDS: f64 = 50e-6;
/// How long new flushes are started for, and how long all of them are waited for.
const LONGEST_SECONDS: f64 = 0.5;
const TIMEOUT: f64 = LONGEST_SECONDS + 1.0;

pub(super) fn check(directory: &Path) -> Result<Outcome, Error> {
    let attempt = format!("cannot time flushes in {}", directory.display());
    if unladen_job::has_outer_run() {
        return Err("an outer run may be skipping them").advise(attempt, "start doctor outside it");
    }
    let times = try_within(TIMEOUT, &attempt, || {
        measure(directory).advise(&attempt, "choose another with --dir")
    })?;
    let path = directory.display().to_string();
    let (usual, fact) = match times {
        Some(times) => {
            let usual = median(&times);
            let slowest = times.iter().copied().fold(0.0, f64::max);
            let spread =
                format!("the median of {}, with the slowest {}", times.len(), seconds(slowest));
            (usual, format!("flushing 4 KiB in {path} takes {}: {spread}", seconds(usual)))
        }
        None => {
            (TIMEOUT - LONGEST_SECONDS, format!("flushing 4 KiB in {path} has taken over a second"))
        }
    };
    let advice = "only jobs that flush often gain, and unladen weigh shows which do";
    let finding = Finding {
        directories: vec![Directory { path, count: Some(1), seconds: usual }],
        ..Finding::new(
            crate::costs::flush::KIND,
            fact.clone(),
            "unladen run --flush defer -- COMMAND",
            advice,
        )
        .once(usual)
    };
    let findings = Vec::from_iter((usual >= NEGLIGIBLE_SECONDS).then_some(finding));
    Ok(Outcome { facts: vec![fact], findings, ..Outcome::default() })
}

fn measure(directory: &Path) -> io::Result<Vec<f64>> {
    let mut file = nameless_file(directory)?;
    repeat(51, LONGEST_SECONDS, || {
        file.write_all(&[1; 4096]).and_then(|()| time(|| file.sync_all()))
    })
}

fn nameless_file(directory: &Path) -> io::Result<File> {
    match rustix::fs::open(
        directory,
        OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC,
        Mode::WUSR,
    ) {
        // As on NFS, where the file has a name for a moment.
        Err(rustix::io::Errno::OPNOTSUPP) => {
            let path = directory.join(format!(".unladen-doctor.{}", std::process::id()));
            File::create_new(&path).and_then(|file| std::fs::remove_file(&path).map(|()| file))
        }
        opened => Ok(opened?.into()),
    }
}
