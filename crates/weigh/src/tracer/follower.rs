//! The loop that resumes every stopped task, and turns its stops into events.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::Instant;

use rustix::process::Pid;
use unladen_sys::seccomp::Call;
use unladen_sys::trace::{self, Change, Invocation, Progress, Stop};

use super::inspector::Inspector;
use super::netlink::{self, Watch};
use super::waiter::Waiter;
use crate::event::{Deed, Event, FlushTarget, ProcessId};

pub(super) struct Follower {
    inspector: Inspector,
    waiter: Waiter,
    origin: Instant,
    tasks: HashMap<Pid, Task>,
    /// Tasks that were seen before the fork that made them was.
    early: HashSet<Pid>,
    events: Vec<Event>,
    /// Whether setuid programs may fail to gain their privilege.
    pub checks_privilege: bool,
}

#[derive(Default)]
struct Task {
    process: ProcessId,
    awaited: Option<Awaited>,
    watch: Option<Watch>,
    reported_busy: f64,
}

/// A call whose return is of interest.
enum Awaited {
    Flush { began: f64, target: FlushTarget },
    Attach,
}

impl Follower {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inspector: Inspector::new()?,
            waiter: Waiter::new(),
            origin: Instant::now(),
            tasks: HashMap::new(),
            early: HashSet::new(),
            events: Vec::new(),
            checks_privilege: false,
        })
    }

    pub fn seize(&mut self, process: Pid) -> io::Result<()> {
        trace::seize(process)?;
        self.tasks.insert(process, Task { process: process.as_raw_pid(), ..Task::default() });
        Ok(())
    }

    pub fn now(&self) -> f64 {
        self.origin.elapsed().as_secs_f64()
    }

    /// Waits for something to happen. `None` means that no task is left.
    pub fn next_events(&mut self) -> Option<impl Iterator<Item = Event>> {
        let (task, change) = self.waiter.next_change(self.tasks.len())?;
        match change {
            Change::Stopped(stop) => self.attend(task, stop, self.now()),
            Change::Ended { by_signal } => self.bury(task, by_signal),
        }
        // The kernel reports the newest task first, so all that wait are gathered before any is
        // resumed. Otherwise a few busy ones could starve the rest.
        let mut waiting = Vec::new();
        while let Some((task, change)) = self.waiter.waiting_change(self.tasks.len()) {
            match change {
                Change::Stopped(stop) => waiting.push((task, stop, self.now())),
                Change::Ended { by_signal } => {
                    waiting.retain(|(other, ..)| *other != task);
                    self.bury(task, by_signal);
                }
            }
        }
        for (task, stop, seen) in waiting {
            self.attend(task, stop, seen);
        }
        Some(self.events.drain(..))
    }

    /// Says how busy the living have been since they were last asked about.
    pub fn census(&mut self) -> impl Iterator<Item = Event> {
        for task in self.tasks.keys().copied().collect::<Vec<_>>() {
            self.report_busy(task);
        }
        self.events.drain(..)
    }

    fn emit(&mut self, task: Pid, deed: Deed) {
        self.emit_at(self.now(), task, deed);
    }

    fn emit_at(&mut self, time: f64, task: Pid, deed: Deed) {
        if let Some(&Task { process, .. }) = self.tasks.get(&task) {
            self.events.push(Event { time, process, deed });
        }
    }

    fn report_busy(&mut self, task: Pid) {
        if let Some(total) = self.inspector.busy_seconds(task)
            && let Some(state) = self.tasks.get_mut(&task)
        {
            let seconds = total - std::mem::replace(&mut state.reported_busy, total);
            self.emit(task, Deed::WasBusy { seconds });
        }
    }

    fn admit(&mut self, task: Pid, process: ProcessId, parent: ProcessId) {
        self.tasks.insert(task, Task { process, ..Task::default() });
        if process == task.as_raw_pid() {
            self.emit(task, Deed::WasForked { parent });
        }
    }

    fn admit_if_early(&mut self, task: Pid) {
        if !self.tasks.contains_key(&task) {
            self.early.insert(task);
            let (process, parent) = self.inspector.family(task).unwrap_or((task.as_raw_pid(), 0));
            self.admit(task, process, parent);
        }
    }

    fn bury(&mut self, task: Pid, by_signal: bool) {
        self.admit_if_early(task);
        self.report_busy(task);
        trace::release(task);
        self.forget(task, by_signal);
    }

    fn forget(&mut self, task: Pid, by_signal: bool) {
        // The first thread's end is reported last.
        if self.tasks.get(&task).is_some_and(|state| state.process == task.as_raw_pid()) {
            self.emit(task, Deed::Exited { by_signal });
        }
        self.tasks.remove(&task);
    }

    fn attend(&mut self, task: Pid, stop: Stop, seen: f64) {
        self.admit_if_early(task);
        self.waiter.expect(task);
        let mut signal = 0;
        match stop {
            Stop::JobControl => return trace::leave_stopped(task),
            Stop::Woken => {}
            Stop::Forked => self.forked(task),
            Stop::Executed => self.executed(task),
            // The kernel spares a traced PID 1 even its own crash, which would recur for ever.
            Stop::Signal(number)
                if trace::is_fault(task, number) && self.inspector.is_spared(task, number) =>
            {
                self.forget(task, true);
                return trace::detach(task);
            }
            Stop::Signal(number) => {
                signal = number;
                self.emit(task, Deed::WasSignalled { signal });
            }
            Stop::Call => match trace::system_call(task) {
                Some(Progress::Filtered(call)) if is_flush(call.call) => {
                    return self.start_flush(task, &call);
                }
                Some(Progress::Filtered(call)) => self.filtered(task, call),
                Some(Progress::FilteredByOther) => trace::refuse(task),
                Some(Progress::Entering(call)) => self.entering(task, call),
                Some(Progress::Returned(result)) => self.returned(task, result, seen),
                None => {}
            },
        }
        let state = self.tasks.get(&task);
        let step = state.is_some_and(|state| state.awaited.is_some() || state.watch.is_some());
        trace::resume(task, step, signal);
    }

    fn forked(&mut self, task: Pid) {
        if let Some(child) = trace::other_task(task)
            && !self.early.remove(&child)
            && let Some(&Task { process: parent, .. }) = self.tasks.get(&task)
        {
            let process = if trace::is_thread(child) { parent } else { child.as_raw_pid() };
            self.admit(child, process, parent);
            self.waiter.expect(child);
        }
    }

    fn executed(&mut self, task: Pid) {
        // Another thread that executes takes over the first one's id, and neither is seen to end.
        let former = trace::other_task(task).and_then(|former| self.tasks.remove(&former));
        let reported_busy = former.map_or(0.0, |former| former.reported_busy);
        let process = task.as_raw_pid();
        self.tasks.insert(task, Task { process, reported_busy, ..Task::default() });
        self.emit(task, Deed::Executed(self.inspector.program(task)));
        if self.checks_privilege && self.inspector.missed_privilege(task) {
            self.emit(task, Deed::MissedPrivilege);
        }
    }

    fn start_flush(&mut self, task: Pid, call: &Invocation) {
        let began = self.now();
        trace::resume(task, true, 0);
        // The task stops again on its way out, so its file can be looked up while it is flushed.
        let target = self.inspector.flush_target(task, call);
        if let Some(state) = self.tasks.get_mut(&task) {
            state.awaited = Some(Awaited::Flush { began, target });
        }
    }

    fn filtered(&mut self, task: Pid, call: Invocation) {
        let peek = |address| trace::peek(task, address);
        let Some(state) = self.tasks.get_mut(&task) else { return };
        match call.call {
            Call::Close | Call::Fcntl => {
                if let Some(probe) = self.inspector.probe(task, &call) {
                    self.emit(task, Deed::Probed(probe));
                }
            }
            // With nowhere to put the old limits, it only sets them.
            Call::Prlimit if call.arguments[3] == 0 => {}
            Call::Prlimit | Call::Getrlimit => self.emit(task, Deed::AskedLimit),
            Call::Clone => self.emit(task, Deed::FailedToTrace),
            Call::Ptrace => state.awaited = Some(Awaited::Attach),
            _ => {
                let opens = netlink::unpack(call, &peek).filter(netlink::opens_routing_socket);
                if state.watch.is_none() && opens.is_some() {
                    state.watch = Some(Watch::default());
                    self.entering(task, opens);
                }
            }
        }
    }

    fn entering(&mut self, task: Pid, call: Option<Invocation>) {
        let now = self.now();
        let peek = |address| trace::peek(task, address);
        if let Some(watch) = self.tasks.get_mut(&task).and_then(|state| state.watch.as_mut()) {
            watch.entering(call.and_then(|call| netlink::unpack(call, &peek)), now, &peek);
        }
    }

    fn returned(&mut self, task: Pid, result: i64, seen: f64) {
        let peek = |address| trace::peek(task, address);
        let Some(state) = self.tasks.get_mut(&task) else { return };
        let outcome = match state.awaited.take() {
            Some(Awaited::Flush { began, target }) if result == 0 => {
                Some(Deed::Flushed { began, target })
            }
            Some(Awaited::Attach) if result == -i64::from(libc::EPERM) => Some(Deed::FailedToTrace),
            _ => None,
        };
        let dump = state.watch.as_mut().and_then(|watch| watch.returned(result, &peek));
        let over = state.watch.take_if(|watch| watch.is_over());
        let held = over.map(|watch| Deed::WasHeld { stops: watch.stops });
        for deed in [outcome, dump, held].into_iter().flatten() {
            self.emit_at(seen, task, deed);
        }
    }
}

fn is_flush(call: Call) -> bool {
    use Call::{Fdatasync, Fsync, Sync, SyncFileRange, SyncFileRange2, Syncfs};
    matches!(call, Fsync | Fdatasync | Sync | Syncfs | SyncFileRange | SyncFileRange2)
}
