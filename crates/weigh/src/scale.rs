//! Weighing a job: starting it, or finding it, and watching it to its end.

use std::cell::{Cell, RefCell};
use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use unladen_host::channel::wait_for_input;
use unladen_host::memory::unwritten_bytes;
use unladen_host::{Context, Error};
use unladen_job::{Launch, Plan, has_outer_run, run_in_own_group, shell_command};
use unladen_sys::{flush, signal};

use crate::analysis::Analysis;
use crate::costs::Costs;
use crate::event::Event;
use crate::program::Program;
use crate::source::{Circumstances, Running, Sink, Source, Sources};
use crate::timeline::Drawing;
use crate::weighing::{Launched, Watched, Weighing};

/// How to watch, and what to keep.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scale {
    /// `None` is the best that the host allows.
    pub source: Option<Source>,
    /// Fill in the rows of [`Weighing::timeline`], which takes memory.
    pub keeps_timeline: bool,
    /// Record whole command lines, which may hold secrets.
    pub records_arguments: bool,
}

/// A job to start.
#[derive(Clone, Debug, Default)]
pub struct NewJob {
    /// Its words.
    pub command: Vec<OsString>,
    /// `USER` or `USER:GROUP` to run it as.
    pub user: Option<String>,
    /// Leave `HOME`, `USER` and `LOGNAME` as they are for that user.
    pub keeps_environment: bool,
    /// A shell command to run, unweighed, before every run of the job.
    pub prepare: Option<OsString>,
}

impl Sink for Analysis<Costs> {
    fn record(&mut self, event: Event) {
        Analysis::record(self, event);
    }
}

impl Scale {
    /// Runs the job to its end. Like a [`Launch`], this takes the whole process over.
    pub fn weigh(self, job: NewJob) -> Result<Weighing, Error> {
        let plan = Plan {
            user: job.user.clone(),
            keeps_environment: job.keeps_environment,
            ..Plan::default()
        };
        let launch = Launch::prepare(&plan)?;
        let signals = signal::current();
        let directory = std::env::current_dir().ok();
        if let Some(script) = &job.prepare {
            prepare(script, signals)?;
        }
        let sources = Sources::open(self.source)?;
        let mut notices = sources.notices.clone();
        if has_outer_run() {
            notices
                .push("an outer run's plan applies to this job, and hides what it removes".into());
        }
        let words = job.command.iter().map(|word| word.as_bytes().into()).collect();
        let program =
            Program::of_command(words, |word| Path::new(OsStr::from_bytes(word)).is_file());
        let sources = Cell::new(Some(sources));
        let watch = RefCell::new(None);
        let unwritten_before = unwritten_bytes();
        let report = launch.supervise_with(&job.command, &|process| {
            let start = |sources: Sources| {
                sources.watch_launch(process, program.clone(), |known| self.analysis(known))
            };
            watch.replace(sources.take().map(start).transpose()?);
            Ok(())
        });
        let finished = watch.into_inner().map(|watch| watch.finish());
        let report = report?;
        let (analysis, circumstances, mut coverage) =
            finished.ok_or("it was killed").context("cannot start the job")??;
        coverage.seconds = report.work().seconds;
        let unwritten_bytes = unwritten_bytes().saturating_sub(unwritten_before);
        let launched = Launched { job, status: report.status(), report, signals, directory };
        let watched = Watched { analysis, circumstances, coverage, unwritten_bytes, notices };
        Ok(Weighing::new(watched, self, Some(launched)))
    }

    /// Watches until it ends, until `duration` has passed, or until Ctrl-C or SIGTERM.
    ///
    /// `on_start` is called once the watch has begun.
    pub fn weigh_running(
        self,
        running: &Running,
        duration: Option<Duration>,
        on_start: impl FnOnce(),
    ) -> Result<Weighing, Error> {
        const STOPS: [i32; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
        signal::make_children_waitable();
        let sources = Sources::open(self.source)?;
        let mut notices = sources.notices.clone();
        if let Running::Container(_) = running {
            notices.push(
                "a fix with unladen run is for inside the container, around its command".into(),
            );
        }
        let found = sources.find(running)?;
        signal::block(&STOPS);
        let stops = signal::Queue::of(&STOPS).context("cannot wait for Ctrl-C")?;
        let watch = sources.watch_running(found, |known| self.analysis(known))?;
        on_start();
        wait_for_input(&[stops.as_fd(), watch.ending()], duration);
        let (analysis, circumstances, coverage) = watch.finish()?;
        Ok(Weighing::new(
            Watched { analysis, circumstances, coverage, unwritten_bytes: 0, notices },
            self,
            None,
        ))
    }

    fn analysis(self, circumstances: &Circumstances) -> Analysis<Costs> {
        let drawing = self.keeps_timeline.then(|| Drawing::new(self.records_arguments));
        Analysis::new(circumstances.program.label(), circumstances.cpus, drawing, Costs::new())
    }
}

fn prepare(script: &OsString, signals: signal::Inherited) -> Result<(), Error> {
    signal::make_children_waitable();
    let command = shell_command(script);
    let (status, _) = run_in_own_group(&|| {
        let _ = std::fs::File::open("/dev/null").map(rustix::stdio::dup2_stdin);
        let _ = rustix::stdio::dup2_stdout(std::io::stderr());
        match Launch::prepare(&Plan::default()).and_then(|launch| launch.run(&command)) {
            Ok(report) => report.exit(),
            Err(error) => error,
        }
    })?;
    signals.restore();
    if !status.success() {
        return Err("the job was not started").context(format_args!("--prepare failed ({status})"));
    }
    // Otherwise the job's first flush would pay for those writes.
    flush::everything();
    Ok(())
}
