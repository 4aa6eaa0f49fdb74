//! Putting our programs in place of a service's wrappers, and taking them away again.

use std::fmt;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use object::Object;

use crate::trust::writer_other_than;

/// sudo's usual `secure_path`.
const DIRECTORIES: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
const ENDINGS: [&str; 2] = ["-rootwrap", "-rootwrap-daemon"];
const KEPT: &str = "before-unladen";
const STAGED: &str = "unladen-new";
/// Bytes that every wrapper of the first release has, which had no mark. They must never change.
const UNMARKED_RELEASE: &[u8] =
    b"unladen-rootwrap refuses to run setuid or setgid; run chmod ug-s on it";
const LARGEST_PROGRAM: u64 = 256 << 20;

/// One wrapper, and what is to happen to it.
pub struct Step {
    wrapper: PathBuf,
    action: Action,
}

enum Action {
    Replace(Vec<u8>),
    Update(Vec<u8>),
    Restore,
    /// The service's own package has put a wrapper back since.
    Forget,
    Nothing,
}

/// Steps that have been checked, and not yet taken.
pub struct Switch {
    /// One for each wrapper.
    pub steps: Vec<Step>,
}

impl Switch {
    /// `ours` is the directory of our programs. Without `directory`, the usual ones are searched.
    pub fn install(service: &str, directory: Option<&Path>, ours: &Path) -> Result<Self, String> {
        Self::plan(service, directory, |wrapper, ending| {
            let source = ours.join(format!("unladen{ending}"));
            let lacking = || {
                format!("{} is missing or is not ours; install it beside unladen", source.display())
            };
            let program = if_ours(&source).ok_or_else(lacking)?;
            Ok(match if_ours(wrapper) {
                None => Action::Replace(program),
                Some(old) if old == program && is_in_order(wrapper) => Action::Nothing,
                Some(_) => Action::Update(program),
            })
        })
    }

    /// See [`Self::install`].
    pub fn uninstall(service: &str, directory: Option<&Path>) -> Result<Self, String> {
        Self::plan(service, directory, |wrapper, _| {
            let kept = beside(wrapper, KEPT);
            match (is_there(&kept), if_ours(wrapper).is_some()) {
                (true, true) => match writer_other_than(0, &kept, false) {
                    Some(why) => Err(format!("sudo would run the original as root, but {why}")),
                    None => Ok(Action::Restore),
                },
                (true, false) => Ok(Action::Forget),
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
        choose: impl Fn(&Path, &str) -> Result<Action, String>,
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
                let wrapper = directory.join(format!("{service}{ending}"));
                if is_there(&wrapper) {
                    steps.push(Step { action: choose(&wrapper, ending)?, wrapper });
                }
            }
        }
        Ok(Self { steps })
    }

    /// All that can run out of room comes first. Then each wrapper changes by one rename, so a
    /// caller finds the old program or the new.
    pub fn apply(&self) -> Result<(), String> {
        if self.steps.iter().all(|step| matches!(step.action, Action::Nothing)) {
            return Ok(());
        } else if !rustix::process::geteuid().is_root() {
            return Err("this takes root; run it with sudo".into());
        }
        let each = |act: fn(&Step) -> io::Result<()>| {
            let failed =
                |step: &Step, error| format!("cannot change {}: {error}", step.wrapper.display());
            self.steps.iter().try_for_each(|step| act(step).map_err(|error| failed(step, error)))
        };
        let result =
            [Step::prepare, Step::keep_original, Step::commit].into_iter().try_for_each(each);
        self.steps.iter().for_each(|step| _ = fs::remove_file(beside(&step.wrapper, STAGED)));
        result
    }
}

impl Step {
    fn prepare(&self) -> io::Result<()> {
        let staged = beside(&self.wrapper, STAGED);
        let (Action::Replace(program) | Action::Update(program)) = &self.action else {
            return Ok(());
        };
        let _ = fs::remove_file(&staged);
        let mut file = File::options().write(true).create_new(true).mode(0o700).open(&staged)?;
        file.write_all(program)?;
        fchown(&file, Some(0), Some(0))?;
        file.set_permissions(Permissions::from_mode(0o755))?;
        file.sync_all()
    }

    fn keep_original(&self) -> io::Result<()> {
        if !matches!(self.action, Action::Replace(_)) {
            return Ok(());
        }
        // An older one is of a version that the service's package has replaced since.
        let _ = fs::remove_file(beside(&self.wrapper, KEPT));
        // A second name keeps the owner, mode and labels, and keeps a link as a link.
        fs::hard_link(&self.wrapper, beside(&self.wrapper, KEPT))
    }

    fn commit(&self) -> io::Result<()> {
        match self.action {
            Action::Replace(_) | Action::Update(_) => {
                fs::rename(beside(&self.wrapper, STAGED), &self.wrapper)?
            }
            Action::Restore => fs::rename(beside(&self.wrapper, KEPT), &self.wrapper)?,
            Action::Forget => fs::remove_file(beside(&self.wrapper, KEPT))?,
            Action::Nothing => return Ok(()),
        }
        File::open(self.wrapper.with_file_name(""))?.sync_all()
    }
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wrapper = self.wrapper.display();
        let kept = beside(&self.wrapper, KEPT);
        match self.action {
            Action::Replace(_) => {
                write!(out, "replace {wrapper}, and keep the original as {}", kept.display())
            }
            Action::Update(_) => write!(out, "update {wrapper}"),
            Action::Restore => write!(out, "restore the original {wrapper}"),
            Action::Forget => write!(out, "remove {}, since {wrapper} is not ours", kept.display()),
            Action::Nothing => write!(out, "leave {wrapper} as it is"),
        }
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

/// The file's bytes, if it is one of our programs.
fn if_ours(file: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(Some(file).filter(|file| file.is_file())?)
        .ok()?
        .take(LARGEST_PROGRAM)
        .read_to_end(&mut bytes)
        .ok()?;
    let is_marked =
        object::File::parse(&*bytes).ok()?.section_by_name(unladen_sys::mark::SECTION).is_some();
    // That release never put a wrapper in place without saving the original beside it.
    let is_first_release = || {
        is_there(&beside(file, KEPT))
            && bytes.windows(UNMARKED_RELEASE.len()).any(|window| window == UNMARKED_RELEASE)
    };
    (is_marked || is_first_release()).then_some(bytes)
}

fn is_in_order(wrapper: &Path) -> bool {
    let mode = wrapper.symlink_metadata().map(|file| file.permissions().mode());
    mode.is_ok_and(|mode| mode == libc::S_IFREG | 0o755)
        && writer_other_than(0, wrapper, false).is_none()
}

fn is_there(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn beside(wrapper: &Path, extension: &str) -> PathBuf {
    wrapper.with_added_extension(extension)
}
