//! Deciding how to put our programs in place of a service's wrappers, or to take them away again.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::diversion::Diversion;
use super::step::{Action, Files, Step};
use super::switched::{self, DIRECTORIES};
use super::wrapper::{self, ENDINGS, Wrapper, is_there, our_program};
use crate::trust::writer_other_than;

/// A service whose wrappers are ours, or are to be.
#[derive(Debug)]
pub struct Installation {
    /// Its name, such as `cinder`.
    pub service: String,
    /// Where its wrappers are. Without it, the usual directories are searched.
    pub directory: Option<PathBuf>,
    /// The original goes on deciding, and ours only compares.
    pub is_trial: bool,
}

impl Installation {
    /// Those that have been made on this host, whatever has become of their wrappers since.
    pub fn all() -> Vec<Self> {
        let mut places = BTreeMap::new();
        // With no original beside it, a rebuilt directory looks like one that was changed back by hand.
        for wrapper in switched::wrappers().into_iter().filter(|it| is_there(&it.kept())) {
            let is_trial = is_there(&wrapper.judge());
            *places.entry((wrapper.service, wrapper.path.with_file_name(""))).or_default() |=
                is_trial;
        }
        let one = |((service, directory), is_trial)| Self {
            service,
            directory: Some(directory),
            is_trial,
        };
        places.into_iter().map(one).collect()
    }
}

/// Steps that have been checked, and not yet taken.
pub struct Switch {
    /// One for each wrapper.
    pub steps: Vec<Step>,
}

impl Switch {
    /// `ours` is the directory of our programs.
    pub fn install(wanted: &Installation, ours: &Path) -> Result<Self, String> {
        let is_wanted = |wrapper: &Wrapper| is_there(&wrapper.path);
        let wrappers = find(&wanted.service, wanted.directory.as_deref(), [], is_wanted)?;
        Self::plan(wrappers, |wrapper, diversion| {
            let directory = wrapper.path.parent().unwrap_or(&wrapper.path);
            if let Some(why) = writer_other_than(0, directory, false) {
                let directory = directory.display();
                return Err(format!("sudo would run what is in {directory} as root, but {why}"));
            }
            let files = match wanted.is_trial {
                true => Files {
                    wrapper: wrapper.trial_script()?,
                    judge: Some(our_program(ours, "-rootwrap-daemon")?),
                },
                false => Files { wrapper: our_program(ours, wrapper.ending)?, judge: None },
            };
            let Some(old) = wrapper.if_ours() else { return Ok(Action::Replace(files)) };
            let is_done = old == files.wrapper
                && wrapper::read(&wrapper.judge()) == files.judge
                && wrapper.is_in_order()
                && diversion != Diversion::Missing
                && switched::is_remembered(wrapper);
            Ok(if is_done { Action::Nothing } else { Action::Update(files) })
        })
    }

    /// Without `directory`, the usual ones are searched, and those that `install` was given.
    pub fn uninstall(service: &str, directory: Option<&Path>) -> Result<Self, String> {
        let remembered = switched::remembered().filter(|wrapper| wrapper.service == service);
        let remembered = remembered.map(|wrapper| wrapper.path.with_file_name(""));
        let is_wanted = |wrapper: &Wrapper| {
            is_there(&wrapper.path) || is_there(&wrapper.kept()) || switched::has_link(wrapper)
        };
        Self::plan(find(service, directory, remembered, is_wanted)?, |wrapper, diversion| {
            let kept = wrapper.kept();
            let is_missing = is_there(&kept) && !is_there(&wrapper.path);
            match (is_there(&kept), wrapper.if_ours().is_some() || is_missing) {
                (true, true) => match writer_other_than(0, &kept, false) {
                    Some(why) => Err(format!("sudo would run the original as root, but {why}")),
                    None => Ok(Action::Restore),
                },
                (true, false) => Ok(Action::Forget),
                (false, true)
                    if diversion == Diversion::Present && !Diversion::is_packaged(wrapper) =>
                {
                    Ok(Action::Remove)
                }
                (false, true) => {
                    Err(format!("{} is gone; reinstall the service's package", kept.display()))
                }
                (false, false)
                    if diversion == Diversion::Present || switched::has_link(wrapper) =>
                {
                    Ok(Action::Forget)
                }
                (false, false) => Ok(Action::Nothing),
            }
        })
    }

    fn plan(
        wrappers: Vec<Wrapper>,
        choose: impl Fn(&Wrapper, Diversion) -> Result<Action, String>,
    ) -> Result<Self, String> {
        let step = |wrapper: Wrapper| {
            let diversion = Diversion::of(&wrapper);
            Ok(Step { action: choose(&wrapper, diversion)?, wrapper, diversion })
        };
        Ok(Self { steps: wrappers.into_iter().map(step).collect::<Result<_, String>>()? })
    }

    /// All that can run out of room comes first. Then each wrapper changes by one rename, so a
    /// caller finds the old program or the new.
    pub fn apply(&self) -> Result<(), String> {
        if !self.steps.iter().any(Step::is_change) {
            return Ok(());
        } else if !rustix::process::geteuid().is_root() {
            return Err("this takes root; run it with sudo".into());
        }
        let each = |act: fn(&Step) -> io::Result<()>| {
            let failed = |step: &Step, error| {
                format!("cannot change {}: {error}", step.wrapper.path.display())
            };
            self.steps.iter().try_for_each(|step| act(step).map_err(|error| failed(step, error)))
        };
        let result =
            [Step::prepare, Step::keep_original, Step::commit].into_iter().try_for_each(each);
        self.steps.iter().for_each(Step::clean_up);
        result.inspect_err(|_| self.steps.iter().for_each(Step::undo))
    }
}

/// The service's wrappers in `given`, or else in the usual directories and `others`, or else in `PATH`.
fn find(
    service: &str,
    given: Option<&Path>,
    others: impl IntoIterator<Item = PathBuf>,
    is_wanted: impl Fn(&Wrapper) -> bool,
) -> Result<Vec<Wrapper>, String> {
    let is_name = service.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if !is_name || service.is_empty() || service == "unladen" {
        return Err(format!("{service:?} is no service; give a name such as cinder"));
    }
    let within = |mut directories: Vec<PathBuf>| {
        let mut seen = HashSet::new();
        directories
            .retain(|directory| directory.canonicalize().is_ok_and(|real| seen.insert(real)));
        let paths = directories.iter().flat_map(|directory| {
            ENDINGS.map(|ending| directory.join(format!("{service}{ending}")))
        });
        let mut found = Vec::from_iter(paths.filter_map(Wrapper::at).filter(&is_wanted));
        // A link to one of the others follows that one.
        let files = Vec::from_iter(found.iter().flat_map(|it| switched::real(&it.path)));
        let leads_to_other = |path: &Path| {
            let target = path.canonicalize().ok().filter(|_| path.is_symlink());
            target.is_some_and(|it| files.contains(&it) && it.file_name() == path.file_name())
        };
        found.retain(|wrapper| !leads_to_other(&wrapper.path) || is_there(&wrapper.kept()));
        Some(found).filter(|found| !found.is_empty())
    };
    let searched = || within(std::env::split_paths(&std::env::var_os("PATH")?).collect());
    match given {
        Some(given) => within(vec![given.into()])
            .ok_or_else(|| format!("{} has no {service}-rootwrap", given.display())),
        None => within(DIRECTORIES.map(PathBuf::from).into_iter().chain(others).collect())
            .or_else(searched)
            .ok_or_else(|| {
                format!("cannot find {service}-rootwrap; name its directory with --dir")
            }),
    }
}
