//! Gathering what goes into a set-up's key.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::Mode;
use rustix::process::{getegid, geteuid, umask};
use unladen_host::user::{User, with_rights_of};
use unladen_host::{Context, Result};
use unladen_layers::{Ingredient, Key, Origin, Recipe, digest_key_file};

use super::command::Commands;
use crate::plan::Setup;

pub(super) fn of(setup: &Setup, commands: &Commands<'_>, store: &Path) -> Result<(Key, Origin)> {
    let Commands { settings, scratch, .. } = commands;
    let user = settings.setup_user();
    let mut declared = Vec::from_iter(
        setup.key.iter().map(|text| Ingredient::new("text", "--key", [text.as_bytes()])),
    );
    for path in &setup.key_file {
        let digest = key_file(path, commands, store).advise(
            format_args!("cannot read --key-file {}", path.display()),
            "name a file or a directory that the set-up reads",
        )?;
        declared.push(Ingredient::new(
            "file",
            path.display(),
            digest.as_ref().map(|digest| &digest[..]),
        ));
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

/// `None` for a file that only an earlier layer has. That layer is part of the key already.
fn key_file(path: &Path, commands: &Commands<'_>, store: &Path) -> io::Result<Option<[u8; 32]>> {
    let is_in_layer = || {
        let Ok(path) = std::path::absolute(path) else { return false };
        commands.scratch.layers.iter().any(|layer| {
            let status = layer.files().and_then(|mut files| files.status(&path));
            // A link may lead to a real file, which has to be named itself.
            status.is_ok_and(|found| {
                found
                    .is_some_and(|it| !rustix::fs::FileType::from_raw_mode(it.st_mode).is_symlink())
            })
        })
    };
    match with_rights_of(commands.settings.setup_user(), || digest_key_file(path, store))? {
        Err(error)
            if error.kind() == io::ErrorKind::NotFound && !path.exists() && is_in_layer() =>
        {
            Ok(None)
        }
        digest => digest.map(Some),
    }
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
