//! `--keep`: which paths are replaced with the job's version, and in what order.
//!
//! Every path is [staged](super::staging) before any is put in place. The overlay reads the real
//! files, so only while they are untouched is a held scratch sure to be whole.

use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, fstat, openat2};
use unladen_sys::descriptors;

use super::layer::Layer;
use super::region::Region;
use super::staging::{Leftover, Stager};
use crate::error::{Context, Error, Result};
use crate::report::Report;
use crate::user::{User, with_rights_of};

pub(super) struct KeptPath {
    path: PathBuf,
    layer: usize,
    /// The real directory there when the job started, held open so that its number is not reused.
    original: Option<OwnedFd>,
}

impl KeptPath {
    /// Fails if it is already clear that replacing `path` would be impossible or lose data.
    pub fn new(path: &Path, layers: &[Layer], passed_through: &[Region]) -> Result<Self> {
        let regions = layers.iter().map(|layer| &layer.region).chain(passed_through);
        let mount = regions.map(|region| (&region.path, region.passes_through)).find(
            |(point, passes_through)| {
                point.starts_with(path) || *passes_through && path.starts_with(point)
            },
        );
        let layer = layers.iter().rposition(|layer| path.starts_with(&layer.region.path));
        let (Some(layer), None) = (layer, mount) else {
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
        Ok(Self { path: path.into(), layer, original: real_directory(path, &layers[layer]) })
    }

    /// If the directory under the overlay was replaced, the job's view of it has lost files.
    fn check_original(&self, layer: &Layer) -> Result<()> {
        let inode = |directory: &OwnedFd| fstat(directory).map(|status| status.st_ino).ok();
        let now = real_directory(&self.path, layer);
        match &self.original {
            Some(then) if inode(then) != now.as_ref().and_then(inode) => {
                Err(Error::new("another program replaced or removed it while the job ran"))
            }
            _ => Ok(()),
        }
    }
}

fn real_directory(path: &Path, layer: &Layer) -> Option<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS;
    openat2(&layer.region.real, layer.relative(path), flags, Mode::empty(), resolve).ok()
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

/// Returns the old versions, which are still on disk under temporary names.
pub(super) fn copy_out(
    paths: &[KeptPath],
    layers: &[Layer],
    user: Option<&User>,
    report: &mut Report,
) -> Vec<Leftover> {
    let (untouched, changed): (Vec<_>, Vec<_>) =
        paths.iter().partition(|kept| layers[kept.layer].is_untouched(&kept.path));
    untouched.into_iter().for_each(|kept| not_produced(&kept.path, report));
    let replaced = with_rights_of(user, || replace_all(&changed, layers, report));
    replaced.context("cannot take on the rights of --user for --keep").unwrap_or_else(|error| {
        report.errors.push(error);
        Vec::new()
    })
}

fn replace_all(paths: &[&KeptPath], layers: &[Layer], report: &mut Report) -> Vec<Leftover> {
    let (mut stager, mut copies) = (Stager::default(), Vec::new());
    let errors_before = report.errors.len();
    for kept in paths {
        let layer = &layers[kept.layer];
        match stager.stage(&kept.path, layer, || kept.check_original(layer)) {
            Ok(Some(copy)) => copies.push(copy),
            Ok(None) => not_produced(&kept.path, report),
            Err(cause) => report.errors.push(not_kept(&kept.path, cause)),
        }
    }

    // What could not be written back during the copy may have been read as zeroes.
    report.errors.extend(layers.iter().try_for_each(Layer::check_writes).err());
    let all_staged = report.errors.len() == errors_before;
    let mut old_versions = Vec::new();
    for copy in copies {
        let published = match all_staged {
            true => copy.publish(),
            false => Err(Error::new("nothing is replaced unless everything can be")),
        };
        match published {
            Ok(()) => {
                report.kept.push(copy.path.to_string_lossy().into_owned());
                old_versions.push(copy.leftover);
            }
            Err(cause) => {
                let _ = copy.leftover.remove();
                report.errors.push(not_kept(copy.path, cause));
            }
        }
    }
    let finished =
        stager.finish_parents().context("cannot set the mode of a kept path's directory");
    report.errors.extend(finished.err());
    if stager.inexact() > 0 && !report.kept.is_empty() {
        report.notices.push(format!(
            "{} kept files lack their owner, set-id bits or extended attributes, which this user \
             or filesystem cannot give them",
            stager.inexact()
        ));
    }
    if stager.withheld() > 0 {
        report.notices.push(format!(
            "the set-id bits, capabilities or device nodes of {} files were not kept, since a \
             storage server could have forged them; to keep them, add trust=true to --scratch",
            stager.withheld()
        ));
    }
    old_versions
}

fn not_produced(path: &Path, report: &mut Report) {
    let path = path.display();
    report.notices.push(format!("the job did not produce {path}, so nothing was copied there"));
}

fn not_kept(path: &Path, cause: Error) -> Error {
    Error::new(format_args!("{} was not kept and stays as it was: {cause}", path.display()))
}
