//! `--keep`: bringing the job's version of some paths out of the scratch.
//!
//! `policy` says what becomes of each path. Every version is first copied and flushed beside its
//! place (`staging`, `temporary`). Then, in our `turn`, the copies are exchanged with the old
//! versions, or put `aside` if those must stay. The overlay reads the real files, so only while
//! they are untouched is a held scratch sure to be whole.

mod aside;
mod fingerprint;
mod locks;
mod path;
mod policy;
mod staging;
mod temporary;

use std::collections::BTreeSet;
use std::path::Path;

use unladen_host::user::{User, with_rights_of};
use unladen_host::{Context, Error, Result};

use self::locks::PathLocks;
pub(crate) use self::path::KeptPath;
use self::policy::{Action, Reason};
pub use self::policy::{Doubt, JobResult};
use self::staging::{Source, Staged, Stager};
pub(crate) use self::temporary::Temporary;
use crate::cover::Cover;
use crate::report::Report;
use crate::settings::Settings;

#[derive(Default)]
pub(crate) struct Outcome {
    /// Still on disk, under temporary names.
    pub old_versions: Vec<Temporary>,
    /// Whether a result is nowhere but on the scratch.
    pub is_stranded: bool,
}

/// One path on its way out.
struct Task<'a> {
    kept: &'a KeptPath,
    cover: &'a Cover,
    action: Action,
    source: Source,
    staged: Option<Staged<'a>>,
}

/// Removes what killed runs left where this one will work. Returns what to tell the user.
pub(crate) fn clear_abandoned(settings: &Settings) -> Vec<String> {
    let tops = settings.scratch.iter().map(|scratch| scratch.path.as_path());
    let directories: BTreeSet<_> =
        settings.keep.iter().filter_map(|p| p.parent()).chain(tops).collect();
    let clear = || directories.into_iter().flat_map(temporary::clear_abandoned).collect();
    with_rights_of(settings.user.as_ref(), clear).unwrap_or_default()
}

pub(crate) fn copy_out(
    paths: &[KeptPath],
    covers: &[Cover],
    job: JobResult,
    user: Option<&User>,
    report: &mut Report,
) -> Outcome {
    let tasks = paths.iter().map(|kept| {
        let cover = &covers[kept.cover];
        let (action, source) = kept.decide(cover, job);
        Task { kept, cover, action, source, staged: None }
    });
    let tasks = tasks.collect();
    let outcome = with_rights_of(user, || carry_out(tasks, covers, job, report));
    outcome.context("cannot take on the rights of --user for --keep").unwrap_or_else(|error| {
        report.errors.push(error);
        Outcome { is_stranded: true, ..Outcome::default() }
    })
}

fn carry_out(
    mut tasks: Vec<Task<'_>>,
    covers: &[Cover],
    job: JobResult,
    report: &mut Report,
) -> Outcome {
    let mut stager = Stager::default();
    let mut outcome = Outcome::default();
    let mut errors = Vec::new();
    for task in &mut tasks {
        let path = &task.kept.path;
        let staged = match task.action {
            Action::Replace | Action::SetAside(_) => stager.stage(path, task.cover, task.source),
            Action::Remove => stager.stage_removal(path, task.cover).map(Some),
            Action::Leave | Action::Spare(_) | Action::Missing => Ok(None),
        };
        task.staged = staged.map_err(|cause| errors.push(not_kept(path, cause))).ok().flatten();
    }
    if tasks.iter().any(|task| task.staged.is_some()) {
        // What could not be written back during the copy may have been read as zeroes.
        errors.extend(covers.iter().try_for_each(Cover::check_writes).err());
    }
    let held = match errors.is_empty() {
        true => lock_and_check(&mut tasks, job).map_err(|error| errors.push(error)).ok(),
        false => None,
    };

    if held.is_some() {
        for task in tasks {
            let path = &task.kept.path;
            let finished = task.finish(&mut outcome, report);
            errors.extend(finished.err().map(|cause| not_kept(path, cause)));
        }
    } else {
        for staged in tasks.into_iter().filter_map(|task| task.staged) {
            let _ = staged.temporary.remove();
            let cause = Error::new("nothing is replaced unless everything can be");
            errors.push(not_kept(staged.path, cause));
        }
    }
    drop(held);
    outcome.is_stranded = !errors.is_empty();
    report.errors.append(&mut errors);
    let finished = stager.finish_parents();
    report.errors.extend(finished.context("cannot set the mode of a kept path's directory").err());
    if !outcome.is_stranded {
        report.notices.extend(stager.notices());
    }
    outcome
}

/// Copying takes time, so the real paths are checked again once nobody else may replace them.
fn lock_and_check(tasks: &mut [Task<'_>], job: JobResult) -> Result<PathLocks> {
    let staged = tasks.iter().filter_map(|task| task.staged.as_ref());
    let held =
        PathLocks::take(&Vec::from_iter(staged.map(|s| (s.path, s.temporary.parent.clone()))))?;
    let reason =
        if job == JobResult::Failed { Reason::JobFailed } else { Reason::ChangedMeanwhile };
    for task in tasks.iter_mut() {
        if matches!(task.action, Action::Replace | Action::Remove)
            && task.kept.was_changed(task.cover)
        {
            task.action = task.action.hindered(reason);
        }
    }
    if tasks.iter().any(|task| task.action.reason() == Some(Reason::ChangedMeanwhile)) {
        tasks.iter_mut().for_each(|task| task.action = task.action.hindered(Reason::OtherPath));
    }
    Ok(held)
}

impl Task<'_> {
    fn finish(self, outcome: &mut Outcome, report: &mut Report) -> Result<()> {
        let path = self.kept.path.display();
        match (self.action, self.staged) {
            (Action::Replace, Some(staged)) => {
                outcome.old_versions.push(staged.replace()?);
                report.kept.push(path.to_string());
                if !report.status.success() {
                    report
                        .notices
                        .push(format!("{path} was not there, and holds the failed job's version"));
                }
            }
            (Action::Remove, Some(staged)) => {
                outcome.old_versions.push(staged.remove_old()?);
                report
                    .notices
                    .push(format!("the job removed {path}, so the real one is removed too"));
            }
            (Action::SetAside(reason), Some(staged)) => {
                let place = staged.set_aside(reason)?;
                let place = place.display();
                let what = match self.source {
                    Source::View => "the job's version is",
                    Source::Changes => "the files that the job wrote there are",
                };
                tell(
                    reason,
                    format!("{path} stays as it was, {}; {what} at {place}", why(reason)),
                    report,
                );
                report.set_aside.push(place.to_string());
            }
            (Action::SetAside(reason) | Action::Spare(reason), _) => {
                tell(reason, format!("{path} stays as it was, {}", why(reason)), report);
            }
            (Action::Missing, _) => report.errors.push(self.kept.missing(self.cover)),
            _ => report
                .notices
                .push(format!("the job did not produce {path}, so nothing was copied there")),
        }
        Ok(())
    }
}

fn why(reason: Reason) -> &'static str {
    match reason {
        Reason::JobFailed => "since the job failed",
        Reason::Doubtful(Doubt::Cancelled) => "since the job was told to end",
        Reason::Doubtful(Doubt::StillWriting) => {
            "since a process that the job left was still writing there"
        }
        Reason::Doubtful(Doubt::StoreWasFull) => {
            "since the scratch was full and a write may have been refused"
        }
        Reason::ChangedMeanwhile => "since another program changed it while the job ran",
        Reason::OtherPath => "since another kept path had to",
    }
}

/// A failed job keeps its own status. After any other, status 0 would say that the result is there.
fn tell(reason: Reason, message: String, report: &mut Report) {
    match reason {
        Reason::JobFailed => report.notices.push(message),
        _ => report.errors.push(Error::new(message)),
    }
}

fn not_kept(path: &Path, cause: Error) -> Error {
    Error::new(format_args!("{} was not kept and stays as it was: {cause}", path.display()))
}
