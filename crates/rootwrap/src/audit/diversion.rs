//! Telling dpkg to put a package's wrapper where we keep the original, so that an upgrade spares ours.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Output};

use super::switched::real;
use super::wrapper::{KEPT, Wrapper};

const DIVERT: &str = "/usr/bin/dpkg-divert";
const QUERY: &str = "/usr/bin/dpkg-query";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Diversion {
    /// No Debian package has the file, or someone else has diverted it.
    Needless,
    Missing,
    Present,
}

impl Diversion {
    pub fn of(wrapper: &Wrapper) -> Self {
        let state = || -> io::Result<Self> {
            let path = real(&wrapper.path)?;
            let place = run(DIVERT, &["--truename".as_ref(), &path])?.stdout;
            let is_at =
                |path: &Path| place.strip_suffix(b"\n") == Some(path.as_os_str().as_bytes());
            Ok(if is_at(&path.with_added_extension(KEPT)) {
                Self::Present
            } else if is_at(&path) && Self::is_packaged(wrapper) {
                Self::Missing
            } else {
                Self::Needless
            })
        };
        state().unwrap_or(Self::Needless)
    }

    /// Whether an installed package has the file.
    pub fn is_packaged(wrapper: &Wrapper) -> bool {
        let found = real(&wrapper.path).and_then(|path| run(QUERY, &["--search".as_ref(), &path]));
        // A package's line starts with its name, and a diversion's with words.
        let is_owner =
            |line: &str| line.split(' ').next().is_some_and(|name| name.ends_with([':', ',']));
        found.is_ok_and(|found| String::from_utf8_lossy(&found.stdout).lines().any(is_owner))
    }

    pub fn add(self, wrapper: &Wrapper) -> io::Result<()> {
        if self == Self::Missing { change("--add", wrapper) } else { Ok(()) }
    }

    pub fn remove(self, wrapper: &Wrapper) -> io::Result<()> {
        if self == Self::Present { change("--remove", wrapper) } else { Ok(()) }
    }
}

/// We move the files ourselves, since a caller must always find a wrapper.
fn change(action: &str, wrapper: &Wrapper) -> io::Result<()> {
    let path = real(&wrapper.path)?;
    let kept = path.with_added_extension(KEPT);
    let output = run(
        DIVERT,
        &[
            "--local".as_ref(),
            "--no-rename".as_ref(),
            "--divert".as_ref(),
            &kept,
            action.as_ref(),
            &path,
        ],
    )?;
    let complaint = || io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned());
    output.status.success().then_some(()).ok_or_else(complaint)
}

fn run(program: &str, arguments: &[&Path]) -> io::Result<Output> {
    Command::new(program).env("LC_ALL", "C").args(arguments).output()
}
