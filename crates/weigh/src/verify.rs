//! Measuring the saving that a weighing estimated.

use std::ffi::OsString;
use std::fs::File;
use std::io::BufReader;
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{MemfdFlags, memfd_create};
use unladen_host::{Context, Error};
use unladen_job::{Launch, Plan};
use unladen_sys::signal;

use crate::compare::Comparison;
use crate::scale::Weighing;
use crate::units::seconds;

impl Weighing {
    /// Runs `compare` of the `unladen` at `launcher` with the plan, and fills in `comparison`.
    ///
    /// If that fails it says why on standard error, and its status replaces the job's. It is
    /// launched like a job, so Ctrl-C ends it and leaves this process to write its report.
    pub fn verify(&mut self, launcher: &Path, runs: NonZeroUsize) -> Result<(), Error> {
        const ATTEMPT: &str = "cannot verify the plan";
        let result = File::from(memfd_create("comparison", MemfdFlags::CLOEXEC).context(ATTEMPT)?);
        let own = std::fs::canonicalize("/proc/self").advise(ATTEMPT, "mount /proc")?;
        let scale = &self.launch.scale;
        let mut command: Vec<OsString> = vec![launcher.into(), "compare".into()];
        command.push(format!("--runs={runs}").into());
        command.push(format!("--json={}/fd/{}", own.display(), result.as_raw_fd()).into());
        command.extend(
            scale.prepare.iter().map(|script| ["--prepare".as_ref(), &**script].join("=".as_ref())),
        );
        command.extend(
            self.plan.to_flags().into_iter().chain(["--".into()]).chain(scale.command.clone()),
        );

        let directory = self.launch.directory.as_deref().unwrap_or("".as_ref());
        std::env::set_current_dir(directory).advise(ATTEMPT, "keep the working directory")?;
        if [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT]
            .into_iter()
            .any(signal::is_pending)
        {
            self.notices.push("interrupted, so nothing was verified".into());
            return Ok(());
        }
        self.launch.signals.restore();
        self.launch.report = Launch::prepare(&Plan::default())?.supervise(&command)?;
        if !self.launch.report.status().success() {
            return Ok(());
        }
        let comparison: Comparison =
            serde_json::from_reader(BufReader::new(result)).context(ATTEMPT)?;
        if let Some(difference) = &comparison.other_work {
            self.notices
                .push(format!("nothing was verified: {difference}; reset the job with --prepare"));
            return Ok(());
        }
        // Neither tracing nor an error in the estimate explains so great a difference.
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
