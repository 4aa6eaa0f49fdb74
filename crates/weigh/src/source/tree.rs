//! Which processes belong to the job, and the events that tell of them.
//!
//! A process is learnt of from a perf record, or else found by the [sampler](super::sampler).

use std::collections::{BTreeMap, HashMap, VecDeque};

use rustix::process::{Pid, Resource, getrlimit};

use super::calls::Invocation;
use super::clock::Clock;
use super::inspector::Inspector;
use super::perf::{Body, Perf, Record};
use super::thread::{Stat, Thread, children_of};
use crate::event::{Action, CALL_PERIOD, DescriptorTable, Event, ProcessId, Reach, What};
use crate::program::Program;

/// How long later events wait for the words of a program that is still being loaded.
const LOADING_SECONDS: f64 = 0.05;
/// Lower descriptors are in everyday use, and tell nothing of a sweep.
const LOWEST_SWEPT: u64 = 64;
const MOST_NAMES: usize = 4096;
const MOST_PROBES: usize = 4096;

#[derive(Default)]
pub(super) struct Process {
    /// Empty until the sampler has looked.
    pub threads: BTreeMap<i32, Thread>,
    /// How many of its threads perf follows.
    pub followed: usize,
    /// When perf saw it begin to exit. Giving back its memory can take it long after that.
    pub exiting_since: Option<f64>,
    /// It may have children of which perf knows nothing.
    pub has_unknown_children: bool,
    /// The number of the last sample that looked at it.
    pub sampled: u64,
    /// As it was when its program was last read.
    stat: Stat,
    /// That of the last exec that perf recorded.
    recorded_name: Vec<u8>,
    is_setuid: bool,
    table: DescriptorTable,
    /// The number of the drain in which the table was last read.
    table_read: u64,
}

/// An `Executed` event that does not have its words yet.
struct Unread {
    position: usize,
    /// When, and with what name. `None` for a job that has not been executed yet.
    execution: Option<(f64, Vec<u8>)>,
}

pub(super) struct Tree {
    pub inspector: Inspector,
    pub perf: Option<Perf>,
    pub clock: Clock,
    pub processes: HashMap<ProcessId, Process>,
    /// The processes that run Docker's client, with their words.
    pub docker_clients: HashMap<ProcessId, Vec<Vec<u8>>>,
    /// Some of the job went unrecorded, so counts would be too low.
    pub has_gaps: bool,
    /// It runs programs that perf loses, and that must be found again at once.
    pub has_setuid: bool,
    pub exits_so_far: u64,
    /// About how many system calls the job has made.
    pub calls: u64,
    events: VecDeque<Event>,
    /// How many have left `events`.
    released: usize,
    /// Kept back until the sample that may still speak of these processes.
    exits: Vec<Event>,
    unread: HashMap<ProcessId, Unread>,
    /// By the kernel's short name, for a program that is gone before its own can be read.
    whole_names: HashMap<Vec<u8>, String>,
    drains: u64,
}

impl Tree {
    pub fn new(inspector: Inspector, perf: Option<Perf>) -> Self {
        Self {
            inspector,
            perf,
            clock: Clock::start(),
            processes: HashMap::new(),
            docker_clients: HashMap::new(),
            has_gaps: false,
            has_setuid: false,
            exits_so_far: 0,
            calls: 0,
            events: VecDeque::new(),
            released: 0,
            exits: Vec::new(),
            unread: HashMap::new(),
            whole_names: HashMap::new(),
            drains: 0,
        }
    }

    pub fn push(&mut self, time: f64, what: What) {
        self.events.push_back(Event { time, what });
    }

    /// Takes in the first process of a job, which is about to execute `program`.
    pub fn launch(&mut self, process: Pid, program: Program) {
        let id = process.as_raw_pid();
        self.start(id, 0, 0.0);
        self.follow(process, &Stat::of(&self.inspector.access, id).unwrap_or_default());
        self.unread.insert(id, Unread { position: self.events.len(), execution: None });
        self.push(0.0, What::Executed { process: id, program });
    }

    /// Whether the job's first process has yet to execute its program.
    pub fn is_launching(&self) -> bool {
        self.unread.values().any(|unread| unread.execution.is_none())
    }

    /// Whether an exec is under way whose words are still to be read.
    pub fn is_loading(&self) -> bool {
        self.unread.values().any(|unread| unread.execution.is_some())
    }

    /// Takes in a process that is running already, unless it is known or gone.
    pub fn adopt(&mut self, id: ProcessId) {
        let is_new = !self.processes.contains_key(&id) && id as u32 != std::process::id();
        let Some(process) = Pid::from_raw(id).filter(|_| is_new) else { return };
        let Some(stat) = Stat::of(&self.inspector.access, id) else { return };
        // The end of such a process may have been recorded already.
        if stat.is_exiting() && stat.threads <= 1 {
            return;
        }
        let parent = if self.processes.contains_key(&stat.parent) { stat.parent } else { 0 };
        let now = self.clock.now();
        self.start(id, parent, now);
        self.follow(process, &stat);
        if parent == 0 || !stat.is_fork() {
            self.execute(id, stat.name, now);
            self.read_program(id);
        }
    }

    fn start(&mut self, process: ProcessId, parent: ProcessId, time: f64) {
        let table = self.processes.get(&parent).map(|parent| parent.table).unwrap_or_default();
        self.processes.insert(process, Process { table, ..Process::default() });
        self.push(time, What::Started { process, parent });
    }

    fn follow(&mut self, process: Pid, stat: &Stat) {
        let Some(known) = self.processes.get_mut(&process.as_raw_pid()) else { return };
        known.stat = stat.clone();
        known.has_unknown_children = true;
        let Some(perf) = &mut self.perf else { return };
        known.table = self.inspector.descriptor_table(process).unwrap_or(known.table);
        let threads = self.inspector.numbers(process, "task").unwrap_or_default();
        let threads: Vec<_> =
            threads.into_iter().filter_map(|id| Pid::from_raw(id as i32)).collect();
        let has_room =
            perf.descriptors_after(threads.len()) <= spare_descriptors().min(MOST_PROBES);
        match has_room.then(|| perf.follow(&threads)) {
            Some(Ok(())) => known.followed = threads.len(),
            Some(Err(error)) if error.raw_os_error() == Some(libc::ESRCH) && threads.len() <= 1 => {
            }
            _ => self.has_gaps = true,
        }
    }

    /// For a process that has gained privilege. Anything that it did meanwhile is a gap.
    fn follow_again(&mut self, process: Pid, stat: &Stat) {
        let id = process.as_raw_pid();
        self.follow(process, stat);
        self.has_setuid = true;
        let access = &self.inspector.access;
        let has_gone_on = Stat::of(access, id).is_none_or(|now| now.name != stat.name)
            || !children_of(access, id).is_empty();
        // While its real and effective ids differ, each exec loses the probes again.
        let is_again = [id, stat.parent]
            .iter()
            .any(|id| self.processes.get(id).is_some_and(|known| known.is_setuid));
        self.has_gaps |= has_gone_on || is_again;
        self.processes.entry(id).and_modify(|known| known.is_setuid = true);
    }

    fn execute(&mut self, process: ProcessId, task_name: Vec<u8>, time: f64) {
        if let Some(Unread { execution: execution @ None, .. }) = self.unread.get_mut(&process) {
            *execution = Some((time, task_name));
            return;
        }
        let mut program = Program::named(&task_name);
        program.name = self.whole_names.get(&task_name).cloned().unwrap_or(program.name);
        let position = self.released + self.events.len();
        self.unread.insert(process, Unread { position, execution: Some((time, task_name)) });
        self.push(time, What::Executed { process, program });
    }

    /// For a process that perf does not follow: tells from its `stat` whether it is a new program.
    pub fn notice_execution(&mut self, id: ProcessId, stat: &Stat) {
        let is_loading = self.unread.get(&id).is_some_and(|unread| unread.execution.is_some());
        let Some(known) = self.processes.get_mut(&id).filter(|_| !is_loading) else { return };
        let ends = [known.stat.environment_end, stat.environment_end];
        let has_moved = !ends.contains(&0) && ends[0] != ends[1];
        if !stat.is_fork() && (known.stat.is_fork() || has_moved || known.stat.name != stat.name) {
            known.stat = stat.clone();
            self.execute(id, stat.name.clone(), self.clock.now());
            self.read_program(id);
        }
    }

    fn read_program(&mut self, id: ProcessId) {
        let Some(Unread { position, execution: Some((time, task_name)) }) = self.unread.get(&id)
        else {
            return;
        };
        let stat = Stat::of(&self.inspector.access, id);
        let known = self.processes.get_mut(&id);
        // If perf follows it, another name means another exec, which has a record of its own. But a
        // BusyBox applet starts as `exe`, and names itself at once.
        let is_same = |(stat, known): &(Stat, &mut Process)| {
            stat.name == *task_name || known.followed == 0 || task_name == b"exe"
        };
        if let Some(((stat, known), process)) =
            stat.zip(known).filter(is_same).zip(Pid::from_raw(id))
        {
            let read = self.inspector.program(process, &stat);
            known.stat = stat;
            match (read, &mut self.events[position - self.released].what) {
                (Some(read), What::Executed { program, .. }) => {
                    if read.name.starts_with("docker") {
                        self.docker_clients.insert(id, read.words.clone());
                    }
                    if read.name.as_bytes().starts_with(task_name)
                        && self.whole_names.len() < MOST_NAMES
                    {
                        self.whole_names.insert(task_name.clone(), read.name.clone());
                    }
                    *program = read;
                }
                _ if self.clock.now() - time < LOADING_SECONDS && !known.stat.is_exiting() => {
                    return;
                }
                _ => {}
            }
        }
        self.unread.remove(&id);
    }

    pub fn exit(&mut self, process: ProcessId, time: f64) {
        self.unread.remove(&process);
        self.docker_clients.remove(&process);
        if let Some(known) = self.processes.remove(&process) {
            let time = known.exiting_since.unwrap_or(time);
            self.exits_so_far += 1;
            self.exits.push(Event { time, what: What::Exited { process } });
        }
    }

    /// Takes in what perf has recorded, and reads the words of new programs.
    pub fn drain(&mut self) {
        self.drains += 1;
        let mut unfollowed = Vec::new();
        for record in self.perf.as_mut().map(Perf::drain).unwrap_or_default() {
            self.apply(record, &mut unfollowed);
        }
        for (id, time) in unfollowed {
            match Stat::of(&self.inspector.access, id).zip(Pid::from_raw(id)) {
                // The kernel takes all probes off a process that gains privilege, as sudo does.
                Some((stat, process)) if !stat.is_exiting() => {
                    self.follow_again(process, &stat);
                    // Some kernels record the exec before they do that, and others never.
                    if self.processes.get(&id).is_some_and(|known| known.recorded_name != stat.name)
                    {
                        self.execute(id, stat.name, time);
                    }
                }
                Some((stat, _)) if !stat.is_dead() => {
                    self.processes.entry(id).and_modify(|known| known.exiting_since = Some(time));
                }
                _ => self.exit(id, time),
            }
        }
        for id in Vec::from_iter(self.unread.keys().copied()) {
            self.read_program(id);
        }
    }

    /// Adds to `unfollowed` each process whose last thread perf has stopped following.
    fn apply(&mut self, record: Record, unfollowed: &mut Vec<(ProcessId, f64)>) {
        let Record { process, thread, .. } = record;
        let time = self.clock.at(record.time);
        let action = match record.body {
            Body::Forked { parent } => {
                // Its id has been given to another.
                if self.processes.get(&process).is_some_and(|known| known.exiting_since.is_some()) {
                    self.exit(process, time);
                    self.events.extend(self.exits.pop());
                }
                if process == thread && !self.processes.contains_key(&process) {
                    self.start(process, parent, time);
                }
                self.processes.entry(process).and_modify(|known| known.followed += 1);
                return;
            }
            Body::Executed { task_name } => {
                self.processes
                    .entry(process)
                    .and_modify(|known| known.recorded_name.clone_from(&task_name));
                return self.execute(process, task_name, time);
            }
            Body::Exited => {
                if let Some(known) = self.processes.get_mut(&process) {
                    known.followed = known.followed.saturating_sub(1);
                    unfollowed.extend((known.followed == 0).then_some((process, time)));
                }
                return;
            }
            // The kernel ends the other threads of an exiting process in this way.
            Body::Signalled { signal: libc::SIGKILL, .. } => return,
            Body::Lost => return self.has_gaps = true,
            Body::Signalled { signal, interrupts } => {
                return self.count_signal(process, signal, interrupts, time);
            }
            Body::Called(call) => self.action_of(thread, &call),
            Body::Periodic(call) => {
                self.calls += CALL_PERIOD;
                self.probe_of(process, thread, &call)
            }
        };
        self.events
            .extend(action.map(|action| Event { time, what: What::Did { process, action } }));
    }

    /// A storm of signals becomes one event.
    fn count_signal(&mut self, id: ProcessId, number: i32, interrupts: bool, time: f64) {
        match self.events.back_mut().map(|event| &mut event.what) {
            Some(What::Did { process, action: Action::Signalled { signal, times, .. } })
                if (*process, *signal) == (id, number) =>
            {
                *times += 1
            }
            _ => {
                let action = Action::Signalled { signal: number, interrupts, times: 1 };
                self.push(time, What::Did { process: id, action });
            }
        }
    }

    fn action_of(&mut self, thread: i32, call: &Invocation) -> Option<Action> {
        match call.flush() {
            Some(manner) => {
                let directory = self.inspector.flush_directory(
                    Pid::from_raw(thread)?,
                    manner,
                    call,
                    self.drains,
                );
                Some(Action::Flushed { directory })
            }
            None if call.asks_open_files_limit() => Some(Action::AskedOpenFilesLimit),
            None => call.opens_routing_socket().then_some(Action::OpenedRoutingSocket),
        }
    }

    fn probe_of(&mut self, process: ProcessId, thread: i32, call: &Invocation) -> Option<Action> {
        let (call, descriptor @ (Reach::Number(LOWEST_SWEPT..) | Reach::Many(LOWEST_SWEPT..))) =
            call.probe()?
        else {
            return None;
        };
        let known = self.processes.get_mut(&process)?;
        if std::mem::replace(&mut known.table_read, self.drains) != self.drains {
            known.table =
                self.inspector.descriptor_table(Pid::from_raw(thread)?).unwrap_or(known.table);
        }
        Some(Action::Called { thread, call, descriptor, table: known.table })
    }

    /// The events that are complete, or with `is_last` all of them.
    pub fn release(&mut self, is_last: bool) -> impl Iterator<Item = Event> {
        self.events.extend(self.exits.drain(..));
        let first_unread = self.unread.values().map(|unread| unread.position - self.released).min();
        let count = first_unread.filter(|_| !is_last).unwrap_or(self.events.len());
        self.released += count;
        self.events.drain(..count)
    }
}

/// How many descriptors the probes may take, and as many again the sampler.
pub(super) fn spare_descriptors() -> usize {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(64) as usize / 2
}
