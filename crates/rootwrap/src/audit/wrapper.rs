//! A service's wrapper, and the files that we keep beside it.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::trust::writer_other_than;

pub const ENDINGS: [&str; 2] = ["-rootwrap", "-rootwrap-daemon"];
pub const KEPT: &str = "before-unladen";
/// Bytes that every wrapper of the first release has, which had no mark. They must never change.
const UNMARKED_RELEASE: &[u8] =
    b"unladen-rootwrap refuses to run setuid or setgid; run chmod ug-s on it";
const TRIAL_HOOK: &str = include_str!("trial_hook.py");
/// The start of that, which must never change either.
const TRIAL_MARK: &[u8] = b"\n# unladen-rootwrap-trial:";
const LARGEST_PROGRAM: u64 = 256 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wrapper {
    pub path: PathBuf,
    pub service: String,
    pub ending: &'static str,
}

impl Wrapper {
    /// `None` if it is not named like one.
    pub fn at(path: PathBuf) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let named = |ending| Some((name.strip_suffix(ending)?.to_owned(), ending));
        let (service, ending) = ENDINGS.into_iter().find_map(named)?;
        Some(Self { path, service, ending })
    }

    pub fn conf(&self) -> PathBuf {
        Path::new("/etc").join(&self.service).join("rootwrap.conf")
    }

    /// The original, while ours has its place.
    pub fn kept(&self) -> PathBuf {
        self.path.with_added_extension(KEPT)
    }

    /// Our program that decides beside the original, during a trial.
    pub fn judge(&self) -> PathBuf {
        self.path.with_added_extension("unladen-trial")
    }

    /// Its bytes, if it is one of our programs or the script of a trial.
    pub fn if_ours(&self) -> Option<Vec<u8>> {
        // We make no link, so this one is the original, wherever it leads.
        if self.path.is_symlink() && !is_there(&self.kept()) {
            return None;
        }
        let bytes = read(&self.path)?;
        let has = |mark: &[u8]| bytes.windows(mark.len()).any(|window| window == mark);
        let is_ours = match bytes.starts_with(b"#!") {
            true => has(TRIAL_MARK),
            // That release never put a wrapper in place without saving the original beside it.
            false => is_marked(&bytes) || (is_there(&self.kept()) && has(UNMARKED_RELEASE)),
        };
        is_ours.then_some(bytes)
    }

    pub fn is_in_order(&self) -> bool {
        let mode = self.path.symlink_metadata().map(|file| file.permissions().mode());
        mode.is_ok_and(|mode| mode == libc::S_IFREG | 0o755)
            && writer_other_than(0, &self.path, false).is_none()
    }

    /// What has become of one that was switched, unless it is as it should be.
    pub fn lapse(&self) -> Option<&'static str> {
        let Some(bytes) = self.if_ours() else {
            return Some(match is_there(&self.kept()) {
                true => {
                    "it has gone back to Python since it was switched; run sudo unladen rootwrap refresh"
                }
                false => {
                    "it has gone back to Python since it was switched; run install again, or uninstall"
                }
            });
        };
        let current = our_program(std::env::current_exe().ok()?.parent()?, self.ending).ok()?;
        (bytes != current && !is_there(&self.judge())).then_some(
            "it is a copy from another build of unladen; run sudo unladen rootwrap refresh",
        )
    }

    /// The script for a trial, which the original's own Python runs.
    pub fn trial_script(&self) -> Result<Vec<u8>, String> {
        let original = if self.if_ours().is_some() { self.kept() } else { self.path.clone() };
        let bytes = read(&original).unwrap_or_default();
        let lines = Vec::from_iter(bytes.split_inclusive(|&byte| byte == b'\n').take(3));
        let names_python = |line: &[u8]| line.windows(6).any(|word| word == b"python");
        let start = match lines[..] {
            [first, _, ..] if first.starts_with(b"#!") && names_python(first) => &lines[..1],
            // pip's way for a long path.
            [b"#!/bin/sh\n", second, _] if second.starts_with(b"'''exec'") => &lines[..],
            _ => {
                return Err(format!(
                    "{} is no Python script, so there can be no trial",
                    original.display()
                ));
            }
        };
        Ok([&start.concat(), TRIAL_HOOK.as_bytes()].concat())
    }
}

/// The bytes of our program for wrappers with this ending.
pub fn our_program(directory: &Path, ending: &str) -> Result<Vec<u8>, String> {
    let source = directory.join(format!("unladen{ending}"));
    read(&source).filter(|bytes| is_marked(bytes)).ok_or_else(|| {
        format!("{} is missing or is not ours; install it beside unladen", source.display())
    })
}

pub fn read(file: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = File::open(Some(file).filter(|file| file.is_file())?).ok()?;
    file.take(LARGEST_PROGRAM).read_to_end(&mut bytes).ok().map(|_| bytes)
}

fn is_marked(program: &[u8]) -> bool {
    object::File::parse(program)
        .is_ok_and(|file| file.section_by_name(unladen_sys::mark::SECTION).is_some())
}

pub fn is_there(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
