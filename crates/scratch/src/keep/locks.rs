//! Locking kept paths, so that no run replaces a path between another's check and its exchange.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use unladen_host::{Error, Result};
use unladen_sys::locks;

/// They are held for a walk over the old versions, so a run that takes more has been stopped.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Released when it is dropped.
pub(super) struct PathLocks(Vec<(Rc<OwnedFd>, u64)>);

impl PathLocks {
    /// Each path comes with its open directory.
    ///
    /// A directory can have only shared locks. So we take those and then look for another holder:
    /// of two runs that race, at least one sees the other.
    pub fn take(paths: &[(&Path, Rc<OwnedFd>)]) -> Result<Self> {
        let began = Instant::now();
        loop {
            let held =
                Self(paths.iter().map(|(path, parent)| (parent.clone(), key(path))).collect());
            let busy = held.0.iter().position(|(parent, key)| {
                locks::share(parent.as_fd(), *key).is_ok()
                    && locks::is_held_by_another(parent.as_fd(), *key).unwrap_or(false)
            });
            let Some(busy) = busy else { return Ok(held) };
            drop(held);
            if began.elapsed() > TIMEOUT {
                let path = paths[busy].0.display();
                return Err(Error::new(format_args!("another run is still replacing {path}"))
                    .way_out("continue or end that one"));
            }
            std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
        }
    }
}

impl Drop for PathLocks {
    fn drop(&mut self) {
        self.0.iter().for_each(|(parent, key)| locks::release(parent.as_fd(), *key));
    }
}

/// Of the name alone, since another run may reach the directory by another path.
fn key(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    path.file_name().hash(&mut hasher);
    hasher.finish()
}
