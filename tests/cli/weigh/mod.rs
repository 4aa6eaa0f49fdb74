//! `unladen weigh`.

pub mod attach;
pub mod detection;
pub mod history;
pub mod job;
pub mod outputs;
pub mod time;
pub mod verify;

use serde_json::Value;

use crate::harness::{Need, Shell};

const PERF: Need = Need::Other(
    "root, with perf events and tracefs",
    "unshare -m sh -c 'mount -t tracefs own /mnt && test -e /mnt/events/raw_syscalls'",
);

/// The seconds of this kind and program in the file `report`, all of whose time must be there.
#[track_caller]
fn time(sh: &Shell, kind: &str, program: &str) -> f64 {
    let report = sh.json("report");
    let shares = || report["time"].as_array().unwrap().iter();
    let seconds = |share: &Value| share["seconds"].as_f64().unwrap();
    assert!((shares().map(seconds).sum::<f64>() - seconds(&report)).abs() < 1e-6, "{report:#}");
    shares().filter(|share| share["kind"] == kind && share["program"] == program).map(seconds).sum()
}

/// The one finding of this kind and program in the file `report`.
#[track_caller]
fn finding(sh: &Shell, kind: &str, program: &str) -> Value {
    let report = sh.json("report");
    let findings = report["findings"].as_array().unwrap().iter();
    let matching: Vec<_> =
        findings.filter(|one| one["kind"] == kind && one["program"] == program).collect();
    assert_eq!(matching.len(), 1, "wanted a {kind} in {program}: {report:#}");
    matching[0].clone()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
