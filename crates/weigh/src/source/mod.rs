//! Watching a job without touching it, and turning what is seen into [events](crate::event).
//!
//! A thread of ours reads `/proc` about a hundred times a second: the `sampler` asks each `thread`
//! of the job where it is, and `waits` works out what a blocked one waits for. That needs no
//! privilege, and gives shares of time. Where `perf` events are allowed they add exact records.
//! The `tree` joins the two, and the `clock` keeps the whole within a small part of one core.
//!
//! For a job that we start, that thread is in its ancestor, since Yama lets no other process of an
//! ordinary user see which call a thread is in.

mod calls;
mod clock;
mod containers;
mod inspector;
mod peers;
mod perf;
mod sampler;
mod target;
mod thread;
mod tree;
mod waits;

use std::io::{Read, Write};
use std::num::NonZeroU64;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::{Pid, geteuid};
use serde::Serialize;
use unladen_host::cgroup::CpuQuota;
use unladen_host::channel::wait_for_input;
use unladen_host::{Context, Error};

use self::clock::{Budget, Clock, cpu_seconds};
use self::containers::Containers;
use self::inspector::Inspector;
use self::perf::Perf;
use self::sampler::Sampler;
pub use self::target::Running;
use self::target::Target;
use self::thread::Stat;
use self::tree::Tree;
use crate::event::{CallCost, Event, Sample, What};
use crate::program::Program;

const ATTEMPT: &str = "cannot watch the job";

/// With more, perf's work at each fork would slow a job that starts many processes.
const MOST_CPUS_FOR_PERF: usize = 16;
/// An exec is recorded a little before its words can be read.
const LOADING_PAUSE: f64 = 120e-6;
/// If we wake this much too late, we were stopped, and cannot say what went on.
const OVERSLEPT_SECONDS: f64 = 2.0;

/// How a job is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// Samples of `/proc`, and perf events for exact counts.
    Perf,
    /// Samples of `/proc` alone.
    Proc,
}

/// Takes the events, on the watcher's thread.
pub(crate) trait Sink: Send + 'static {
    fn record(&mut self, event: Event);
}

/// The sources, open and not yet watching anything.
pub(crate) struct Sources {
    inspector: Inspector,
    perf: Option<Perf>,
    pub notices: Vec<String>,
}

/// Something that is running, and can be watched.
pub(crate) struct Found(Target);

/// What is known of the job before it is watched.
#[derive(Clone, Debug)]
pub(crate) struct Circumstances {
    pub source: Source,
    pub program: Program,
    /// How many CPUs it may run on.
    pub cpus: usize,
    /// Its CPU quota, in cores.
    pub quota: Option<f64>,
    /// The higher of its open-files limits.
    pub open_files_limit: u64,
    pub call_cost: CallCost,
}

/// What is known only afterwards.
pub(crate) struct Coverage {
    pub seconds: f64,
    /// Whether every process was recorded, so that counts are exact.
    pub is_exact: bool,
    /// The lowest of the job and of its containers.
    pub quota: Option<CpuQuota>,
    /// About how many system calls perf events were tried on.
    pub calls: u64,
    pub has_passed_over_container: bool,
}

pub(crate) struct Watch<S> {
    /// The watcher sends a byte when it is ready. Either side hangs up to say that it is over.
    line: UnixStream,
    thread: JoinHandle<(Watcher, S)>,
    circumstances: Circumstances,
}

impl Sources {
    /// With no source `wanted`, it is the best that this host allows.
    pub fn open(wanted: Option<Source>) -> Result<Self, Error> {
        let inspector = Inspector::new().advise(ATTEMPT, "mount this PID namespace's /proc")?;
        let mut notices = Vec::new();
        let cpus = perf::online_cpus().map_or(0, |cpus| cpus.len());
        let perf = match wanted {
            Some(Source::Proc) => None,
            Some(Source::Perf) => Some(Perf::open().advise(
                "cannot use perf events",
                "run unladen as root (in Docker, with --cap-add SYS_ADMIN), or leave out --source",
            )?),
            None if cpus <= MOST_CPUS_FOR_PERF => Perf::open().ok(),
            None => {
                notices.extend(geteuid().is_root().then(|| {
                    format!("with {cpus} CPUs, perf events would slow every fork; --source perf counts all the same")
                }));
                None
            }
        };
        let has_children = inspector.access.procfs().read("thread-self/children", 1).is_ok();
        if perf.is_none() && !has_children {
            return Err("this kernel lacks CONFIG_PROC_CHILDREN")
                .advise(ATTEMPT, "run unladen as root");
        }
        Ok(Self { inspector, perf, notices })
    }

    pub fn source(&self) -> Source {
        if self.perf.is_some() { Source::Perf } else { Source::Proc }
    }

    /// Watches a job whose first process is about to execute `program`.
    pub fn watch_launch<S: Sink>(
        self,
        job: Pid,
        program: Program,
        sink: impl FnOnce(&Circumstances) -> S,
    ) -> Result<Watch<S>, Error> {
        let target = Target::launched(&self.inspector.access, job);
        self.watch(target, program, sink)
    }

    /// Fails if it is not there, or cannot be looked into.
    pub fn find(&self, running: &Running) -> Result<Found, Error> {
        Target::find(&self.inspector, running).map(Found)
    }

    pub fn watch_running<S: Sink>(
        self,
        Found(target): Found,
        sink: impl FnOnce(&Circumstances) -> S,
    ) -> Result<Watch<S>, Error> {
        let program = target.program(&self.inspector);
        self.watch(target, program, sink)
    }

    /// Gives the notices.
    pub fn close(self) -> Vec<String> {
        self.perf.into_iter().for_each(Perf::close_in_background);
        self.notices
    }

    fn watch<S: Sink>(
        self,
        target: Target,
        program: Program,
        sink: impl FnOnce(&Circumstances) -> S,
    ) -> Result<Watch<S>, Error> {
        let source = self.source();
        let call_cost = self.perf.as_ref().map(|perf| perf.call_cost).unwrap_or_default();
        let mut tree = Tree::new(self.inspector, self.perf);
        let members = target.members(&tree.inspector.access);
        let first = target.main_process().or_else(|| Pid::from_raw(*members.first()?));
        let first = first.ok_or("it has ended").context(ATTEMPT)?;
        let mut sampler = Sampler::default();
        sampler.watch_quota(&tree, first);
        let circumstances = Circumstances {
            source,
            program: program.clone(),
            cpus: rustix::thread::sched_getaffinity(Some(first))
                .map_or(1, |set| set.count() as usize),
            quota: sampler.lowest_quota().map(|quota| quota.cores),
            open_files_limit: tree.inspector.descriptor_table(first).unwrap_or_default().hard_limit,
            call_cost,
        };
        if let Target::Launched { job, .. } = target {
            tree.launch(job, program);
        }
        tree.inspector.access.give_back_ids();
        let mut sink = sink(&circumstances);
        let (line, theirs) = UnixStream::pair().context(ATTEMPT)?;
        let containers = geteuid().is_root().then(Containers::default);
        let mut watcher = Watcher { target, tree, sampler, containers, seconds: 0.0 };
        let thread = std::thread::Builder::new().name("watcher".into()).spawn(move || {
            // A sample that had to wait for a core would mostly see the job when it is idle.
            unladen_sys::scheduling::wake_promptly();
            // With slack, our timer would fire along with the interrupt that wakes the job.
            let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));
            watcher.tree.clock = Clock::start();
            let _ = (&theirs).write(&[0]);
            watcher.run(&theirs, &mut sink);
            (watcher, sink)
        });
        let thread = thread.context(ATTEMPT)?;
        // A new thread can wait milliseconds for a core, in which a job does much.
        (&line).read_exact(&mut [0]).context(ATTEMPT)?;
        Ok(Watch { line, thread, circumstances })
    }
}

impl<S> Watch<S> {
    /// Becomes readable when what is watched has ended.
    pub fn ending(&self) -> BorrowedFd<'_> {
        self.line.as_fd()
    }

    /// Leaves this process with one thread again.
    pub fn finish(self) -> Result<(S, Circumstances, Coverage), Error> {
        let _ = self.line.shutdown(std::net::Shutdown::Write);
        let (watcher, sink) =
            self.thread.join().map_err(|_| "its thread failed").context(ATTEMPT)?;
        let Watcher { tree, sampler, containers, seconds, .. } = watcher;
        // A joined thread is counted for a moment longer, which would forbid a fork.
        for _ in 0..1000 {
            if tree
                .inspector
                .access
                .procfs()
                .status("self")
                .is_ok_and(|own| own.text("Threads") == "1")
            {
                break;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        let coverage = Coverage {
            seconds,
            is_exact: tree.perf.is_some() && !tree.has_gaps,
            quota: sampler.lowest_quota(),
            calls: tree.calls,
            has_passed_over_container: containers
                .is_some_and(|containers| containers.has_passed_over),
        };
        tree.perf.into_iter().for_each(Perf::close_in_background);
        Ok((sink, self.circumstances, coverage))
    }
}

struct Watcher {
    target: Target,
    tree: Tree,
    sampler: Sampler,
    containers: Option<Containers>,
    seconds: f64,
}

impl Watcher {
    fn run(&mut self, line: &UnixStream, sink: &mut impl Sink) {
        let mut budget = Budget::new();
        let mut due = 0.0;
        while !wait_for_input(&[line.as_fd()], Some(Duration::ZERO)) {
            let now = self.tree.clock.now();
            if now >= due {
                if now - due > OVERSLEPT_SECONDS {
                    self.tree.push(now, What::Sampled(Sample::default()));
                }
                let before = cpu_seconds();
                self.sample(now);
                due = self.tree.clock.now() + budget.interval(cpu_seconds() - before);
            } else {
                self.tree.drain();
            }
            self.tree.release(false).for_each(|event| sink.record(event));
            if self.has_ended() {
                break;
            }
            let now = self.tree.clock.now();
            budget.settle(now, cpu_seconds());
            let wakers = self
                .tree
                .perf
                .iter()
                .flat_map(|perf| perf.wakers(budget.has_credit() || self.tree.has_setuid));
            let is_loading = budget.has_credit() && self.tree.is_loading();
            let pause = if is_loading { LOADING_PAUSE.min(due - now) } else { due - now };
            let timeout = Duration::from_secs_f64(pause.max(0.0));
            wait_for_input(&Vec::from_iter(wakers.chain([line.as_fd()])), Some(timeout));
        }
        self.seconds = self.tree.clock.now();
        self.tree.drain();
        self.tree.release(true).for_each(|event| sink.record(event));
    }

    fn sample(&mut self, now: f64) {
        let is_recorded = self.tree.perf.is_some() && !self.tree.has_gaps;
        let mut strangers = match self.target {
            Target::Launched { .. } if is_recorded => Vec::new(),
            _ => self.target.members(&self.tree.inspector.access),
        };
        if let Some(containers) = &mut self.containers {
            let found = containers.search(&self.tree, &mut self.sampler, now);
            // One that is no longer runc has begun its work unwatched.
            let is_runc = |&id: &i32| {
                Stat::of(&self.tree.inspector.access, id)
                    .is_some_and(|stat| stat.name.starts_with(b"runc"))
            };
            self.tree.has_gaps |= !found.iter().all(is_runc);
            strangers.extend(found);
        }
        let sample = self.sampler.take(&mut self.tree, now, strangers);
        if !self.has_ended() {
            self.tree.push(now, What::Sampled(sample));
        }
    }

    fn has_ended(&self) -> bool {
        match self.target.main_process() {
            Some(process) => !self.tree.processes.contains_key(&process.as_raw_pid()),
            None => self.tree.processes.is_empty(),
        }
    }
}
