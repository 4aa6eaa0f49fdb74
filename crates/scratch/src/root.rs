//! `--scratch /`: what stays real, and how a process comes to see a mount on the root.

use std::path::{Path, PathBuf};

use unladen_host::user::User;
use unladen_host::{Context, Result};
use unladen_sys::users::Account;

/// A process's root stays where it is when something is mounted on `/`. But `..` there leads to the
/// topmost mount, so the new root is put together under this name.
const NEW_ROOT: &str = "/..";

/// Results and credentials are kept in these, or they are the kernel's.
const REAL: [&str; 7] = ["/dev", "/home", "/proc", "/root", "/run", "/sys", "/tmp"];

/// Where a CI system collects a step's results, which in a container is in none of those.
const RESULT_VARIABLES: [&str; 4] =
    ["RUNNER_TEMP", "GITHUB_WORKSPACE", "CI_PROJECT_DIR", "WORKSPACE"];

/// The directories that stay real under `--scratch /`.
pub fn real_places(user: Option<&User>) -> Vec<PathBuf> {
    let caller = unladen_host::user::sudo_caller().and_then(|uid| Account::by_id(uid).ok()?);
    let homes = [std::env::var_os("HOME"), caller.map(|it| it.home), user.map(User::home)];
    let homes = homes
        .into_iter()
        .chain(RESULT_VARIABLES.map(std::env::var_os))
        .flatten()
        .map(PathBuf::from);
    let places = REAL.iter().map(PathBuf::from).chain(homes).chain(std::env::current_dir());
    // Accounts such as `daemon` have a directory of programs for a home.
    let may_be_real = |place: &PathBuf| {
        place.is_dir()
            && !["/", "/usr/bin", "/usr/sbin", "/bin", "/sbin"].map(Path::new).contains(&&**place)
    };
    places.filter_map(|place| place.canonicalize().ok()).filter(may_be_real).collect()
}

/// Where `path` is until a process has [entered](enter) the new root.
pub(crate) fn staged(path: &Path) -> PathBuf {
    Path::new(NEW_ROOT).join(path.strip_prefix("/").unwrap_or(path))
}

/// The kernel does not count this as a chroot, so the job can still make user namespaces.
pub(crate) fn enter() -> Result<()> {
    let directory = std::env::current_dir().unwrap_or("/".into());
    rustix::process::chroot(NEW_ROOT)
        .advise("cannot enter the scratch over /", "run as root with CAP_SYS_CHROOT")?;
    std::env::set_current_dir(&directory)
        .context(format_args!("cannot enter {} on the scratch", directory.display()))
}
