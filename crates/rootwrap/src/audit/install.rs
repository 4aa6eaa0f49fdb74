//! Deciding how to put our programs in place of a service's wrappers, or to take them away again.

use std::collections::BTreeMap;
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
        for wrapper in switched::wrappers() {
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
        Self::plan(&wanted.service, wanted.directory.as_deref(), |wrapper, diversion| {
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

    /// Without `directory`, the usual ones are searched.
    pub fn uninstall(service: &str, directory: Option<&Path>) -> Result<Self, String> {
        Self::plan(service, directory, |wrapper, diversion| {
            let kept = wrapper.kept();
            match (is_there(&kept), wrapper.if_ours().is_some()) {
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
                (false, false) => Ok(Action::Nothing),
            }
        })
    }

    fn plan(
        service: &str,
        directory: Option<&Path>,
        choose: impl Fn(&Wrapper, Diversion) -> Result<Action, String>,
    ) -> Result<Self, String> {
        let is_name =
            service.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_name || service.is_empty() || service == "unladen" {
            return Err(format!("{service:?} is no service; give a name such as cinder"));
        }
        let mut steps = Vec::new();
        for directory in directories(service, directory)? {
            if let Some(why) = writer_other_than(0, &directory, false) {
                return Err(format!(
                    "sudo would run what is in {} as root, but {why}",
                    directory.display()
                ));
            }
            for ending in ENDINGS {
                let path = directory.join(format!("{service}{ending}"));
                if is_there(&path) {
                    let wrapper = Wrapper { path, service: service.into(), ending };
                    let diversion = Diversion::of(&wrapper);
                    steps.push(Step { action: choose(&wrapper, diversion)?, wrapper, diversion });
                }
            }
        }
        Ok(Self { steps })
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

/// Those that hold a wrapper of the service.
fn directories(service: &str, given: Option<&Path>) -> Result<Vec<PathBuf>, String> {
    let holding = |candidates: Vec<PathBuf>| {
        let holds = |directory: &PathBuf| {
            ENDINGS.iter().any(|end| is_there(&directory.join(format!("{service}{end}"))))
        };
        let mut found: Vec<_> = candidates.into_iter().filter(holds).collect();
        let mut seen = std::collections::HashSet::new();
        found.retain(|directory| seen.insert(directory.canonicalize().ok()));
        Some(found).filter(|found| !found.is_empty())
    };
    let searched = || holding(std::env::split_paths(&std::env::var_os("PATH")?).collect());
    match given {
        Some(given) => holding(vec![given.into()])
            .ok_or_else(|| format!("{} has no {service}-rootwrap", given.display())),
        None => {
            (holding(DIRECTORIES.map(PathBuf::from).into()).or_else(searched)).ok_or_else(|| {
                format!("cannot find {service}-rootwrap; name its directory with --dir")
            })
        }
    }
}
