//! The `unladen run --setup` line that would save all that is installed in one directory as a layer.
//!
//! What is not known, or not safe to record, is a `${NAME?}`, which stops a shell that is given the line as it is.

use std::collections::BTreeSet;
use std::path::Path;

use unladen_job::{Plan, Scratch};

use super::call::{Call, Input};
use crate::costs::job::Job;
use crate::shell;

const MOST_CALLS: usize = 8;
const MOST_KEY_FILES: usize = 4;

/// `None` if this host does not allow it.
pub(super) fn line(root: &Path, calls: &[&Call], job: &Job<'_>) -> Option<String> {
    if calls.len() > MOST_CALLS {
        return None;
    }
    let lasting = job.host.lasting_directory(root);
    let is_new = lasting.as_ref().is_some_and(|lasting| lasting != root);
    let plan = Plan {
        scratch: vec![Scratch { path: lasting.unwrap_or(root.into()), ..Scratch::default() }],
        ..Plan::default()
    };
    let is_under_sudo = calls.iter().any(|call| call.is_under_sudo);
    let start = match (job.host.allows(&plan), job.user) {
        (true, None) => "unladen run".into(),
        (true, Some(user)) => format!("unladen run --user {}", shell::quote(user.as_bytes())),
        (false, _) if is_under_sudo => r#"sudo unladen run --user "$USER""#.into(),
        (false, _) => return None,
    };
    let as_root = if is_under_sudo && start.contains("--user") { " --setup-as-root" } else { "" };
    let scratch = quoted(root, job);
    let start = if is_new { format!("mkdir -p {scratch} && {start}") } else { start };
    let has_npm = calls.iter().any(|call| call.program.name == "npm");
    let cache = if has_npm { " --setup-cache ~/.npm" } else { "" };
    let script = script(root, is_new, calls, job)?;
    let key = key(calls, job);
    Some(format!(
        "{start}{as_root} --scratch {scratch}{cache} --setup {script} {key} -- {}",
        job.line
    ))
}

/// One word for a shell.
fn script(root: &Path, is_new: bool, calls: &[&Call], job: &Job<'_>) -> Option<String> {
    let first = calls.first()?;
    let mut text = match () {
        () if first.is_apt() && !first.program.label().ends_with("update") => {
            format!("{}apt-get update && ", way_in(first, root, job))
        }
        () if first.is_pip() && is_new && first.program.chroot.is_none() => {
            format!("python3 -m venv {} && ", quoted(root, job))
        }
        () => String::new(),
    };
    let mut word = String::new();
    let mut gaps = 0;
    for (position, call) in calls.iter().enumerate() {
        let (words, safe) = call.words();
        // A venv's directory is in the line anyway.
        let is_all_shown =
            job.records_arguments || (call.is_venv() && call.only_argument().is_some());
        let shown = if is_all_shown { words.len() } else { safe };
        // /bin/sh has no way to write a control character.
        if !words[..shown].iter().all(|word| shell::is_portable(word)) {
            return None;
        }
        let way_in = way_in(call, root, job);
        let has_subshell = way_in.starts_with("cd ") && calls.len() > 1;
        text += if position > 0 { " && " } else { "" };
        text += if has_subshell { "(" } else { "" };
        // Its own cache would be read-only.
        let cache = if call.is_conda() && call.program.chroot.is_none() {
            "CONDA_PKGS_DIRS=/tmp/pkgs "
        } else {
            ""
        };
        text += &(way_in + cache + &shell::line(&words[..shown]));
        if shown < words.len() {
            gaps += 1;
            let number = if gaps > 1 { gaps.to_string() } else { String::new() };
            word += &shell::quote(std::mem::take(&mut text).as_bytes());
            word += &format!(r#"" ${{PACKAGES{number}?}}""#);
        }
        text += if has_subshell { ")" } else { "" };
    }
    Some(if text.is_empty() { word } else { word + &shell::quote(text.as_bytes()) })
}

/// What goes before a call, so that it runs where it did.
fn way_in(call: &Call, root: &Path, job: &Job<'_>) -> String {
    let directory = call.directory(job);
    let is_in_chroot = call.program.chroot.is_some();
    let is_anywhere = root.parent().is_none() && call.inputs(job).is_empty();
    match directory.strip_prefix(root) {
        Ok(inside) if is_in_chroot && directory != root => {
            format!("chroot {} env -C /{} ", quoted(root, job), quoted(inside, job))
        }
        _ if is_in_chroot => format!("chroot {} ", quoted(root, job)),
        _ if directory == job.directory || is_anywhere => String::new(),
        _ => format!("cd {} && ", quoted(directory, job)),
    }
}

fn key(calls: &[&Call], job: &Job<'_>) -> String {
    let inputs = Vec::from_iter(calls.iter().flat_map(|call| call.inputs(job)));
    let is_shown = |input: &&Input| job.records_arguments || input.is_safe_to_record;
    let shown = BTreeSet::from_iter(inputs.iter().filter(is_shown).map(|input| &input.path));
    let has_more = shown.len() > MOST_KEY_FILES
        || inputs.iter().any(|input| !is_shown(&input))
        || calls.iter().any(|call| call.is_unknown);
    let shown =
        shown.iter().filter(|_| shown.len() <= MOST_KEY_FILES).map(|path| quoted(path, job));
    let files = shown.chain(has_more.then(|| r#""${INPUT?}""#.into()));
    let options = Vec::from_iter(files.map(|file| format!("--key-file {file}")));
    // With no file, the command's own text names the packages.
    if options.is_empty() { "--key 1".into() } else { options.join(" ") }
}

/// From the job's directory, if it is beneath that.
fn quoted(path: &Path, job: &Job<'_>) -> String {
    let is_plain = |short: &&Path| {
        short.to_str().is_some_and(|text| !text.is_empty() && !text.starts_with('-'))
    };
    let path = path.strip_prefix(&job.directory).ok().filter(is_plain).unwrap_or(path);
    shell::quote(path.as_os_str().as_encoded_bytes())
}
