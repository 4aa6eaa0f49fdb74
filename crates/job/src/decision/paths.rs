//! Making a plan's paths absolute, so that they can be compared as text.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use unladen_host::user::expand_home;
use unladen_host::{Context, Error, Result};

use crate::plan::{Plan, Scratch};

/// How many dangling links are followed, each leading to the next.
const MOST_LINKS: u32 = 4;

/// Returns the plan with every path resolved, leaving out those that add an obstacle.
pub(super) fn resolve(plan: &Plan, obstacles: &mut Vec<Error>) -> Plan {
    let mut plan = plan.clone();
    let mut sound = |result: Result<()>| result.map_err(|error| obstacles.push(error)).is_ok();
    let scratch_count = plan.scratch.len();
    plan.scratch.retain_mut(|scratch| sound(resolve_scratch(scratch)));
    if plan.scratch.len() < scratch_count {
        // Complaints about these would only repeat the one about their scratch.
        plan.keep.clear();
        plan.keep_on_failure = false;
        plan.setup.clear();
    }
    plan.scratch.sort_by(|a, b| a.path.cmp(&b.path));
    plan.keep.retain_mut(|path| sound(kept(path, &plan.scratch).map(|found| *path = found)));
    plan.keep_flush.retain_mut(|path| sound(future(path).map(|found| *path = found)));
    let key_files = plan.setup.iter_mut().flat_map(|setup| &mut setup.key_file);
    key_files.chain(&mut plan.layering.setup_cache).for_each(|path| *path = expand_home(path));
    plan.layering.setup_cache.retain_mut(|path| sound(future(path).map(|found| *path = found)));
    // Sorted, a path comes just before those inside it, which keeping it covers.
    plan.keep.sort();
    plan.keep.dedup_by(|inner, outer| inner.starts_with(outer));
    plan
}

fn resolve_scratch(scratch: &mut Scratch) -> Result<()> {
    scratch.path = directory(&scratch.path, "--scratch ")?;
    scratch.dir = scratch.dir.as_deref().map(|dir| directory(dir, "dir=")).transpose()?;
    Ok(())
}

fn directory(path: &Path, option: &str) -> Result<PathBuf> {
    let attempt = format_args!("{option}{}", path.display());
    match path.canonicalize().advise(attempt, "create the directory first")? {
        resolved if resolved.is_dir() => Ok(resolved),
        _ => Err(Error::new(format_args!("{attempt} is not a directory")).way_out("name one")),
    }
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).context(format_args!("cannot resolve {:?}", path.display()))
}

/// Resolves the part of `path` that exists, and appends the part that the job may yet create.
fn future(path: &Path) -> Result<PathBuf> {
    future_within(path, MOST_LINKS)
}

fn future_within(path: &Path, links_left: u32) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in absolute(path)?.components() {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            other => resolved.push(other),
        }
        resolved = match (resolved.canonicalize(), resolved.read_link()) {
            (Ok(real), _) => real,
            // A link to something that the job is yet to create.
            (Err(error), Ok(target)) if error.kind() == ErrorKind::NotFound && links_left > 0 => {
                future_within(&resolved.with_file_name("").join(target), links_left - 1)?
            }
            _ => resolved,
        };
    }
    Ok(resolved)
}

/// Follows symbolic links as far as a scratch directory, and none beneath one.
fn kept(path: &Path, scratch: &[Scratch]) -> Result<PathBuf> {
    let refuse = |why: &str, way_out: &str| {
        Error::new(format_args!("--keep {} {why}", path.display())).way_out(way_out)
    };
    let is_inside = |path: &Path| scratch.iter().any(|scratch| path.starts_with(&scratch.path));
    let mut resolved = PathBuf::new();
    for component in absolute(path)?.components() {
        let inside = is_inside(&resolved);
        if inside && resolved.is_symlink() {
            return Err(refuse("passes through a symbolic link", "name the real path"));
        }
        match component {
            Component::ParentDir => drop(resolved.pop()),
            other => resolved.push(other),
        }
        if !inside {
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    if scratch.iter().any(|scratch| scratch.path == resolved) {
        Err(refuse("is a whole scratch directory", "keep the paths inside it that you need"))
    } else if is_inside(&resolved) {
        Ok(resolved)
    } else {
        Err(refuse("is in no --scratch directory", "add one, or leave it out: it stays anyway"))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_up_to_a_scratch_and_not_beneath_it() {
        let temporary = tempfile::tempdir().unwrap();
        let top = temporary.path().canonicalize().unwrap();
        std::fs::create_dir(top.join("build")).unwrap();
        symlink("build", top.join("alias")).unwrap();
        symlink("..", top.join("build/up")).unwrap();
        let scratch = [Scratch { path: top.join("build"), ..Scratch::default() }];
        let keep = |path| kept(&top.join(path), &scratch).map_err(|error| error.to_string());

        assert_eq!(keep("alias/new/./out/"), Ok(top.join("build/new/out")));
        assert_eq!(keep("build/../build/up"), Ok(top.join("build/up")));
        assert!(keep("build/up/file").unwrap_err().contains("symbolic link"));
        assert!(keep("build/../other").unwrap_err().contains("no --scratch"));
        assert!(keep("alias").unwrap_err().contains("whole scratch"));
        assert_eq!(future(&top.join("alias/a/../b")), Ok(top.join("build/b")));
        symlink("alias/later", top.join("dangling")).unwrap();
        assert_eq!(future(&top.join("dangling/f")), Ok(top.join("build/later/f")));
    }
}
