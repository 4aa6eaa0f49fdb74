//! Following a job's `docker run` and `docker build` into the containers that do the work.
//!
//! Nothing in the kernel ties a container to the client that asked for it. So a container is taken
//! for the job's if it starts while the job has a client connected to this host's daemon, and no
//! other client is at work. If one is, its command must also end the words of the job's client.

use std::collections::{HashMap, HashSet};

use rustix::process::Pid;

use super::sampler::Sampler;
use super::thread::Stat;
use super::tree::Tree;
use crate::event::ProcessId;

const SECONDS_BETWEEN_SEARCHES: f64 = 0.01;
/// A process is moved to its container's group soon after it is born.
const SETTLING_SECONDS: f64 = 1.0;
const CONTAINER_GROUPS: [&str; 4] = ["/docker/", "/docker-", ":docker:", "buildkit"];
const STARTING_SUBCOMMANDS: [&str; 8] =
    ["run", "build", "bake", "start", "restart", "exec", "up", "dial-stdio"];

#[derive(Default)]
pub(super) struct Containers {
    /// Each process of the host, with when it was first seen if it may yet prove to be the job's.
    seen: HashMap<ProcessId, Option<f64>>,
    /// The groups of the containers that were there before the client.
    older: HashSet<String>,
    is_connected: bool,
    searched: f64,
    /// The first processes of the job's containers.
    roots: Vec<ProcessId>,
    /// A container was left out, since it could have been another client's.
    pub has_passed_over: bool,
}

impl Containers {
    /// The processes that are new in the job's containers.
    pub fn search(&mut self, tree: &Tree, sampler: &mut Sampler, now: f64) -> Vec<ProcessId> {
        self.roots.retain(|root| tree.processes.contains_key(root));
        sampler.has_containers = !self.roots.is_empty();
        if tree.docker_clients.is_empty() {
            self.seen.clear();
            self.is_connected = false;
            return Vec::new();
        }
        let is_first = self.seen.is_empty();
        if !is_first && now - self.searched < SECONDS_BETWEEN_SEARCHES {
            return Vec::new();
        }
        self.searched = now;
        let everyone = tree.inspector.access.procfs().process_ids().unwrap_or_default();
        let everyone =
            Vec::from_iter(everyone.into_iter().filter_map(|id| Pid::from_raw(id as i32)));
        if is_first {
            self.older =
                everyone.iter().filter_map(|&process| container_of(tree, process)).collect();
        }
        let since = |id| self.seen.get(&id).copied().unwrap_or((!is_first).then_some(now));
        self.seen =
            everyone.iter().map(|one| (one.as_raw_pid(), since(one.as_raw_pid()))).collect();
        let mut clients = tree.docker_clients.keys().filter_map(|&id| Pid::from_raw(id));
        self.is_connected = self.is_connected
            || clients.any(|client| {
                sampler.daemons_of(tree, client).iter().any(|name| name == "dockerd")
            });
        let mut found = Vec::new();
        for &process in everyone.iter().filter(|_| self.is_connected) {
            let id = process.as_raw_pid();
            let is_unsettled = self.seen[&id].is_some_and(|since| now - since < SETTLING_SECONDS);
            if !is_unsettled || tree.processes.contains_key(&id) {
                continue;
            }
            let Some(container) = container_of(tree, process) else { continue };
            let words = words_of(tree, process);
            let is_named =
                !words.is_empty() && tree.docker_clients.values().any(|own| own.ends_with(&words));
            let is_new = !self.older.contains(&container);
            if is_named || (is_new && !has_other_client(tree, &everyone)) {
                sampler.watch_quota(tree, process);
                found.push(id);
            } else if is_new && words.first().is_some_and(|first| !first.ends_with(b"runc")) {
                self.has_passed_over = true;
            }
        }
        self.roots.extend(&found);
        found
    }
}

/// Its line of control groups, if that is a container's.
fn container_of(tree: &Tree, process: Pid) -> Option<String> {
    let groups = tree.inspector.text(process, "cgroup");
    let line = groups.lines().find(|line| CONTAINER_GROUPS.iter().any(|mark| line.contains(mark)));
    line.map(String::from)
}

fn words_of(tree: &Tree, process: Pid) -> Vec<Vec<u8>> {
    let stat = Stat::of(&tree.inspector.access, process.as_raw_pid());
    stat.and_then(|stat| tree.inspector.program(process, &stat)).unwrap_or_default().words
}

fn has_other_client(tree: &Tree, everyone: &[Pid]) -> bool {
    everyone.iter().filter(|one| !tree.processes.contains_key(&one.as_raw_pid())).any(|&process| {
        let starts = |word: &Vec<u8>| STARTING_SUBCOMMANDS.iter().any(|one| one.as_bytes() == word);
        tree.inspector.text(process, "comm").starts_with("docker")
            && words_of(tree, process).iter().any(starts)
    })
}
