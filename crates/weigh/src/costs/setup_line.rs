//! The `unladen run --setup` line that would save an installation as a layer.

use std::path::{Path, PathBuf};

use unladen_job::{Plan, Scratch};

use super::job::Job;
use crate::analysis::Image;
use crate::shell;

/// Arguments that are safe to record, as subcommands are.
const SWITCHES: [&str; 16] = [
    "-y",
    "-q",
    "-qq",
    "-qy",
    "-yq",
    "-qqy",
    "-r",
    "-f",
    "-i",
    "-U",
    "-m",
    ".",
    "--yes",
    "--quiet",
    "--frozen",
    "--no-install-recommends",
];
/// The lists that installers read, each with the one that does so without being told.
const LISTS: [(&str, &str); 7] = [
    ("package-lock.json", "npm"),
    ("uv.lock", "uv sync"),
    ("debian/control", "apt-get build-dep"),
    ("requirements.txt", ""),
    ("requirements-dev.txt", ""),
    ("environment.yml", ""),
    ("pyproject.toml", ""),
];
/// These install into the whole system, unless they are seen to write elsewhere.
const SYSTEM_INSTALLERS: [&str; 7] = ["apt", "apt-get", "dpkg", "dnf", "microdnf", "yum", "rpm"];

pub(super) struct Installation {
    /// The top of what it was seen to install into.
    root: Option<PathBuf>,
    name: String,
    label: String,
    /// Without an interpreter that the script names itself.
    words: Vec<Vec<u8>>,
    /// How many of them are safe to record.
    safe: usize,
    is_in_chroot: bool,
    is_under_sudo: bool,
}

impl Installation {
    pub fn of(image: &Image, root: Option<PathBuf>) -> Self {
        let program = &image.program;
        let script = program.script.unwrap_or(0);
        let start = if script > 0 && program.words[script - 1] == b"-m" { 0 } else { script };
        let is_listed = |word: &Vec<u8>| {
            SWITCHES
                .into_iter()
                .chain(LISTS.map(|(list, _)| list))
                .any(|known| known.as_bytes() == word)
                || crate::program::is_subcommand(word)
        };
        let is_under = |name| image.lineage().any(|above| above.name() == name);
        Self {
            root,
            name: program.name.clone(),
            label: program.label(),
            words: program.words.get(start..).unwrap_or_default().into(),
            safe: script + 1 - start
                + program.arguments().iter().take_while(|word| is_listed(word)).count(),
            is_in_chroot: is_under("chroot"),
            is_under_sudo: is_under("sudo"),
        }
    }

    /// `None` if this host does not allow it.
    pub fn line(&self, job: &Job<'_>) -> Option<String> {
        let is_system = SYSTEM_INSTALLERS.contains(&&*self.name);
        let directory = match self.root.as_deref() {
            // Its project holds the job's results too.
            Some(root) if self.name == "npm" => root.join("node_modules"),
            Some(root) => root.into(),
            None if self.is_in_chroot => return None,
            None => PathBuf::from(if is_system { "/" } else { "." }),
        };
        let lasting = job.host.lasting_directory(&directory).filter(|_| directory.is_absolute());
        let is_new = lasting.as_ref().is_some_and(|lasting| *lasting != directory);
        let plan = Plan {
            scratch: vec![Scratch {
                path: lasting.unwrap_or(directory.clone()),
                ..Scratch::default()
            }],
            ..Plan::default()
        };
        let start = match (job.host.allows(&plan), job.user) {
            (true, None) => "unladen run".into(),
            (true, Some(user)) => format!("unladen run --user {}", shell::quote(user.as_bytes())),
            (false, _) if self.is_under_sudo => r#"sudo unladen run --user "$USER""#.into(),
            (false, _) => return None,
        };
        let as_root =
            if self.is_under_sudo && start.contains("--user") { " --setup-as-root" } else { "" };
        let scratch = quoted(&directory);
        let start = if is_new { format!("mkdir -p {scratch} && {start}") } else { start };
        let cache = if self.name == "npm" { " --setup-cache ~/.npm" } else { "" };
        Some(format!(
            "{start}{as_root} --scratch {scratch}{cache} --setup {} {} -- {}",
            self.command(job, is_new)?,
            self.key(),
            job.line
        ))
    }

    /// What is left out stops a shell that is given the line as it is.
    fn command(&self, job: &Job<'_>, has_new_root: bool) -> Option<String> {
        let shown = if job.records_arguments { self.words.len() } else { self.safe };
        let mut script = shell::line(self.words.get(..shown).filter(|words| !words.is_empty())?);
        let root = self.root.as_deref().map(quoted);
        let chroot =
            root.as_ref().filter(|_| self.is_in_chroot).map(|root| format!("chroot {root} "));
        let chroot = chroot.unwrap_or_default();
        let first = match (&*self.name, root) {
            ("apt" | "apt-get", _) if !self.label.ends_with("update") => {
                format!("{chroot}apt-get update && ")
            }
            (name, Some(root)) if name.starts_with("pip") && has_new_root => {
                format!("python3 -m venv {root} && ")
            }
            _ => String::new(),
        };
        script = format!("{first}{chroot}{script}");
        Some(match shown < self.words.len() {
            true => format!(r#"{}" ${{PACKAGES?}}""#, shell::quote(script.as_bytes())),
            false => shell::quote(script.as_bytes()),
        })
    }

    /// With no list, the command's own text names the packages.
    fn key(&self) -> String {
        let is_read = |(list, reader): &(&str, &str)| {
            self.words.iter().any(|word| word == list.as_bytes())
                || [&self.name, &self.label].iter().any(|it| it == reader)
        };
        let lists = LISTS.into_iter().filter(|list| is_read(list) && !self.is_in_chroot);
        let options = Vec::from_iter(lists.map(|(list, _)| format!("--key-file {list}")));
        if options.is_empty() { "--key 1".into() } else { options.join(" ") }
    }
}

fn quoted(path: &Path) -> String {
    shell::quote(path.as_os_str().as_encoded_bytes())
}
