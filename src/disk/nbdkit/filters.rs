//! What each filter's parameters ask of the server.

use anyhow::{Context, Result, ensure};
use unladen_disk::{Config, Flush, Sharing, Storage, StoreKind};

use super::parameters::Parameters;

pub fn fua(parameters: &mut Parameters, storage: &mut Storage) -> Result<()> {
    match parameters
        .one_of("fuamode", &["none", "pass", "emulate", "native", "force", "discard"])?
    {
        "none" => storage.hides_fua = true,
        "force" => storage.flush = Some(Flush::Force),
        "discard" => storage.flush = Some(Flush::Drop),
        _ => {}
    }
    Ok(())
}

pub fn log(parameters: &mut Parameters, config: &mut Config) -> Result<()> {
    config.operation.log = parameters.take("logfile").map(Into::into);
    config.operation.truncates_log = !parameters.is_on("logappend")?;
    Ok(())
}

pub fn limit(parameters: &mut Parameters, config: &mut Config) -> Result<()> {
    let text = parameters.text("limit").unwrap_or("1".into());
    let most = text
        .parse()
        .ok()
        .with_context(|| format!("limit={text} is not a count; write it like limit=10"))?;
    config.access.max_connections = Some(most).filter(|&most| most > 0);
    config.access.tenant_connections = config.access.max_connections;
    Ok(())
}

/// Makes the plugin's file a base image. Call it after the plugin.
pub fn cow(storage: &mut Storage) -> Result<()> {
    let is_one_path = storage.sharing == Sharing::All && storage.descriptor.is_none();
    ensure!(
        storage.file.is_some() && is_one_path,
        "the filter cow is supported only with file=PATH"
    );
    storage.base = storage.file.take();
    storage.takes_any_base = true;
    storage.store = Some(StoreKind::Disk);
    Ok(())
}
