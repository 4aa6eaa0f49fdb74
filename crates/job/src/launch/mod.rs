//! Starting a job and seeing it to its end.
//!
//! With nothing to supervise, unladen [becomes](start) the job. Otherwise:
//!
//! ```text
//! front        the process that the caller started; stands in for the job, then finishes up
//! └ keeper     outside the caller's process group; answers trapped calls, and stays for daemons
//!   ├ witness  in that group; shows which signals were sent to all of it
//!   └ job      on the caller's terminal and streams, in that [group] or one that stands for it
//! ```

mod descendants;
mod front;
mod group;
mod inherited;
mod keeper;
mod start;
mod stragglers;
mod terminal;
mod witness;

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

use unladen_host::{Error, Result};
use unladen_scratch::Scratches;

use self::front::Failure;
use self::start::{Body, Job, Observer};
use crate::flush::{self, WholeFlush};
use crate::plan::{Flush, Plan};
use crate::report::Report;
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

    /// Has `tell` say at once what comes up while the job runs, in place of the report.
    pub fn telling(mut self, tell: fn(&str)) -> Self {
        self.setup.tell = Some(tell);
        self
    }

    /// Replaces this process with `command` if there is nothing to supervise, and otherwise is
    /// [`supervise`](Self::supervise).
    pub fn run(self, command: &[OsString]) -> Result<Report, Error> {
        let program = command.first().and_then(|program| Path::new(program).file_name());
        let reaps_itself = program.is_some_and(|program| INITS.iter().any(|init| program == *init));
        if self.setup.needs_supervision() || (self.setup.is_init && !reaps_itself) {
            return self.supervise(command);
        }
        let job = Job::new(&self.setup, Body::Command(command));
        job.take_on_plan()?;
        Err(job.exec(command))
    }

    /// Runs `command` to its end, then copies out what is kept and makes the final flush.
    ///
    /// An error means that the job did not start, or that unladen lost track of it.
    pub fn supervise(self, command: &[OsString]) -> Result<Report, Error> {
        supervise(&Job::new(&self.setup, Body::Command(command)))
    }

    /// [`supervise`](Self::supervise), with an `observer` that can prepare to watch the job.
    pub fn supervise_with(self, command: &[OsString], observer: Observer<'_>) -> Result<Report> {
        supervise(&Job::new(&self.setup, Body::Command(command)).observed_by(observer))
    }

    /// Runs `body` as the job of an empty plan. It ends its process itself, or says why it could not start.
    pub fn function(body: &dyn Fn() -> Error) -> Result<Report> {
        supervise(&Job::new(&Setup::default(), Body::Function(body)))
    }

    /// Runs `body` as the job of an empty plan, in a process group of its own.
    pub(crate) fn in_own_group(body: &dyn Fn() -> Error) -> Result<Report> {
        let setup = Setup { own_group: true, ..Setup::default() };
        supervise(&Job::new(&setup, Body::Function(body)))
    }
}

/// Sets everything up and takes it down, and runs no job.
pub(crate) fn rehearse(setup: &Setup) -> Result<()> {
    supervise(&Job::new(setup, Body::Empty)).map(drop)
}

fn supervise(job: &Job<'_>) -> Result<Report> {
    let setup = job.setup;
    let started = Instant::now();
    let whole_flush = setup.flushes_everything().then(WholeFlush::before_job);
    let scratch_settings = setup.for_scratch();
    let mut scratches = Scratches::mount(&scratch_settings)?;
    let ending = match front::attend(job, scratches.as_mut()) {
        Ok(ending) => ending,
        Err(Failure::NotStarted(error)) => return Err(error),
        Err(Failure::KeeperLost) => {
            drop(scratches);
            if setup.flushes_at_end() {
                unladen_sys::flush::everything();
            }
            return Err(Error::new("the job's supervisor was killed, and the job with it")
                .way_out(
                    "if the job does not kill every process, look for the out-of-memory killer",
                ));
        }
    };

    let mut report = Report::new(ending.exit);
    if matches!(job.body, Body::Empty) {
        return Ok(report);
    }
    if let Some(scratches) = scratches {
        report.add_scratch(scratches.finish(&scratch_settings, report.status(), ending.result));
    }
    let summary = ending.summary;
    report.work = ending.work;
    report.sweeps_shortened = summary.sweeps_shortened;
    report.interrupted_calls = summary.interrupted_calls;
    report.notices.extend(summary.notices);
    report.errors.extend(summary.errors);
    report.flushes.mode = setup.outer_flush.unwrap_or(setup.flush);
    if setup.flush == Flush::Defer {
        report.flushes.skipped = Some(summary.flushes.skipped);
        report.flushes.kept = Some(summary.flushes.kept);
        report.flushes.final_flush_seconds = Some(summary.flushes.final_seconds);
        report.errors.extend(summary.flushes.errors);
    } else if setup.flushes_at_end() {
        let began = Instant::now();
        report.errors.extend(whole_flush.into_iter().flat_map(WholeFlush::make));
        let outer_failures = setup.outer_failed_flushes;
        report.errors.extend(outer_failures.and_then(|n| flush::through_outer_supervisor(n).err()));
        report.flushes.final_flush_seconds = Some(began.elapsed().as_secs_f64());
    }
    if ending.has_survivors && (setup.flush == Flush::Drop || setup.outer_flush.is_some()) {
        report.notices.push(descendants::warning(&ending.survivors, report.flushes.mode));
    }
    report.survivors = ending.survivors;
    report.seconds = started.elapsed().as_secs_f64();
    Ok(report)
}
