//! A store's writes, and the layers, shown over one real directory.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::Stat;
use unladen_host::{Context, Result};
use unladen_tree::{self as tree, Entry, is_directory};

use crate::overlay::{self, Overlay};
use crate::region::Region;
use crate::stack::Stack;

pub(crate) struct Cover {
    pub region: Region,
    /// What the job sees.
    pub view: OwnedFd,
    /// See [`tree::copy::Copier::withholds_privilege`].
    pub is_distrusted: bool,
    /// Set where an overlay reads through to the real files or to layers.
    pub overlay: Option<Overlay>,
    /// The directory of the store that holds what the job writes.
    pub stored: Option<Rc<OwnedFd>>,
    pub stack: Rc<Stack>,
    /// Set where the job writes straight to a filesystem that others use too.
    pub shares_filesystem: bool,
}

impl Cover {
    /// The job's own changes, unless they are made to a copy of the real files.
    pub fn upper(&self) -> Option<&OwnedFd> {
        self.overlay.as_ref().map(|overlay| &*overlay.upper)
    }

    /// See [`tree::copy::Copier::unindexed_upper`].
    pub fn unindexed_upper(&self) -> Option<(PathBuf, Rc<OwnedFd>)> {
        let overlay = self.overlay.as_ref().filter(|overlay| overlay.index().is_err())?;
        Some((self.region.path.clone(), overlay.upper.clone()))
    }

    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.region.path).unwrap_or(path)
    }

    /// Being volatile, a cover flushes nothing here. It only reports writes that were lost.
    pub fn check_writes(&self) -> Result<()> {
        if self.shares_filesystem {
            return Ok(());
        }
        unladen_sys::flush::filesystem(self.view.as_fd()).advise(
            format_args!("the scratch at {} lost writes", self.region.path.display()),
            "nothing was kept; if its disk or its server's quota is full, free some or lower size=",
        )
    }

    /// Whether it is certain that neither the job nor a set-up changed anything at or beneath `path`.
    pub fn is_untouched(&self, path: &Path) -> bool {
        let Some(overlay) = self.overlay.as_ref().filter(|_| !self.stack.touches(path)) else {
            return false;
        };
        let relative = self.relative(path);
        // A file with several names can be changed through any of them, and is then indexed.
        if !overlay.indexed().is_empty() {
            let mut has_links = false;
            tree::visit(self.region.real.as_fd(), relative, &mut |status: &Stat| {
                has_links |= !is_directory(status) && status.st_nlink > 1;
            });
            if has_links {
                return false;
            }
        }
        let mut directory = overlay.upper.clone();
        for name in relative {
            let hides =
                !overlay::hiding_marks(Entry { directory: directory.as_fd(), name }).is_empty();
            directory = match tree::open_directory(&directory, name) {
                Ok(_) if hides => return false,
                Ok(inner) => Rc::new(inner),
                Err(error) => return error.kind() == io::ErrorKind::NotFound,
            };
        }
        false
    }
}
