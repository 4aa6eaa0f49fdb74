//! After the job: bringing out its results or saving its layer, and holding the scratch if need be.

use std::os::fd::{AsRawFd, OwnedFd};
use std::process::ExitStatus;
use std::time::Duration;

use unladen_host::user::with_rights_of;
use unladen_host::{Context, Error, Result};
use unladen_layers::Draft;

use super::Scratches;
use crate::capture;
use crate::cover::Cover;
use crate::keep::{self, Doubt, JobResult, Temporary};
use crate::report::{Held, Report};
use crate::settings::Settings;
use crate::store::Store;

/// A hold that nobody asked for must not keep a builder's memory or disk for good.
const UNASKED_HOLD: Duration = Duration::from_secs(3600);

impl Scratches {
    /// Copies out what is kept, and releases the scratch unless it has to be held.
    pub fn finish(self, settings: &Settings, status: ExitStatus, job: JobResult) -> Report {
        let mut report = Report { status, ..Report::default() };
        self.finish_into(settings, job, &mut report);
        report
    }

    fn finish_into(mut self, settings: &Settings, job: JobResult, report: &mut Report) {
        for (store, scratch) in self.stores.iter_mut().zip(&settings.scratch) {
            let (used, notice) = store.summary(scratch, report.status);
            report.scratch.push(used);
            report.notices.extend(notice);
        }
        let checked = self.check(settings);
        report.notices.splice(..0, self.take_notices());
        if let Err(lost) = checked {
            return report.errors.push(lost);
        }
        let user = settings.user.as_ref();
        let was_full = job == JobResult::Succeeded && report.scratch.iter().any(|used| used.full);
        let job = if was_full { JobResult::Doubtful(Doubt::StoreWasFull) } else { job };
        if let Some((draft, directory)) = settings.draft().zip(self.draft.take()) {
            report.errors.extend(self.save(draft, &directory, job).err());
        }
        let keep::Outcome { old_versions, is_stranded } =
            match self.covers.iter().try_for_each(Cover::check_writes) {
                Ok(()) => keep::copy_out(&self.kept, &self.covers, job, user, report),
                Err(error) => {
                    report.errors.push(error);
                    keep::Outcome { is_stranded: !self.kept.is_empty(), ..Default::default() }
                }
            };
        if settings.keep_on_failure && (job == JobResult::Failed || !report.errors.is_empty()) {
            self.hold(settings, &old_versions, None, report);
        } else if is_stranded {
            self.hold(settings, &old_versions, Some(UNASKED_HOLD), report);
        }
        if report.held.is_none() {
            let _ = with_rights_of(user, || {
                let failures = old_versions.iter().filter_map(|old| old.remove().err());
                report.notices.extend(failures.map(|error| error.to_string()));
            });
        }
    }

    /// That a set-up failed is for its caller to say.
    fn save(&mut self, draft: &Draft, directory: &OwnedFd, setup: JobResult) -> Result<()> {
        let regions = self.covers.iter().map(|cover| &cover.region).chain(&self.passed_through);
        let mounts = Vec::from_iter(regions.map(|region| &*region.path));
        match setup {
            JobResult::Failed => Ok(()),
            JobResult::Doubtful(Doubt::StoreWasFull) => {
                Err(Error::new("the scratch was full, so a write may have been refused"))
            }
            JobResult::Doubtful(_) => Err(Error::new("it was told to end")),
            JobResult::Succeeded => capture::save(
                std::mem::take(&mut self.captures),
                &self.covers,
                &mounts,
                draft,
                directory,
            )
            .advise("cannot save its layer", "give --layers a local disk with room"),
        }
    }

    /// The overlay still reads the `old_versions` of kept paths, so they stay until the release.
    fn hold(
        &mut self,
        settings: &Settings,
        old_versions: &[Temporary],
        limit: Option<Duration>,
        report: &mut Report,
    ) {
        if settings.is_init {
            report.notices.push("the scratch cannot be held: it ends with this container".into());
            return;
        }
        let Some(pid) = self.holder.take().and_then(|c| c.hold(old_versions, limit)) else {
            return;
        };
        self.is_held = true;
        self.mounted.0.clear();
        self.stores.iter_mut().for_each(Store::leave_in_place);
        let named = settings.scratch.iter().filter(|scratch| !settings.is_temporary(scratch));
        let paths = named.map(|s| format!("/proc/{pid}/root{}", s.path.display()));
        let held = Held { pid: pid.as_raw_pid(), paths: paths.collect() };
        let places = held.paths.join(" and ");
        let or_limit = if limit.is_some() { "for an hour, or " } else { "" };
        report
            .notices
            .push(format!("the scratch is held at {places} {or_limit}until you run: kill {pid}"));
        if !report.errors.is_empty() {
            // If real files were removed meanwhile, only the store still lists these.
            let stores =
                self.stores.iter().map(|s| format!("/proc/{pid}/fd/{}", s.root().as_raw_fd()));
            let stores = stores.collect::<Vec<_>>().join(" and ");
            report
                .notices
                .push(format!("the job's own changes, by themselves, are under {stores}"));
        }
        report.held = Some(held);
    }
}
