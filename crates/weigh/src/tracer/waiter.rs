//! Waiting for the next task to stop.
//!
//! Asking the kernel about all tasks takes a time that grows with their number. So the waiter asks
//! about the one that a SIGCHLD names, and looks at all only for the stops whose signals merged.
//!
//! Waking an idle CPU is half the cost of a stop. So while stops come thick and fast, and the job
//! does not need every CPU, the waiter polls and does not sleep.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, getrlimit};
use unladen_sys::trace::{self, Change};

const LONGEST_POLL: Duration = Duration::from_millis(1);
/// In case a change comes with no signal.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// Up to this many tasks are all looked at after every change.
const FEW_TASKS: usize = 200;
/// A few times what it costs to look at one.
const REST_PER_TASK: Duration = Duration::from_nanos(200);
const MOST_EXPECTED: usize = 6;

pub(super) struct Waiter {
    /// The tasks that were last heard of, which are the likeliest to stop next.
    expected: VecDeque<Pid>,
    last_search: Instant,
    owes_search: bool,
    /// Set if polling can be afforded.
    load: Option<File>,
    cpus: f64,
    /// Moving averages: of the time spent waiting, and of the CPUs that nothing wants.
    usual_pause: Duration,
    usual_spare_cpus: f64,
}

impl Waiter {
    pub fn new() -> Self {
        let cpus = super::cpus();
        let may_poll = cpus > 1 && getrlimit(Resource::Cpu).current.is_none();
        Self {
            expected: VecDeque::new(),
            last_search: Instant::now(),
            owes_search: true,
            load: File::open("/proc/loadavg").ok().filter(|_| may_poll),
            cpus: cpus as f64,
            usual_pause: Duration::ZERO,
            usual_spare_cpus: 0.0,
        }
    }

    pub fn expect(&mut self, task: Pid) {
        self.expected.retain(|other| *other != task);
        self.expected.push_front(task);
        self.expected.truncate(MOST_EXPECTED);
    }

    /// Waits for a change among about so many `tasks`. `None` means that none is left.
    pub fn next_change(&mut self, tasks: usize) -> Option<(Pid, Change)> {
        let since = Instant::now();
        let polls = self.usual_pause < LONGEST_POLL / 2 && self.has_cpu_to_itself();
        let found = loop {
            if let Some(found) = self.waiting_change(tasks) {
                break found;
            } else if (tasks == 0 || since.elapsed() > LONGEST_SLEEP) && !trace::is_any_left() {
                return None;
            }
            let timeout = if self.owes_search { self.rest_left(tasks) } else { LONGEST_SLEEP };
            let mut named = None;
            while polls && named.is_none() && since.elapsed() < LONGEST_POLL.min(timeout) {
                named = trace::await_event(Duration::ZERO);
            }
            let named = named.or_else(|| trace::await_event(timeout));
            self.owes_search = true;
            if let Some(found) = named.and_then(|task| trace::take_change(Some(task))) {
                break found;
            }
        };
        self.usual_pause = (7 * self.usual_pause + since.elapsed().min(2 * LONGEST_POLL)) / 8;
        Some(found)
    }

    /// Another change that has happened already, unless it would cost too much to find one yet.
    pub fn waiting_change(&mut self, tasks: usize) -> Option<(Pid, Change)> {
        if !self.owes_search {
            return None;
        } else if !self.rest_left(tasks).is_zero() {
            return self.expected.iter().find_map(|&task| trace::take_change(Some(task)));
        }
        let found = trace::take_change(None);
        if found.is_none() {
            (self.owes_search, self.last_search) = (false, Instant::now());
        }
        found
    }

    fn rest_left(&self, tasks: usize) -> Duration {
        let rest = REST_PER_TASK * tasks.saturating_sub(FEW_TASKS) as u32;
        rest.saturating_sub(self.last_search.elapsed())
    }

    fn has_cpu_to_itself(&mut self) -> bool {
        let Some(runnable) = self.runnable() else { return false };
        self.usual_spare_cpus += (self.cpus - runnable - self.usual_spare_cpus) / 8.0;
        // The kernel's own threads come and go.
        self.usual_spare_cpus > -0.3
    }

    /// How many tasks of the whole machine want a CPU now, this one included.
    fn runnable(&self) -> Option<f64> {
        let mut bytes = [0; 80];
        let length = self.load.as_ref()?.read_at(&mut bytes, 0).ok()?;
        let (before_total, _) = str::from_utf8(&bytes[..length]).ok()?.split_once('/')?;
        before_total.rsplit(' ').next()?.parse().ok()
    }
}
