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
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Instant;

use unladen_host::{Error, Result};
use unladen_scratch::{Scratches, lasting};

use self::front::Failure;
use self::start::{Body, Job, Observer};
use crate::decision::{Announcer, Decision, Settings};
use crate::flush::{self, WholeFlush};
use crate::plan::{Flush, Plan, Scratch};
use crate::report::Report;
use crate::setups::{self, Ended};

/// Programs that work only as PID 1, and reap orphans themselves.
const INITS: [&str; 2] = ["init", "systemd"];

/// A plan that has been checked against this host.
#[derive(Debug)]
pub struct Launch {
    settings: Settings,
    notices: Vec<String>,
}

impl Launch {
    /// Fails if the plan asks for something that cannot be had. Changes nothing.
    pub fn prepare(plan: &Plan) -> Result<Self, Error> {
        let Decision { settings, notices, obstacles } = Decision::on_this_host(plan);
        obstacles.into_iter().next().map_or(Ok(Self { settings, notices }), Err)
    }

    /// What the user should hear before the job starts.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Has `tell` say at once what comes up while the job runs, in place of the report.
    pub fn telling(mut self, tell: fn(&str)) -> Self {
        self.settings.tell = Some(tell);
        self
    }

    /// Has `announcer` say how each set-up gets its layer.
    pub fn announcing(mut self, announcer: Announcer) -> Self {
        self.settings.announcer = Some(announcer);
        self
    }

    /// Mounts the plan's one scratch, with its layers, to last. Returns what the user should be told.
    pub fn mount_lasting(self) -> Result<Vec<String>> {
        let Self { settings, .. } = &self;
        if settings.needs_user_namespace {
            return Err(Error::new("a lasting scratch needs root with CAP_SYS_ADMIN")
                .way_out("use sudo, or put all the steps under one unladen run"));
        } else if settings.scratch.iter().any(Scratch::is_root) {
            return Err(Error::new("a lasting scratch cannot cover /")
                .way_out("use unladen run --scratch /"));
        }
        let mut provided = setups::provide(settings, launch_setup)?;
        // Before the mount's holder is forked, which must not inherit the upload.
        provided.notices.extend(provided.push.and_then(|push| push.finish(settings.announcer)));
        provided.notices.extend(lasting::mount(&provided.scratch)?);
        Ok(provided.notices)
    }

    /// Replaces this process with `command` if there is nothing to supervise, and otherwise is
    /// [`supervise`](Self::supervise).
    pub fn run(self, command: &[OsString]) -> Result<Report, Error> {
        let program = command.first().and_then(|program| Path::new(program).file_name());
        let reaps_itself = program.is_some_and(|program| INITS.iter().any(|init| program == *init));
        if self.settings.needs_supervision() || (self.settings.is_init && !reaps_itself) {
            return self.supervise(command);
        }
        let job = Job::new(&self.settings, Body::Command(command));
        job.take_on_plan()?;
        Err(job.exec(command))
    }

    /// Runs `command` to its end, then copies out what is kept and makes the final flush.
    ///
    /// An error means that the job did not start, or that unladen lost track of it.
    pub fn supervise(self, command: &[OsString]) -> Result<Report, Error> {
        supervise(&Job::new(&self.settings, Body::Command(command)))
    }

    /// [`supervise`](Self::supervise), with an `observer` that can prepare to watch the job.
    pub fn supervise_with(self, command: &[OsString], observer: Observer<'_>) -> Result<Report> {
        supervise(&Job::new(&self.settings, Body::Command(command)).observed_by(observer))
    }

    /// Runs `body` as the job of an empty plan. It ends its process itself, or says why it could not start.
    pub fn function(body: &dyn Fn() -> Error) -> Result<Report> {
        supervise(&Job::new(&Settings::default(), Body::Function(body)))
    }

    /// Runs `body` as the job of an empty plan, in a process group of its own.
    pub(crate) fn in_own_group(body: &dyn Fn() -> Error) -> Result<Report> {
        let settings = Settings { own_group: true, ..Settings::default() };
        supervise(&Job::new(&settings, Body::Function(body)))
    }
}

/// Sets everything up and takes it down, and runs no job.
pub(crate) fn rehearse(settings: &Settings) -> Result<()> {
    setups::check(settings)?;
    supervise_on(&Job::new(settings, Body::Empty), &settings.for_scratch()).map(drop)
}

fn supervise(job: &Job<'_>) -> Result<Report> {
    let started = Instant::now();
    let provided = setups::provide(job.settings, launch_setup)?;
    let mut report = supervise_on(job, &provided.scratch)?;
    report.setups = provided.uses;
    report.notices.splice(..0, provided.notices);
    // A job that was ended by a signal is not kept waiting.
    let push = provided.push.filter(|_| report.exit.signal.is_none());
    report.notices.extend(push.and_then(|push| push.finish(job.settings.announcer)));
    report.seconds = started.elapsed().as_secs_f64();
    Ok(report)
}

fn launch_setup(
    settings: &Settings,
    scratch: &unladen_scratch::Settings,
    command: &[OsString],
) -> Result<Ended> {
    let report = supervise_on(&Job::new(settings, Body::Command(command)), scratch)?;
    Ok(Ended {
        wait_status: report.status().into_raw(),
        notices: report.notices,
        errors: report.errors,
    })
}

fn supervise_on(job: &Job<'_>, scratch_settings: &unladen_scratch::Settings) -> Result<Report> {
    let settings = job.settings;
    let whole_flush = settings.flushes_everything().then(WholeFlush::before_job);
    let mut scratches = Scratches::mount(scratch_settings)?;
    let ending = match front::attend(job, scratches.as_mut(), scratch_settings) {
        Ok(ending) => ending,
        Err(Failure::NotStarted(error)) => return Err(error),
        Err(Failure::KeeperLost) => {
            drop(scratches);
            if settings.flushes_at_end() {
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
        report.add_scratch(scratches.finish(scratch_settings, report.status(), ending.result));
    }
    let summary = ending.summary;
    report.work = ending.work;
    report.sweeps_shortened = summary.sweeps_shortened;
    report.interrupted_calls = summary.interrupted_calls;
    report.notices.extend(summary.notices);
    report.errors.extend(summary.errors);
    report.flushes.mode = settings.outer_flush.unwrap_or(settings.flush);
    if settings.flush == Flush::Defer {
        report.flushes.skipped = Some(summary.flushes.skipped);
        report.flushes.kept = Some(summary.flushes.kept);
        report.flushes.final_flush_seconds = Some(summary.flushes.final_seconds);
        report.errors.extend(summary.flushes.errors);
    } else if settings.flushes_at_end() {
        let began = Instant::now();
        report.errors.extend(whole_flush.into_iter().flat_map(WholeFlush::make));
        let outer_failures = settings.outer_failed_flushes;
        report.errors.extend(outer_failures.and_then(|n| flush::through_outer_supervisor(n).err()));
        report.flushes.final_flush_seconds = Some(began.elapsed().as_secs_f64());
    }
    if ending.has_survivors && (settings.flush == Flush::Drop || settings.outer_flush.is_some()) {
        report.notices.push(descendants::warning(&ending.survivors, report.flushes.mode));
    }
    report.survivors = ending.survivors;
    Ok(report)
}
