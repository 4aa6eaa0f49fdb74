//! `unladen layers export` and `import`.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use unladen_host::Error;
use unladen_layers::{Layer, Listed, Pruning, Store, archive};

use crate::messages;

const EXTENSION: &str = "layer";

pub fn export_all(store: &Store, directory: &Path) -> anyhow::Result<ExitCode> {
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot make {}", directory.display()))?;
    Ok(report_each(store.list().iter().map(|layer| export(store, layer, directory))))
}

pub fn export(store: &Store, listed: &Listed, target: &Path) -> anyhow::Result<()> {
    let key = &listed.manifest.key;
    let attempt = || format!("cannot export layer {}", key.short());
    let layer = store.get(key).map_err(|miss| anyhow::anyhow!("{miss}")).with_context(attempt)?;
    layer.make_readable();
    layer.refuse_credentials().with_context(attempt)?;
    let path =
        if target.is_dir() { target.join(format!("{key}.{EXTENSION}")) } else { target.into() };
    write(&layer, &path).with_context(|| format!("{} to {}", attempt(), path.display()))
}

/// A file is replaced whole or not at all. It is private, as the layer's own files may be.
fn write(layer: &Layer, path: &Path) -> io::Result<()> {
    let pack = |file: &File| archive::pack(layer, BufWriter::new(file), |_| {});
    if path == Path::new("-") {
        return pack(&io::stdout().as_fd().try_clone_to_owned()?.into());
    } else if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return pack(&File::create(path)?);
    }
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let file = File::options().write(true).create_new(true).mode(0o600).open(&partial)?;
    let written = pack(&file).and_then(|()| unladen_sys::flush::file(file.as_fd()));
    written
        .and_then(|()| fs::rename(&partial, path))
        .inspect_err(|_| drop(fs::remove_file(&partial)))
}

pub fn import(store: &Store, sources: &[PathBuf], most_bytes: u64) -> anyhow::Result<ExitCode> {
    let mut files = Vec::new();
    for source in sources {
        match fs::read_dir(source) {
            Ok(entries) => {
                let paths = entries.flatten().map(|entry| entry.path());
                let before = files.len();
                files.extend(
                    paths.filter(|path| path.extension().is_some_and(|it| it == EXTENSION)),
                );
                if files.len() == before {
                    messages::notice(format_args!(
                        "{} has no *.{EXTENSION} file; name any other by itself",
                        source.display()
                    ));
                }
            }
            Err(_) => files.push(source.clone()),
        }
    }
    let import = |path: &PathBuf| {
        let draft = store.draft()?;
        let file = File::open(if path == Path::new("-") { "/dev/stdin".as_ref() } else { &**path });
        let file = file.with_context(|| format!("cannot read {}", path.display()))?;
        let manifest = archive::unpack(file, &draft, most_bytes).map_err(|cause| {
            Error::new(format_args!("cannot import {}: {cause}", path.display()))
                .way_out("give a whole file from unladen layers export, as the user who made it")
        })?;
        if store.get(&manifest.key).is_ok_and(|ours| ours.manifest.created >= manifest.created) {
            return messages::print(format_args!(
                "kept layer {}, which is no older\n",
                manifest.key.short()
            ));
        }
        let layer = store.publish(draft, &manifest, true)?;
        store.prune(Pruning { most_bytes: Some(most_bytes), ..Pruning::default() })?;
        messages::print(format_args!("imported layer {}\n", layer.manifest.key.short()))
    };
    Ok(report_each(files.iter().map(import)))
}

/// One layer's failure does not hold up the others.
fn report_each(outcomes: impl Iterator<Item = anyhow::Result<()>>) -> ExitCode {
    let failures = outcomes
        .filter_map(Result::err)
        .inspect(|error| messages::error(format_args!("{error:#}")));
    if failures.count() == 0 { ExitCode::SUCCESS } else { Error::STATUS.into() }
}
