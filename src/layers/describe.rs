//! `unladen layers list` and `show`.

use std::path::Path;
use std::time::SystemTime;

use serde_json::{Value, json};
use unladen_host::size;
use unladen_layers::{Listed, Store};
use unladen_weigh::units::{counted, seconds};

use crate::messages::{self, inert};
use crate::output::{Output, takes_stdout};
use crate::table::Table;

const ELSEWHERE: &str = "(imported)";

pub fn list(store: &Store, json: Option<&Path>) -> anyhow::Result<()> {
    let layers = store.list();
    let row = |layer: &Listed| {
        [
            layer.manifest.key.short().into(),
            size::show(layer.changes.bytes),
            ago(layer.manifest.created_at()),
            last_use(layer),
            layer
                .manifest
                .origin
                .as_ref()
                .map_or(ELSEWHERE.into(), |it| format!("{:.80}", it.command)),
        ]
    };
    let mut text =
        Table::new(["key", "size", "made", "last used", "set-up"], layers.iter().map(row))
            .aligned();
    if layers.is_empty() {
        messages::notice(format_args!("{} holds no layers", store.path().display()));
        text.clear();
    }
    print(&text, json, json!({"schema": 1, "layers": Vec::from_iter(layers.iter().map(document))}))
}

pub fn show(layer: &Listed, json: Option<&Path>) -> anyhow::Result<()> {
    let Listed { manifest, changes, .. } = layer;
    let mut lines = vec![("key", manifest.key.to_string())];
    match &manifest.origin {
        Some(origin) => lines.extend([
            ("set-up", origin.command.clone()),
            ("run in", format!("{}, as user {}", origin.directory, origin.uid)),
            ("scratch", origin.scratch.join(", ")),
            ("keyed by", Vec::from_iter(origin.declared()).join(", ")),
        ]),
        None => lines.push(("set-up", ELSEWHERE.into())),
    }
    lines.extend(manifest.parent.as_ref().map(|(key, _)| ("on layer", key.short().into())));
    lines.extend([
        ("made", format!("{}, in {}", ago(manifest.created_at()), seconds(manifest.seconds))),
        ("size", format!("{} in {}", size::show(changes.bytes), counted(changes.files, "file"))),
        ("last used", last_use(layer)),
    ]);
    let text: String =
        lines.iter().map(|(name, value)| format!("{name:10} {}\n", inert(value))).collect();
    let mut document = document(layer);
    document["schema"] = 1.into();
    print(&text, json, document)
}

fn print(text: &str, json: Option<&Path>, document: Value) -> anyhow::Result<()> {
    let output = json.map(Output::reserve).transpose()?;
    if !takes_stdout(json) {
        messages::print(text)?;
    }
    output.map_or(Ok(()), |output| output.write_json(&document))
}

fn document(layer: &Listed) -> Value {
    let Listed { manifest, changes, .. } = layer;
    let origin = manifest.origin.as_ref();
    let time = |time| humantime::format_rfc3339_seconds(time).to_string();
    json!({
        "key": manifest.key,
        "parent": manifest.parent.as_ref().map(|(key, _)| key),
        "command": origin.map(|it| &it.command),
        "directory": origin.map(|it| &it.directory),
        "scratch": origin.map(|it| &it.scratch),
        "uid": origin.map(|it| it.uid),
        "created": time(manifest.created_at()),
        "seconds": manifest.seconds,
        "size_bytes": changes.bytes,
        "files": changes.files,
        "last_used": time(layer.last_used.max(SystemTime::UNIX_EPOCH)),
        "in_use": layer.is_in_use,
    })
}

fn last_use(layer: &Listed) -> String {
    if layer.is_in_use { "in use".into() } else { ago(layer.last_used) }
}

fn ago(time: SystemTime) -> String {
    match time.elapsed().unwrap_or_default().as_secs() {
        whole @ ..120 => format!("{whole} s ago"),
        whole @ ..7200 => format!("{} min ago", whole / 60),
        whole @ ..172_800 => format!("{} h ago", whole / 3600),
        whole => format!("{} days ago", whole / 86_400),
    }
}
