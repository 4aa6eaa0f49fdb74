//! `unladen weigh`.

pub mod detection;
pub mod job;
pub mod outputs;
pub mod verify;

use serde_json::Value;

use crate::harness::Shell;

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
