//! What each plugin's parameters ask of the server.

use anyhow::{Context, Result, bail, ensure};
use unladen_disk::{Config, Flush, Format, Sharing, StoreKind};

use super::parameters::Parameters;

pub fn memory(parameters: &mut Parameters, config: &mut Config) -> Result<()> {
    let size = parameters.size();
    let allocator = parameters.text("allocator").unwrap_or("sparse".into());
    let words = format!("allocator={allocator}");
    let mut allocator = Parameters::read(words.split(',').map(Into::into).collect(), "option");
    if allocator.one_of("allocator", &["sparse", "malloc", "zstd"])? == "malloc" {
        config.operation.locks_memory |= allocator.is_on("mlock")?;
    }
    ensure!(
        allocator.0.is_empty(),
        "{words} is not supported; only malloc has an option, which is mlock"
    );
    config.storage.size = Some(size?);
    Ok(())
}

pub fn file(parameters: &mut Parameters, config: &mut Config) -> Result<()> {
    let storage = &mut config.storage;
    let is_source = |key: &str| ["file", "dir", "directory", "fd", "dirfd"].contains(&key);
    let sources = Vec::from_iter(parameters.0.extract_if(.., |(key, _)| is_source(key)));
    let advice = parameters.one_of("fadvise", &["normal", "random", "sequential"]);
    storage.avoids_cache = advice.and(parameters.one_of("cache", &["default", "none"]))? == "none";
    let [(key, value)] = &sources[..] else {
        bail!("the plugin needs one file, such as file=disk.img, or one of dir=, fd= and dirfd=")
    };
    storage.may_be_read_only = true;
    storage.file = Some(value.into());
    if key.starts_with("dir") {
        storage.sharing = Sharing::ByFile;
    }
    if key.ends_with("fd") {
        let number = value.to_str().and_then(|text| text.parse().ok()).filter(|&number| number > 2);
        let number =
            number.with_context(|| format!("{key}= takes the number of a descriptor above 2"))?;
        storage.file = Some(format!("/proc/self/fd/{number}").into());
        storage.descriptor = (key == "fd").then_some(number);
    }
    Ok(())
}

pub fn tmpdisk(parameters: &mut Parameters, config: &mut Config) -> Result<()> {
    let storage = &mut config.storage;
    let size = parameters.size();
    storage.store = Some(StoreKind::Disk);
    storage.sharing = Sharing::Never;
    storage.label = parameters.take("label").filter(|label| !label.is_empty());
    // A disk that is deleted with its connection has nothing to keep.
    storage.flush = Some(Flush::Drop);
    storage.mkfs = Some(match parameters.take("command") {
        Some(script) => {
            let is_variable = |key: &str| key != "disk" && !key.contains(['.', '-']);
            Format::Recipe(
                script,
                parameters.0.extract_if(.., |(key, _)| is_variable(key)).collect(),
            )
        }
        None => Format::Filesystem(parameters.text("type").unwrap_or("ext4".into())),
    });
    storage.size = Some(size?);
    Ok(())
}
