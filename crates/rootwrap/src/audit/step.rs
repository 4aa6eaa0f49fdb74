//! What happens to one wrapper, in stages.

use std::fmt;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use super::diversion::Diversion;
use super::switched;
use super::wrapper::{Wrapper, is_there};

/// One wrapper, and what is to happen to it.
pub struct Step {
    pub(super) wrapper: Wrapper,
    pub(super) diversion: Diversion,
    pub(super) action: Action,
}

pub(super) enum Action {
    Replace(Files),
    Update(Files),
    Restore,
    /// Something else has put a wrapper back since.
    Forget,
    /// That package has been removed, and took its wrapper with it.
    Remove,
    Nothing,
}

pub(super) struct Files {
    pub wrapper: Vec<u8>,
    /// For a trial.
    pub judge: Option<Vec<u8>>,
}

impl Step {
    pub(super) fn prepare(&self) -> io::Result<()> {
        let (Action::Replace(files) | Action::Update(files)) = &self.action else { return Ok(()) };
        stage(&self.wrapper.path, &files.wrapper)?;
        files.judge.as_ref().map_or(Ok(()), |judge| stage(&self.wrapper.judge(), judge))
    }

    pub(super) fn keep_original(&self) -> io::Result<()> {
        let wrapper = &self.wrapper;
        if !matches!(self.action, Action::Replace(_) | Action::Update(_)) {
            return Ok(());
        }
        // First, so that `refresh` never takes a trial that was cut short for a switch.
        if self.is_trial() {
            fs::rename(staged(&wrapper.judge()), wrapper.judge())?;
        }
        switched::remember(wrapper)?;
        if let Action::Replace(_) = self.action {
            // An older one is of a version that the service's package has replaced since.
            let _ = fs::remove_file(wrapper.kept());
            // A second name keeps the owner, mode and labels, and keeps a link as a link.
            fs::hard_link(&wrapper.path, wrapper.kept())?;
        }
        self.diversion.add(wrapper)
    }

    pub(super) fn commit(&self) -> io::Result<()> {
        let wrapper = &self.wrapper;
        match &self.action {
            Action::Replace(_) | Action::Update(_) => {
                fs::rename(staged(&wrapper.path), &wrapper.path)?
            }
            Action::Restore => fs::rename(wrapper.kept(), &wrapper.path)?,
            Action::Forget if is_there(&wrapper.kept()) => fs::remove_file(wrapper.kept())?,
            Action::Forget => {}
            Action::Remove => fs::remove_file(&wrapper.path)?,
            Action::Nothing => return Ok(()),
        }
        if !self.is_trial() {
            let _ = fs::remove_file(wrapper.judge());
        }
        if matches!(self.action, Action::Restore | Action::Forget | Action::Remove) {
            self.diversion.remove(wrapper)?;
            switched::forget(wrapper);
        }
        File::open(wrapper.path.with_file_name(""))?.sync_all()
    }

    /// For after a failure. A wrapper that is still the original must not pass for a switched one.
    pub(super) fn undo(&self) {
        let wrapper = &self.wrapper;
        if matches!(self.action, Action::Replace(_)) && wrapper.if_ours().is_none() {
            let _ = fs::remove_file(wrapper.kept());
            let _ = fs::remove_file(wrapper.judge());
            let _ = Diversion::of(wrapper).remove(wrapper);
            switched::forget(wrapper);
        }
    }

    pub(super) fn clean_up(&self) {
        let _ = fs::remove_file(staged(&self.wrapper.path));
        let _ = fs::remove_file(staged(&self.wrapper.judge()));
    }

    /// Whether it does anything.
    pub fn is_change(&self) -> bool {
        !matches!(self.action, Action::Nothing)
    }

    fn is_trial(&self) -> bool {
        matches!(&self.action, Action::Replace(files) | Action::Update(files) if files.judge.is_some())
    }
}

fn stage(path: &Path, program: &[u8]) -> io::Result<()> {
    let _ = fs::remove_file(staged(path));
    let mut file = File::options().write(true).create_new(true).mode(0o700).open(staged(path))?;
    file.write_all(program)?;
    fchown(&file, Some(0), Some(0))?;
    file.set_permissions(Permissions::from_mode(0o755))?;
    file.sync_all()
}

fn staged(path: &Path) -> PathBuf {
    path.with_added_extension("unladen-new")
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wrapper = self.wrapper.path.display();
        let kept = self.wrapper.kept();
        let kept = kept.display();
        match self.action {
            _ if self.is_trial() => {
                write!(out, "watch {wrapper}, whose original still decides and runs as {kept}")
            }
            Action::Replace(_) => write!(out, "replace {wrapper}, and keep the original as {kept}"),
            Action::Update(_) => write!(out, "update {wrapper}"),
            Action::Restore => write!(out, "restore the original {wrapper}"),
            Action::Forget => write!(out, "remove what was kept for {wrapper}, which is not ours"),
            Action::Remove => write!(out, "remove {wrapper}, since its package is gone"),
            Action::Nothing => write!(out, "leave {wrapper} as it is"),
        }
    }
}
