//! Measuring the saving that a weighing estimated.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::num::NonZeroUsize;

use rustix::fs::{MemfdFlags, memfd_create};
use unladen_host::{Context, Error};
use unladen_job::Launch;
use unladen_sys::signal;

use crate::compare::{Comparison, Trial};
use crate::units::seconds;
use crate::weighing::Weighing;

impl Weighing {
    /// Has `compare` try the plan, in a process of its own, and fills in `comparison`.
    ///
    /// If that fails it says why and gives a status, which replaces the job's. It is
    /// launched like a job, so Ctrl-C ends it and leaves this process to write its report.
    pub fn verify(
        &mut self,
        runs: NonZeroUsize,
        compare: impl Fn(&Trial) -> Result<Comparison, u8>,
    ) -> Result<(), Error> {
        const ATTEMPT: &str = "cannot verify the plan";
        let mut result =
            File::from(memfd_create("comparison", MemfdFlags::CLOEXEC).context(ATTEMPT)?);
        let launch = self.launch.as_mut().ok_or("we did not start the job").context(ATTEMPT)?;
        let job = &launch.job;
        let mut trial = Trial::new(self.plan.clone(), job.command.clone());
        trial.plan.keeps_environment = job.keeps_environment;
        trial.runs = runs;
        trial.prepare.clone_from(&job.prepare);

        let directory = launch.directory.as_deref().unwrap_or("".as_ref());
        std::env::set_current_dir(directory).advise(ATTEMPT, "keep the working directory")?;
        if [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT]
            .into_iter()
            .any(signal::is_pending)
        {
            self.notices.push("interrupted, so nothing was verified".into());
            return Ok(());
        }
        launch.signals.restore();
        launch.report = Launch::function(&|| {
            let saved =
                compare(&trial).map(|comparison| serde_json::to_writer(&result, &comparison));
            match saved.map(|written| written.context(ATTEMPT)) {
                Ok(Ok(())) => std::process::exit(0),
                Ok(Err(error)) => error,
                Err(status) => std::process::exit(status.into()),
            }
        })?;
        if !launch.report.status().success() {
            return Ok(());
        }
        result.rewind().context(ATTEMPT)?;
        let comparison: Comparison =
            serde_json::from_reader(BufReader::new(result)).context(ATTEMPT)?;
        if let Some(difference) = &comparison.other_work {
            self.notices
                .push(format!("nothing was verified: {difference}; reset the job with --prepare"));
            return Ok(());
        }
        // No error in the estimate explains so great a difference.
        if comparison.baseline_seconds
            < f64::max(self.seconds / 10.0, self.likely_saving_seconds / 4.0)
        {
            self.notices.push(format!(
                "nothing was verified: the later runs took only {}, so they did other work; reset \
                 the job with --prepare, and put any input in it, as in sh -c 'job <file'",
                seconds(comparison.baseline_seconds)
            ));
        } else {
            self.comparison = Some(comparison);
        }
        Ok(())
    }
}
