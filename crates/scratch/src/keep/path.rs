//! One `--keep` path: what it was when the job started, and what it is at the end.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, statat};
use rustix::io::Errno;
use unladen_host::{Error, Result};
use unladen_sys::descriptors;

use super::fingerprint::Fingerprint;
use super::policy::{self, Action, Facts, JobResult, Version};
use super::staging::Source;
use crate::cover::Cover;
use crate::region::Region;
use unladen_tree as tree;

pub(crate) struct KeptPath {
    pub(super) path: PathBuf,
    pub(super) cover: usize,
    /// The real files when the job started.
    real: Option<Fingerprint>,
    /// Their copy on the scratch then, where there is no overlay to say what the job has touched.
    copy: Option<Fingerprint>,
}

impl KeptPath {
    /// Fails if it is already clear that replacing `path` would be impossible or lose data.
    pub fn new(path: &Path, covers: &[Cover], passed_through: &[Region]) -> Result<Self> {
        let regions = covers.iter().map(|cover| &cover.region).chain(passed_through);
        let cover = covers.iter().rposition(|cover| path.starts_with(&cover.region.path));
        let is_over_cover =
            |point: &Path| cover.is_none_or(|at| point.starts_with(&covers[at].region.path));
        let mount = regions.map(|region| (&region.path, region.passes_through)).find(
            |(point, passes_through)| {
                point.starts_with(path)
                    || *passes_through && path.starts_with(point) && is_over_cover(point)
            },
        );
        let (Some(cover), None) = (cover, mount) else {
            return Err(Error::new(format_args!(
                "--keep {} cannot be replaced in one step because of the mount at {}",
                path.display(),
                mount.map_or(path, |(point, _)| point).display(),
            ))
            .way_out("keep paths that hold no mount and no other scratch"));
        };
        if let Some(file) = files_open_for_writing().find(|file| file.starts_with(path)) {
            return Err(Error::new(format_args!(
                "--keep {} would replace {}, which was opened for the job to write to",
                path.display(),
                file.display(),
            ))
            .way_out("redirect to a file elsewhere, or let the job open it"));
        }
        let on = &covers[cover];
        let real = Fingerprint::of(&on.region.real, on.relative(path));
        let copy = on.upper().is_none().then(|| Fingerprint::of(&on.view, on.relative(path)));
        Ok(Self { path: path.into(), cover, real, copy: copy.flatten() })
    }

    /// Whether another program has changed the real path since the job started.
    pub(super) fn was_changed(&self, cover: &Cover) -> bool {
        self.real != self.real_now(cover)
    }

    fn real_now(&self, cover: &Cover) -> Option<Fingerprint> {
        Fingerprint::of(&cover.region.real, cover.relative(&self.path))
    }

    pub(super) fn decide(&self, cover: &Cover, job: JobResult) -> (Action, Source) {
        let relative = cover.relative(&self.path);
        let version = match statat(&cover.view, relative, AtFlags::SYMLINK_NOFOLLOW) {
            _ if cover.is_untouched(&self.path) => Version::Untouched,
            Err(Errno::NOENT) if !passes_through_link(cover, relative) => Version::Absent,
            // Copying will say what is wrong.
            _ => Version::Present,
        };
        let existed = self.real.is_some();
        let was_changed = version != Version::Untouched && self.was_changed(cover);
        match policy::decide(Facts { job, version, existed, was_changed }) {
            // A fingerprint can miss a change, so it spares us only a copy that replaces nothing.
            Action::SetAside(_)
                if self.copy.is_some() && self.copy == Fingerprint::of(&cover.view, relative) =>
            {
                (Action::Leave, Source::View)
            }
            // An overlay cannot be trusted once the files under it have changed.
            action if was_changed && existed && cover.upper().is_some() => {
                (action, Source::Changes)
            }
            action => (action, Source::View),
        }
    }

    /// The error for a path that exists neither before the job nor after it.
    pub(super) fn missing(&self, cover: &Cover) -> Error {
        const MOST_NAMED: usize = 5;
        let listing = |directory: &Path| {
            let within = Path::new(".").join(directory.strip_prefix(&cover.region.path).ok()?);
            let mut names = tree::entries(tree::open_directory(&cover.view, within).ok()?).ok()?;
            names.sort();
            let more = if names.len() > MOST_NAMED { " and more" } else { "" };
            let names: Vec<_> =
                names.iter().take(MOST_NAMED).map(|n| n.to_string_lossy()).collect();
            let names = if names.is_empty() { "nothing".into() } else { names.join(", ") };
            Some(format!(", and {} held {names}{more}", directory.display()))
        };
        let nearby = self.path.ancestors().skip(1).find_map(listing).unwrap_or_default();
        Error::new(format_args!("--keep {}: the job did not make it{nearby}", self.path.display()))
            .way_out("name one file or directory that the job makes, and no pattern")
    }
}

fn passes_through_link(cover: &Cover, relative: &Path) -> bool {
    relative
        .ancestors()
        .skip(1)
        .any(|parent| rustix::fs::readlinkat(&cover.view, parent, Vec::new()).is_ok())
}

/// The real files that the job inherits for writing, such as a redirected standard output.
fn files_open_for_writing() -> impl Iterator<Item = PathBuf> {
    let numbers = (0..=2).chain(descriptors::inherited().unwrap_or_default());
    numbers.filter_map(|number| {
        let link = PathBuf::from(format!("/proc/self/fd/{number}"));
        // The link's mode shows the access that the file was opened for.
        let access = Mode::from_raw_mode(link.symlink_metadata().ok()?.permissions().mode());
        let has_content = link.metadata().ok()?.is_file();
        link.read_link().ok().filter(|_| has_content && access.contains(Mode::WUSR))
    })
}
