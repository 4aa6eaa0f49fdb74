//! What to mount for one job, once its plan has been checked against this host.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use unladen_host::mounts::SCRATCH_SOURCE;
use unladen_host::user::User;
use unladen_layers::{Draft, Layer};

use crate::option::{Scratch, Store};

/// All paths are absolute.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Sorted, so that a directory comes before those inside it.
    pub scratch: Vec<Scratch>,
    /// Directories that stay real, though they may be beneath a scratch.
    pub real: Vec<PathBuf>,
    /// Shown over the real files, the last one on top.
    pub layers: Vec<Rc<Layer>>,
    /// Where those are kept, which the job is not shown.
    pub layer_store: Option<PathBuf>,
    pub keep: Vec<PathBuf>,
    pub keep_on_failure: bool,
    /// Whose rights `keep` has, if not ours.
    pub user: Option<User>,
    pub needs_user_namespace: bool,
    /// Nothing can be held if our exit ends a container.
    pub is_init: bool,
    pub role: Role,
}

/// What the scratch is for.
#[derive(Clone, Debug, Default)]
pub enum Role {
    #[default]
    Job,
    /// A set-up, or a command that gives its key. It can write nowhere else but to its `caches`.
    Setup {
        caches: Vec<PathBuf>,
        /// The scratch directories, such as `/tmp`, that are no part of a layer.
        temporary: Vec<PathBuf>,
        /// Where its writes are saved.
        draft: Option<Rc<Draft>>,
    },
    /// `unladen scratch mount`.
    Lasting,
    /// Stands in for the real files, and is exactly as slow.
    Copy,
}

/// Where a set-up gets a private copy, which is no part of its layer.
pub fn temporary_places(covers_root: bool) -> impl Iterator<Item = PathBuf> {
    // Packages make lock files and directories in /run as they are installed.
    let places = ["/tmp", "/dev/shm"].into_iter().chain(covers_root.then_some("/run"));
    places.filter_map(|place| Path::new(place).canonicalize().ok())
}

impl Settings {
    /// The same scratch, for a set-up on top of the layers.
    pub fn for_setup(&self, caches: &[PathBuf], draft: Option<Rc<Draft>>) -> Self {
        let mut settings = Self { keep: Vec::new(), ..self.clone() };
        settings.real.extend_from_slice(caches);
        for scratch in &mut settings.scratch {
            // A server could forge what is read back from it, and later jobs would run that.
            if let Store::Nbd(_) = scratch.store {
                scratch.store = Store::Default;
            }
        }
        let places = temporary_places(self.covers_root());
        let is_writable = |place: &PathBuf| {
            self.scratch_of(place).is_some() || caches.iter().any(|cache| place.starts_with(cache))
        };
        let temporary: Vec<_> = places.filter(|place| !is_writable(place)).collect();
        let model = settings.scratch[0].clone();
        for path in temporary.iter().cloned() {
            // A set-up may download much to /tmp, and memory is quicker to mount.
            settings.scratch.push(match path.ends_with("tmp") && draft.is_some() {
                true => Scratch { path, size: None, copy: false, ..model.clone() },
                false => Scratch { path, store: Store::Memory, ..Scratch::default() },
            });
        }
        settings.scratch.sort_by(|a, b| a.path.cmp(&b.path));
        settings.role = Role::Setup { caches: caches.into(), temporary, draft };
        settings
    }

    pub fn covers_root(&self) -> bool {
        self.scratch.first().is_some_and(Scratch::is_root)
    }

    /// The index of the scratch whose store takes a write to `path`.
    pub fn scratch_of(&self, path: &Path) -> Option<usize> {
        let index = self.scratch.iter().rposition(|scratch| path.starts_with(&scratch.path))?;
        let top = &self.scratch[index].path;
        let is_real = |real: &PathBuf| path.starts_with(real) && !top.starts_with(real);
        (!self.real.iter().chain(&self.layer_store).any(is_real)).then_some(index)
    }

    pub(crate) fn draft(&self) -> Option<&Draft> {
        let Role::Setup { draft, .. } = &self.role else { return None };
        draft.as_deref()
    }

    pub(crate) fn is_temporary(&self, scratch: &Scratch) -> bool {
        matches!(&self.role, Role::Setup { temporary, .. } if temporary.contains(&scratch.path))
    }

    /// What the mount table shows as the source of its mounts.
    pub(crate) fn source(&self) -> String {
        match self.role {
            Role::Job | Role::Setup { .. } => SCRATCH_SOURCE.into(),
            Role::Lasting => format!("{SCRATCH_SOURCE}:{}", std::process::id()),
            Role::Copy => "unladen-copy".into(),
        }
    }
}
