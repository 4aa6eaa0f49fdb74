//! What happened to a job.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};
use unladen_host::Error;
use unladen_scratch::{Held, ScratchUse};

use crate::plan::Flush;
use crate::setups::SetupUse;
use crate::work::Work;

/// What happened to a job. Serialised, it is the document that `unladen run --report` writes.
#[derive(Debug, Serialize)]
pub struct Report {
    schema: u32,
    pub(crate) exit: Exit,
    pub(crate) seconds: f64,
    pub(crate) flushes: Flushes,
    pub(crate) sweeps_shortened: BTreeMap<String, u64>,
    pub(crate) interrupted_calls: u64,
    pub(crate) scratch: Vec<ScratchUse>,
    pub(crate) setups: Vec<SetupUse>,
    pub(crate) kept: Vec<String>,
    pub(crate) set_aside: Vec<String>,
    pub(crate) held: Option<Held>,
    pub(crate) survivors: Vec<Survivor>,
    pub(crate) notices: Vec<String>,
    #[serde(serialize_with = "messages")]
    pub(crate) errors: Vec<Error>,
    #[serde(skip)]
    pub(crate) work: Work,
}

impl Report {
    pub(crate) fn new(exit: Exit) -> Self {
        Self {
            schema: 1,
            exit,
            seconds: 0.0,
            flushes: Flushes::default(),
            sweeps_shortened: BTreeMap::new(),
            interrupted_calls: 0,
            scratch: Vec::new(),
            setups: Vec::new(),
            kept: Vec::new(),
            set_aside: Vec::new(),
            held: None,
            survivors: Vec::new(),
            notices: Vec::new(),
            errors: Vec::new(),
            work: Work::default(),
        }
    }

    pub(crate) fn add_scratch(&mut self, mut scratch: unladen_scratch::Report) {
        self.scratch = scratch.scratch;
        self.kept = scratch.kept;
        self.set_aside = scratch.set_aside;
        self.held = scratch.held;
        self.notices.append(&mut scratch.notices);
        self.errors.append(&mut scratch.errors);
    }

    /// What the user should be told, such as that a store was full.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// What unladen failed to do after the job, such as flushing its data.
    pub fn errors(&self) -> &[Error] {
        &self.errors
    }

    /// What became of each set-up.
    pub fn setups(&self) -> &[SetupUse] {
        &self.setups
    }

    /// How much the job did.
    pub fn work(&self) -> Work {
        self.work
    }

    /// How the job's main process ended.
    pub fn status(&self) -> ExitStatus {
        ExitStatus::from_raw(self.exit.signal.unwrap_or(self.exit.code.unwrap_or_default() << 8))
    }

    /// Ends this process as the job ended, or with status 125 if there are [errors](Self::errors).
    pub fn exit(&self) -> ! {
        match self.exit {
            _ if !self.errors.is_empty() => std::process::exit(Error::STATUS.into()),
            Exit { signal: Some(signal), .. } => unladen_sys::signal::die_by(signal),
            Exit { code, .. } => std::process::exit(code.unwrap_or(Error::STATUS.into())),
        }
    }
}

fn messages<S: serde::Serializer>(errors: &[Error], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(errors.iter().map(Error::to_string))
}

/// How the job's main process ended. One of the two is set.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

/// The counts are known only to a supervisor that answered the flushes.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Flushes {
    pub mode: Flush,
    pub skipped: Option<u64>,
    pub kept: Option<u64>,
    pub final_flush_seconds: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Survivor {
    pub pid: u64,
    pub program: String,
}
