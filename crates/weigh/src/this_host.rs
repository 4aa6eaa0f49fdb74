//! Which remedies this host allows, found by rehearsing them.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::thread::{CapabilitySet, capabilities};
use unladen_job::{Plan, Scratch, preview};
use unladen_sys::process::{Namespace, unshare};

use crate::costs::Host;
use crate::probe::within;

/// After this many, each of which takes some milliseconds, other scratch directories are not tried.
const MOST_REHEARSALS: usize = 8;
const REHEARSAL_SECONDS: f64 = 2.0;

/// Needs a process with one thread.
#[derive(Default)]
pub(crate) struct ThisHost {
    job_started: Option<SystemTime>,
    /// A filter or a scratch would take away the privilege that the job's sudo needs.
    would_break_setuid: bool,
    answers: RefCell<Vec<(Plan, bool)>>,
}

impl ThisHost {
    /// For a job that has just ended, after so many `seconds`.
    pub fn after(seconds: f64, has_run_setuid: bool) -> Self {
        // Files are dated by a coarser clock, which is up to a tick behind.
        let job_started = SystemTime::now().checked_sub(Duration::from_secs_f64(seconds + 0.01));
        let is_privileged =
            capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN));
        Self {
            job_started,
            would_break_setuid: has_run_setuid && !is_privileged,
            ..Self::default()
        }
    }
}

impl Host for ThisHost {
    fn allows(&self, plan: &Plan) -> bool {
        if self.would_break_setuid
            && (plan.flush.is_some() || plan.short_sweeps.is_some() || !plan.scratch.is_empty())
        {
            return false;
        }
        let mut answers = self.answers.borrow_mut();
        let mut plan = plan.clone();
        plan.short_sweeps.iter_mut().for_each(Vec::clear);
        if !plan.scratch.is_empty() && answers.len() >= MOST_REHEARSALS {
            plan.scratch = Vec::from_iter(Scratch::parse("/etc".as_ref()));
        }
        if let Some((_, answer)) = answers.iter().find(|(known, _)| *known == plan) {
            return *answer;
        }
        let answer = within(REHEARSAL_SECONDS, "", || Ok(preview(&plan).obstacles.is_empty()))
            .unwrap_or(false);
        answers.push((plan, answer));
        answer
    }

    fn lasting_directory(&self, directory: &Path) -> Option<PathBuf> {
        let is_new = |born| self.job_started.is_some_and(|started| born > started);
        let is_lasting =
            |above: &&Path| above.metadata().is_ok_and(|found| !found.created().is_ok_and(is_new));
        directory
            .ancestors()
            .find(is_lasting)
            .filter(|found| found.parent().is_some())
            .map(Path::to_owned)
    }

    fn has_file(&self, path: &Path) -> bool {
        path.is_file()
    }

    fn has_user_namespaces(&self) -> bool {
        let enter = || {
            unshare(Namespace::User).and_then(|()| std::fs::write("/proc/self/setgroups", "deny"))
        };
        within(REHEARSAL_SECONDS, "", || Ok(enter().is_ok())).unwrap_or(false)
    }

    fn has_native_rootwrap(&self) -> bool {
        std::env::current_exe().is_ok_and(|own| own.with_file_name("unladen-rootwrap").is_file())
    }
}
