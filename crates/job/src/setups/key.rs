//! Gathering what goes into a set-up's key.

use std::collections::HashMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::Mode;
use rustix::process::{getegid, geteuid, umask};
use unladen_host::user::{User, with_rights_of};
use unladen_host::{Context, Result};
use unladen_layers::{Ingredient, Key, Origin, Recipe, digest_key_file};

use super::command::Commands;
use crate::plan::Setup;

/// The digests of the key files that are pipes, which can be read only once.
pub(super) type Piped = HashMap<PathBuf, Vec<u8>>;

pub(super) fn of(
    setup: &Setup,
    commands: &Commands<'_>,
    store: &Path,
    piped: &mut Piped,
) -> Result<(Key, Origin)> {
    let Commands { settings, scratch, .. } = commands;
    let user = settings.setup_user();
    let mut declared = Vec::from_iter(
        setup.key.iter().map(|text| Ingredient::new("text", "--key", [text.as_bytes()])),
    );
    for path in &setup.key_file {
        let digest =
            piped.get(path).cloned().map_or_else(|| key_file(path, commands, store), Ok).advise(
                format_args!("cannot read --key-file {}", path.display()),
                "name a file or a directory that the set-up reads",
            )?;
        declared.push(Ingredient::new("file", path.display(), [&digest[..]]));
        if path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir()) {
            piped.insert(path.clone(), digest);
        }
    }
    for script in &setup.key_from {
        declared.push(Ingredient::new(
            "output",
            "the output of --key-from",
            [&commands.run_key_from(script)?[..]],
        ));
    }
    let of_user = user.filter(|_| !settings.keeps_environment).map(User::environment);
    let variable = |name: &str| {
        let replaced = of_user.iter().flatten().find(|(other, _)| *other == name);
        replaced.map(|(_, value)| value.clone()).or_else(|| std::env::var_os(name))
    };
    let mask = umask(Mode::empty());
    umask(mask);
    let caches =
        settings.layering.setup_cache.iter().filter(|cache| scratch.scratch_of(cache).is_some());
    let recipe = Recipe {
        command: &setup.command,
        variable: &variable,
        directory: &std::env::current_dir().context("cannot find the working directory")?,
        scratch: settings.scratch.iter().map(|scratch| &*scratch.path).collect(),
        caches: caches.map(AsRef::as_ref).collect(),
        uid: user.map_or(geteuid(), |user| user.uid).as_raw(),
        gid: user.map_or(getegid(), |user| user.gid).as_raw(),
        umask: mask.bits(),
        system: &system(),
        parent: scratch.layers.last().map(|layer| &layer.manifest.key),
        declared,
    };
    Ok(recipe.key())
}

/// What earlier layers have at `path` is in the key already, but not the real files that their links
/// lead to.
fn key_file(path: &Path, commands: &Commands<'_>, store: &Path) -> io::Result<Vec<u8>> {
    let absolute = without_dots(&std::path::absolute(path)?);
    let mut is_in_layer = false;
    let mut real = Vec::new();
    for layer in &commands.scratch.layers {
        let mut files = layer.files()?;
        if files.status(&absolute)?.is_some() {
            is_in_layer = true;
            files.walk(&absolute, |inner, entry, _| {
                let target = entry.path().read_link().ok();
                real.extend(target.map(|target| without_dots(&inner.with_file_name(target))));
                Ok(())
            })?;
        }
    }
    let digest_all = || {
        real.retain(|target| target.is_file() || target.is_dir());
        real.extend((!is_in_layer || path.exists()).then(|| path.into()));
        real.iter().map(|path| digest_key_file(path, store)).collect::<io::Result<Vec<_>>>()
    };
    Ok(with_rights_of(commands.settings.setup_user(), digest_all)??.concat())
}

/// By its text alone, since its directories may be in a layer.
fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, component| {
        match component {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
        plain
    })
}

/// The architecture and the distribution, whose programs the set-up runs.
fn system() -> String {
    let release = ["/etc/os-release", "/usr/lib/os-release"]
        .iter()
        .find_map(|path| std::fs::read_to_string(path).ok());
    let names = ["ID=", "VERSION_ID=", "VERSION_CODENAME="];
    let lines = release
        .iter()
        .flat_map(|text| text.lines())
        .filter(|line| names.iter().any(|it| line.starts_with(it)));
    let machine = rustix::system::uname().machine().to_string_lossy().into_owned();
    lines.fold(machine, |text, line| format!("{text} {line}"))
}
