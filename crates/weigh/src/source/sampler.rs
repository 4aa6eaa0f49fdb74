//! Looking at every thread of the job, to see what it is doing at this instant.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::OFlags;
use rustix::process::Pid;
use unladen_host::cgroup::{self, CpuQuota};

use super::peers::Peers;
use super::thread::{Position, Thread};
use super::tree::{Tree, spare_descriptors};
use super::waits::{self, Waits};
use crate::event::{Observation, ProcessId, Sample, State, Wait};

/// Each round finds the children of the processes that the one before found.
const MOST_ROUNDS: usize = 32;
const MOST_RETRIES: usize = 4;
/// Beyond this many threads, those that have long been still are looked at less closely.
const MANY_THREADS: usize = 100;
const MOST_KEPT_FILES: usize = 6600;
/// In one sample.
const MOST_LOOKS_AT_FILES: usize = 3;

#[derive(Default)]
pub(super) struct Sampler {
    number: u64,
    last_time: f64,
    exits_seen: u64,
    threads: usize,
    peers: Peers,
    load: Option<File>,
    /// Each with the throttled time that it last showed.
    quotas: Vec<(CpuQuota, f64)>,
    /// The job's waits for Docker's daemon are waits for containers that are sampled too.
    pub has_containers: bool,
}

impl Sampler {
    /// Heeds the quota of this process's group from now on.
    pub fn watch_quota(&mut self, tree: &Tree, process: Pid) {
        let quota = CpuQuota::of(&tree.inspector.text(process, "cgroup"), Path::new(cgroup::ROOT));
        if let Some(quota) = quota.filter(|new| self.quotas.iter().all(|(known, _)| known != new)) {
            let so_far = quota.throttled_seconds().unwrap_or(0.0);
            self.quotas.push((quota, so_far));
        }
    }

    pub fn lowest_quota(&self) -> Option<CpuQuota> {
        self.quotas
            .iter()
            .map(|(quota, _)| quota)
            .min_by(|a, b| a.cores.total_cmp(&b.cores))
            .cloned()
    }

    /// The daemons at the other ends of the sockets of `process`.
    pub fn daemons_of(&mut self, tree: &Tree, process: Pid) -> Vec<String> {
        let job = Vec::from_iter(tree.processes.keys().copied());
        let mut waits = Waits { inspector: &tree.inspector, peers: &mut self.peers, job: &job };
        let descriptors = tree.inspector.numbers(process, "fd").unwrap_or_default();
        let daemon = |number| match waits.on_descriptor(process, number, false)? {
            Wait::Outside { daemon } => daemon,
            _ => None,
        };
        descriptors.into_iter().filter(|&number| number > 2).filter_map(daemon).collect()
    }

    /// `strangers` are processes that belong to the job, and may not be known yet.
    pub fn take(&mut self, tree: &mut Tree, now: f64, mut strangers: Vec<ProcessId>) -> Sample {
        self.number += 1;
        let mut sample = Sample::default();
        let interval = now - std::mem::replace(&mut self.last_time, now);
        let mut has_changed = false;
        let ready_on_host = self.ready_on_host(tree);
        for round in 0..MOST_ROUNDS {
            // First, since a stranger may be one whose fork is recorded.
            tree.drain();
            strangers.drain(..).for_each(|id| tree.adopt(id));
            let unseen =
                tree.processes.iter().filter(|(_, process)| process.sampled != self.number);
            let unseen = Vec::from_iter(unseen.map(|(id, _)| *id));
            let has_looked = !unseen.is_empty();
            for id in unseen {
                has_changed |= self.visit(tree, id, interval, &mut sample, &mut strangers);
            }
            strangers.retain(|id| !tree.processes.contains_key(id));
            // In a storm, the process that has the work may have been born since the drain.
            let may_have_missed = has_looked
                && sample.threads.is_empty()
                && tree.perf.is_some()
                && round < MOST_RETRIES;
            if strangers.is_empty() && !may_have_missed {
                break;
            }
        }
        self.threads = tree.processes.values().map(|process| process.threads.len()).sum();
        has_changed |=
            std::mem::replace(&mut self.exits_seen, tree.exits_so_far) != tree.exits_so_far;
        if sample.threads.is_empty() {
            sample.threads = self.waiters(tree);
            // The threads are not read at one instant, so work that passes quickly from one to
            // another can slip between the reads.
            let is_busy = has_changed
                || sample.ran > if sample.threads.is_empty() { 0.0 } else { interval / 2.0 };
            if tree.is_launching() || (is_busy && !has_new_wait(&sample.threads, now)) {
                sample.threads = busiest(tree).map_or(sample.threads, |thread| vec![thread]);
            }
        }
        let ready = sample.threads.iter().filter(|thread| thread.state == State::Running).count();
        // The job's own threads come and go between the reads, and must not pass for rivals.
        sample.rivals = ready_on_host
            .min(self.ready_on_host(tree))
            .map_or(usize::MAX, |all| all.saturating_sub(ready + 1));
        self.look_at_files(tree, &mut sample.threads);
        for (quota, before) in &mut self.quotas {
            let so_far = quota.throttled_seconds().unwrap_or(*before);
            sample.throttled += so_far - std::mem::replace(before, so_far);
        }
        sample
    }

    /// Says whether the process is new or has ended.
    fn visit(
        &mut self,
        tree: &mut Tree,
        id: ProcessId,
        interval: f64,
        sample: &mut Sample,
        children: &mut Vec<ProcessId>,
    ) -> bool {
        let now = self.last_time;
        let Some((process, pid)) = tree.processes.get_mut(&id).zip(Pid::from_raw(id)) else {
            return false;
        };
        process.sampled = self.number;
        let is_new = process.threads.is_empty();
        let mut fresh = Vec::from_iter(is_new.then_some(pid));
        let mut old = std::mem::take(&mut process.threads).into_values();
        let is_unfollowed = process.followed == 0 && process.exiting_since.is_none();
        let lists_children = is_unfollowed || process.has_unknown_children || tree.has_gaps;
        let mut has_listed_threads = false;
        let mut expected = 1;
        while let Some(mut thread) = old.next().or_else(|| Some(self.new_thread(id, fresh.pop()?)))
        {
            let access = &tree.inspector.access;
            let is_there = thread.update(access, now, interval, self.threads > MANY_THREADS);
            if thread.last_ran == now || !is_there {
                expected = expected
                    .max(thread.stat.threads + u64::from(!is_there && thread.stat.threads > 1));
            }
            if is_there {
                sample.ran += thread.ran;
                sample.queued += thread.queued;
                if lists_children && (thread.last_ran == now || process.has_unknown_children) {
                    children.extend(thread.children(access));
                }
                let state = waits::activity(&mut tree.inspector, &thread);
                sample.threads.extend(state.map(|state| observation(id, &thread, state)));
                process.threads.insert(thread.id().as_raw_pid(), thread);
            }
            let is_short = (process.threads.len() as u64) < expected;
            if old.len() == 0 && is_short && !std::mem::replace(&mut has_listed_threads, true) {
                let listed = tree.inspector.numbers(pid, "task").unwrap_or_default().into_iter();
                let unknown = listed.filter(|&id| !process.threads.contains_key(&(id as i32)));
                fresh.extend(unknown.filter_map(|id| Pid::from_raw(id as i32)));
            }
        }
        process.has_unknown_children = false;
        if process.threads.is_empty() {
            // Otherwise perf will say when.
            if process.followed == 0 || tree.has_gaps {
                tree.exit(id, now);
            }
            return true;
        }
        let first = process.threads.get(&id).filter(|first| first.last_ran == now && is_unfollowed);
        if let Some(stat) = first.map(|first| first.stat.clone()) {
            tree.notice_execution(id, &stat);
        }
        is_new
    }

    /// From the fourth field of `/proc/loadavg`.
    fn ready_on_host(&mut self, tree: &Tree) -> Option<usize> {
        if self.load.is_none() {
            self.load = tree.inspector.access.procfs().file("loadavg", OFlags::RDONLY).ok();
        }
        let mut text = [0; 128];
        let length = self.load.as_ref()?.read_at(&mut text, 0).ok()?;
        str::from_utf8(&text[..length]).ok()?.split([' ', '/']).nth(3)?.parse().ok()
    }

    fn new_thread(&mut self, process: ProcessId, thread: Pid) -> Thread {
        self.threads += 1;
        Thread::new(process, thread, 3 * self.threads <= spare_descriptors().min(MOST_KEPT_FILES))
    }

    fn waiters(&mut self, tree: &mut Tree) -> Vec<Observation> {
        let job = Vec::from_iter(tree.processes.keys().copied());
        let mut waits = Waits { inspector: &tree.inspector, peers: &mut self.peers, job: &job };
        let mut waiters = Vec::new();
        for (&id, process) in &mut tree.processes {
            for (&thread_id, thread) in &mut process.threads {
                if thread.wait.is_none() && thread.position != Position::Running {
                    thread.wait = Some(waits.of(thread, thread_id == id));
                }
                let wait = match thread.wait.clone().flatten() {
                    Some(Wait::Outside { daemon: Some(name) })
                        if self.has_containers && name == "dockerd" =>
                    {
                        None
                    }
                    wait => wait,
                };
                if std::mem::take(&mut waits.peers.was_unsure) {
                    thread.wait = None;
                }
                let state = wait.map(|wait| State::Waiting { wait, since: thread.last_ran });
                waiters.extend(state.map(|state| observation(id, thread, state)));
            }
        }
        waiters
    }

    /// The threads take turns, if there are too many.
    fn look_at_files(&self, tree: &Tree, threads: &mut [Observation]) {
        if !threads.is_empty() {
            threads.rotate_left(self.number as usize % threads.len());
        }
        let active = threads.iter_mut().filter(|one| !matches!(one.state, State::Waiting { .. }));
        for one in active.take(MOST_LOOKS_AT_FILES) {
            one.files = Pid::from_raw(one.thread).and_then(|task| tree.inspector.open_files(task));
        }
    }
}

fn observation(process: ProcessId, thread: &Thread, state: State) -> Observation {
    Observation {
        process,
        thread: thread.id().as_raw_pid(),
        state,
        usage: thread.usage(),
        files: None,
    }
}

/// Whether a thread has just begun to wait for something that is not the job.
fn has_new_wait(waiters: &[Observation], now: f64) -> bool {
    waiters.iter().any(|waiter| match &waiter.state {
        State::Waiting { wait, since } => {
            *since == now && !matches!(wait, Wait::Timer | Wait::Idle)
        }
        _ => false,
    })
}

/// The thread that has run the most since the last sample, as if it still ran.
fn busiest(tree: &Tree) -> Option<Observation> {
    let threads = tree
        .processes
        .iter()
        .flat_map(|(id, one)| one.threads.values().map(move |thread| (*id, thread)));
    let (process, thread) = threads.max_by(|a, b| {
        (a.1.ran, a.1.last_ran)
            .partial_cmp(&(b.1.ran, b.1.last_ran))
            .unwrap_or(std::cmp::Ordering::Equal)
    })?;
    Some(observation(process, thread, State::Running))
}
