//! What is watched: a job that we start, or something that is running already.

use std::fs::read_to_string;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::Pid;
use unladen_host::access::Access;
use unladen_host::{Context, Error, cgroup};

use super::inspector::Inspector;
use super::thread::{Stat, children_of};
use crate::event::ProcessId;
use crate::program::Program;

const MOST_GROUPS: usize = 10_000;

/// Something that is running already.
#[derive(Clone, Debug)]
pub enum Running {
    /// A process and its descendants.
    Process(u32),
    /// A control group and those below it: a directory, or a path as `/proc/PID/cgroup` has it.
    Cgroup(PathBuf),
    /// A container of Docker or Podman, by name or id.
    Container(String),
}

pub(super) enum Target {
    /// `keeper` is its parent, which adopts its orphans and has `helpers` of its own.
    Launched {
        job: Pid,
        keeper: ProcessId,
        helpers: Vec<ProcessId>,
    },
    Process(Pid),
    Cgroup(PathBuf),
}

impl Target {
    pub fn launched(access: &Access, job: Pid) -> Self {
        let keeper = Stat::of(access, job.as_raw_pid()).unwrap_or_default().parent;
        Self::Launched { job, keeper, helpers: children_of(access, keeper) }
    }

    /// Fails if it is not there, or cannot be looked into.
    pub fn find(inspector: &Inspector, running: &Running) -> Result<Self, Error> {
        let (target, attempt) = match running {
            Running::Process(id) => {
                let attempt = format!("cannot weigh process {id}");
                (Self::Process(find_process(&inspector.access, *id).context(&attempt)?), attempt)
            }
            Running::Cgroup(path) => {
                let attempt = format!("cannot weigh the control group {}", path.display());
                let way_out =
                    "name a directory under /sys/fs/cgroup, or a path from /proc/PID/cgroup";
                (
                    Self::Cgroup(
                        find_group(path).ok_or("there is none").advise(&attempt, way_out)?,
                    ),
                    attempt,
                )
            }
            Running::Container(name) => {
                let attempt = format!("cannot weigh the container {name}");
                (Self::Cgroup(find_container(inspector, name, &attempt)?), attempt)
            }
        };
        let members =
            Vec::from_iter(target.members(&inspector.access).into_iter().filter_map(Pid::from_raw));
        let is_hidden = |&process: &Pid| {
            inspector
                .link(process, "cwd")
                .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        };
        if members.is_empty() {
            Err("no process is in it").context(attempt)
        } else if members.iter().all(is_hidden) {
            Err("it is another user's").advise(attempt, "run unladen as that user, or as root")
        } else {
            Ok(target)
        }
    }

    /// Processes that belong to it, and from which the others descend.
    pub fn members(&self, access: &Access) -> Vec<ProcessId> {
        let mut members = match self {
            Self::Launched { keeper, helpers, .. } => children_of(access, *keeper)
                .into_iter()
                .filter(|id| !helpers.contains(id))
                .collect(),
            Self::Process(process) => vec![process.as_raw_pid()],
            Self::Cgroup(directory) => processes_in(directory),
        };
        members.retain(|&id| id != 0 && id as u32 != std::process::id());
        // Parents are usually older, and so are known by the time of their children.
        members.sort_unstable();
        members
    }

    /// The process with which it ends, if there is one.
    pub fn main_process(&self) -> Option<Pid> {
        match *self {
            Self::Launched { job: process, .. } | Self::Process(process) => Some(process),
            Self::Cgroup(_) => None,
        }
    }

    /// What its oldest process runs.
    pub fn program(&self, inspector: &Inspector) -> Program {
        let program = |id| inspector.program(Pid::from_raw(id)?, &Stat::of(&inspector.access, id)?);
        self.members(&inspector.access).into_iter().find_map(program).unwrap_or_default()
    }
}

/// `id` may be that of any of its threads.
fn find_process(access: &Access, id: u32) -> Result<Pid, &'static str> {
    let status = access
        .procfs()
        .status(id)
        .map_err(|_| "there is none, or /proc hides it from this user")?;
    let process = status.numbers("Tgid").next().and_then(|id| Pid::from_raw(id as i32));
    let has_ended = status.text("State").starts_with('Z') && status.text("Threads") == "1";
    process.filter(|_| !has_ended).ok_or("it has ended")
}

fn find_group(path: &Path) -> Option<PathBuf> {
    let relative = path.strip_prefix("/").unwrap_or(path);
    let hierarchies = ["", "cpu", "systemd", "unified"]
        .map(|name| Path::new(cgroup::ROOT).join(name).join(relative));
    [path.to_owned()]
        .into_iter()
        .chain(hierarchies)
        .find(|group| group.join("cgroup.procs").is_file())
}

fn find_container(inspector: &Inspector, name: &str, attempt: &str) -> Result<PathBuf, Error> {
    let inspect = |engine| {
        let arguments = ["container", "inspect", "--format", "{{.State.Pid}}", "--", name];
        Command::new(engine).args(arguments).stdin(Stdio::null()).output().ok()
    };
    let mut answers = ["docker", "podman"].into_iter().filter_map(inspect).peekable();
    let first = answers.peek().ok_or("there is no docker or podman to ask");
    let complaint = first.advise(attempt, "give its control group to --cgroup")?.stderr.clone();
    let answer = answers.find(|answer| answer.status.success());
    let answer = answer.ok_or(String::from_utf8_lossy(complaint.trim_ascii())).context(attempt)?;
    let process =
        String::from_utf8_lossy(&answer.stdout).trim().parse().ok().and_then(Pid::from_raw);
    let process = process.ok_or("it is not running").context(attempt)?;
    let groups = inspector.text(process, "cgroup");
    let directory = cgroup::directories(&groups, "cpu", cgroup::ROOT.as_ref()).into_iter().next();
    // Under another host's engine, or inside a container, that id means some other process.
    let is_container = ["docker", "libpod"].iter().any(|mark| groups.contains(mark));
    let directory = directory.filter(|directory| is_container && directory.is_dir());
    directory
        .ok_or("its processes cannot be seen from here")
        .advise(attempt, "run unladen on its host")
}

fn processes_in(top: &Path) -> Vec<ProcessId> {
    let mut groups = vec![top.to_owned()];
    let mut processes = Vec::new();
    for _ in 0..MOST_GROUPS {
        let Some(group) = groups.pop() else { break };
        let listed = read_to_string(group.join("cgroup.procs")).unwrap_or_default();
        processes.extend(listed.lines().filter_map(|line| line.parse::<ProcessId>().ok()));
        let entries = std::fs::read_dir(group).into_iter().flatten().flatten();
        groups.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    processes
}
