//! Starting a job and seeing it to its end.
//!
//! With nothing to supervise, unladen [becomes](start) the job. Otherwise:
//!
//! ```text
//! front        the process that the caller started; stands in for the job, then finishes up
//! ├ witness    shows the front which signals were sent to the whole process group
//! └ keeper     outside that group; answers trapped calls, and stays for the job's daemons
//!   └ job      in the caller's process group, on the caller's terminal and streams
//! ```

#[allow(missing_docs, reason = "public only through `internal`")]
pub(crate) mod channel;
mod front;
mod inherited;
mod keeper;
mod start;
mod survivors;
mod terminal;
mod witness;

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

use self::start::{Job, Step};
use crate::error::{Error, Result};
use crate::final_flush::FinalFlush;
use crate::plan::{Flush, Plan};
use crate::report::Report;
use crate::scratch::Scratches;
use crate::setup::{Decision, Setup};

/// Programs that work only as PID 1, and reap orphans themselves.
const INITS: [&str; 2] = ["init", "systemd"];

/// A plan that has been checked against this host.
#[derive(Debug)]
pub struct Launch {
    setup: Setup,
    notices: Vec<String>,
}

impl Launch {
    /// Fails if the plan asks for something that cannot be had. Changes nothing.
    pub fn prepare(plan: &Plan) -> Result<Self, Error> {
        let Decision { setup, notices, obstacles } = Decision::on_this_host(plan);
        obstacles.into_iter().next().map_or(Ok(Self { setup, notices }), Err)
    }

    /// What the user should hear before the job starts.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Replaces this process with `command` if there is nothing to supervise, and otherwise is
    /// [`supervise`](Self::supervise).
    pub fn run(self, command: &[OsString]) -> Result<Report, Error> {
        let program = command.first().and_then(|program| Path::new(program).file_name());
        let reaps_itself = program.is_some_and(|program| INITS.iter().any(|init| program == *init));
        if self.setup.needs_supervision() || (self.setup.is_init && !reaps_itself) {
            return self.supervise(command);
        }
        let job = Job::new(&self.setup, Some(command));
        job.take_on_plan()?;
        Err(job.exec(command))
    }

    /// Runs `command` to its end, then copies out what is kept and makes the final flush.
    ///
    /// An error means that the job did not start, or that unladen lost track of it.
    pub fn supervise(self, command: &[OsString]) -> Result<Report, Error> {
        supervise(&Job::new(&self.setup, Some(command)))
    }

    pub(crate) fn supervise_with(self, command: &[OsString], step: Step<'_>) -> Result<Report> {
        supervise(&Job::new(&self.setup, Some(command)).with_first_step(step))
    }
}

/// Sets everything up and takes it down, and runs no job.
pub(crate) fn rehearse(setup: &Setup) -> Result<()> {
    supervise(&Job::new(setup, None)).map(drop)
}

fn supervise(job: &Job<'_>) -> Result<Report> {
    let setup = job.setup;
    let started = Instant::now();
    let final_flush = setup.flushes_at_end().then(FinalFlush::before_job);
    let mut scratches = Scratches::mount(setup)?;
    let ending = match front::attend(job, scratches.as_mut()) {
        Ok(ending) => ending,
        Err(error) => {
            drop(scratches);
            // If it was the keeper that was lost, so is its record of what was skipped.
            if final_flush.is_some() && error == front::keeper_lost() {
                unladen_sys::flush::everything();
            }
            return Err(error);
        }
    };

    let mut report = Report::new(ending.exit);
    if job.command.is_none() {
        return Ok(report);
    }
    if let Some(scratches) = scratches {
        scratches.finish(setup, &mut report);
    }
    let mut tally = ending.tally;
    report.sweeps_shortened = tally.sweeps_shortened;
    report.flushes.mode = setup.outer_flush.unwrap_or(setup.flush);
    if setup.flush == Flush::Defer {
        report.flushes.skipped = Some(tally.flushes_skipped);
        report.flushes.kept = Some(tally.flushes_kept);
    }
    if let Some(final_flush) = final_flush {
        let began = Instant::now();
        tally.debt.everywhere |= setup.flush != Flush::Defer;
        final_flush.settle(&tally.debt, &mut report);
        report.flushes.final_flush_seconds = Some(began.elapsed().as_secs_f64());
    }
    if ending.has_survivors && (setup.flush == Flush::Drop || setup.outer_flush.is_some()) {
        report.notices.push(survivors::warning(&ending.survivors, report.flushes.mode));
    }
    report.survivors = ending.survivors;
    report.seconds = started.elapsed().as_secs_f64();
    Ok(report)
}
