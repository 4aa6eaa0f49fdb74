//! What became of a job's scratch directories. Each field is part of `run --report`.

use std::process::ExitStatus;

use serde::Serialize;
use unladen_host::Error;

use crate::option::Store;

#[derive(Debug, Default)]
pub struct Report {
    /// The job's.
    pub status: ExitStatus,
    pub scratch: Vec<ScratchUse>,
    pub kept: Vec<String>,
    pub set_aside: Vec<String>,
    pub held: Option<Held>,
    pub notices: Vec<String>,
    pub errors: Vec<Error>,
}

#[derive(Debug, Serialize)]
pub struct ScratchUse {
    pub path: String,
    pub store: Store,
    pub server: Option<String>,
    pub size_bytes: Option<u64>,
    pub used_bytes: u64,
    pub peak_bytes: u64,
    pub full: bool,
}

#[derive(Debug, Serialize)]
pub struct Held {
    pub pid: i32,
    pub paths: Vec<String>,
}
