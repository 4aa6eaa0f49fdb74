//! Keeping a signal from making a trapped call fail with `EINTR`.
//!
//! Until the supervisor has received a call, a signal can take the caller away, and no flag of the
//! kernel's prevents that. If the handler lacks `SA_RESTART`, as Python's do, the call then fails,
//! though a real `fsync` never would. There are three defences:
//!
//! 1. The supervisor's threads preempt the caller, so the window is about a microsecond.
//! 2. So they also run before an interrupted caller reaches its handler. They then attach to it for
//!    a moment, and have the kernel [repeat the call](restart).
//! 3. That is a race, and a thread that was hit once will be hit again. So the keeper stays attached
//!    to it while it goes on making trapped calls, and repeats any that is interrupted.
//!
//! Tracing lets a signal that the thread ignores interrupt other calls. That is why no thread is
//! traced before it has shown that signals interrupt it anyway.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Pid, WaitStatus};
use unladen_sys::restart;
use unladen_sys::seccomp::{Call, Trapped};
use unladen_sys::trace::{self, Stop};

use super::{WITHOUT_SUPERVISOR, filter, lock};
use crate::access::Access;
use crate::kernel;

/// The kernel does not say whose call was interrupted, so the latest callers are the suspects.
const MOST_SUSPECTS: usize = 8;
/// A thread is traced until it has made no trapped call for this long.
const TRACED_FOR: Duration = Duration::from_secs(2);
/// Two calls by one thread, this close on each side of an interrupted one, show that it was its own.
const SAME_RUN: Duration = Duration::from_millis(100);

pub(crate) struct Interruptions {
    access: Access,
    state: Mutex<State>,
    /// Held while any thread waits for a change in a task, since `wait` shows each to all of them.
    waiting: Mutex<()>,
    /// Readable when the keeper has something to do.
    wake_up: OwnedFd,
    /// Set once a caller is seen to handle signals that can come often.
    is_likely: OnceLock<()>,
}

#[derive(Default)]
struct State {
    /// The latest first.
    suspects: VecDeque<Caller>,
    /// The latest caller at the time of an interruption that we were too late for.
    missed_after: Option<Caller>,
    /// The call and the program of that caller, for the notice.
    last_missed: Option<(Call, String)>,
    traced: HashMap<Pid, Traced>,
    withdrawn: u64,
    repeated: u64,
}

#[derive(Clone, Copy)]
struct Caller {
    thread: Pid,
    call: Call,
    at: Instant,
    /// How many flushes it has made, as far as we remember.
    flushes: u64,
}

struct Traced {
    stage: Stage,
    until: Instant,
    /// Other tracers, who wait for us to let go.
    on_release: Vec<Box<dyn FnOnce() + Send>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Only the thread that attaches can act as the tracer, so the keeper has to do that.
    Wanted,
    Attached,
    /// It has been told to stop, so that we can detach.
    Leaving,
}

impl State {
    fn want_traced(&mut self, thread: Pid) {
        let until = Instant::now() + TRACED_FOR;
        let traced = Traced { stage: Stage::Wanted, until, on_release: Vec::new() };
        self.traced.entry(thread).or_insert(traced);
    }
}

/// What the supervisor's threads do.
impl Interruptions {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            access: Access::new()?,
            state: Mutex::default(),
            waiting: Mutex::default(),
            wake_up: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            is_likely: OnceLock::new(),
        })
    }

    pub(super) fn wait_until_likely(&self) {
        self.is_likely.wait();
    }

    pub(super) fn call_received(&self, trapped: &Trapped) {
        let is_flush = !matches!(trapped.call, Call::Getrlimit | Call::Setrlimit | Call::Prlimit);
        let flushes = self.remember(trapped, is_flush);
        // Handlers can be installed at any time, and looking for them costs as much as a call.
        let is_time_to_look =
            is_flush && (flushes.is_power_of_two() || flushes.is_multiple_of(1024));
        if is_time_to_look
            && self.is_likely.get().is_none()
            && self.handles_frequent_signals(trapped.thread)
        {
            let _ = self.is_likely.set(());
        }
    }

    /// Returns how many flushes the caller has made.
    fn remember(&self, trapped: &Trapped, is_flush: bool) -> u64 {
        let mut state = lock(&self.state);
        let before = state.suspects.iter().find(|suspect| suspect.thread == trapped.thread);
        let flushes = before.map_or(0, |before| before.flushes) + u64::from(is_flush);
        let caller =
            Caller { thread: trapped.thread, call: trapped.call, at: Instant::now(), flushes };
        state.suspects.retain(|suspect| suspect.thread != caller.thread);
        state.suspects.truncate(MOST_SUSPECTS - 1);
        state.suspects.push_front(caller);
        let was_missed = state.missed_after.take().is_some_and(|before| {
            before.thread == caller.thread && caller.at - before.at < SAME_RUN
        });
        match state.traced.get_mut(&caller.thread) {
            Some(traced) if traced.on_release.is_empty() => traced.until = caller.at + TRACED_FOR,
            None if was_missed && restart::IS_SUPPORTED => {
                state.want_traced(caller.thread);
                self.wake_keeper();
            }
            _ => {}
        }
        flushes
    }

    fn handles_frequent_signals(&self, thread: Pid) -> bool {
        use libc::{
            SIGALRM, SIGCHLD, SIGIO, SIGPROF, SIGURG, SIGUSR1, SIGUSR2, SIGVTALRM, SIGWINCH,
        };
        let standard =
            [SIGALRM, SIGCHLD, SIGIO, SIGPROF, SIGURG, SIGUSR1, SIGUSR2, SIGVTALRM, SIGWINCH];
        let mut frequent = standard.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
        let caught =
            self.access.procfs().status(thread).map_or(0, |status| status.signals("SigCgt"));
        frequent.any(|signal| caught >> (signal - 1) & 1 == 1)
    }

    pub(super) fn call_withdrawn(&self) {
        let mut state = lock(&self.state);
        state.withdrawn += 1;
        let latest = state.suspects.front().copied();
        let is_attached =
            |thread| state.traced.get(&thread).is_some_and(|t| t.stage != Stage::Wanted);
        let suspects = state.suspects.iter().map(|suspect| suspect.thread);
        let suspects: Vec<_> = suspects.filter(|&thread| !is_attached(thread)).collect();
        drop(state);

        let rescued = suspects.into_iter().find(|&thread| self.rescue(thread));
        let _ = self.is_likely.set(());
        if let Some(thread) = rescued {
            let mut state = lock(&self.state);
            state.repeated += 1;
            state.want_traced(thread);
            self.wake_keeper();
        } else if let Some(latest) = latest {
            let status = self.access.procfs().status(latest.thread);
            let mut state = lock(&self.state);
            state.missed_after = Some(latest);
            state.last_missed = status.ok().map(|status| (latest.call, status.text("Name").into()));
        }
    }

    /// A caller was gone when we answered. From Linux 5.19 only its death can do that.
    pub(super) fn caller_left(&self) {
        if kernel::is_older_than(5, 19) {
            self.call_withdrawn();
        }
    }

    /// Has the interrupted call of `thread` repeated, if it is not too late. Says whether it did.
    fn rescue(&self, thread: Pid) -> bool {
        if !restart::IS_SUPPORTED || !self.is_about_to_handle_signal(thread) {
            return false;
        }
        let _alone = lock(&self.waiting);
        if self.attach(thread).and_then(|()| restart::interrupt(thread)).is_err() {
            return false;
        }
        let Some(stop) = restart::await_stop(thread) else { return false };
        let is_repeated = repeat_interrupted_call(thread);
        restart::detach(thread, stop);
        is_repeated
    }

    /// Stopping any other thread could interrupt a call that nothing else would have.
    fn is_about_to_handle_signal(&self, thread: Pid) -> bool {
        self.access.procfs().status(thread).is_ok_and(|status| {
            let set = |key| status.signals(key);
            let pending = (set("SigPnd") | set("ShdPnd")) & !set("SigBlk");
            status.text("State").starts_with('R') && pending & set("SigCgt") != 0
        })
    }

    fn attach(&self, thread: Pid) -> io::Result<()> {
        let attached = self.access.to(thread, || restart::attach(thread));
        self.access.give_back_ids();
        attached
    }

    /// Calls `then` once we do not trace `thread`, since a thread can have only one tracer.
    pub(super) fn release(&self, thread: Option<Pid>, then: impl FnOnce() + Send + 'static) {
        let mut state = lock(&self.state);
        if let Some(traced) = thread.and_then(|thread| state.traced.get_mut(&thread)) {
            traced.until = Instant::now();
            traced.on_release.push(Box::new(then));
            return self.wake_keeper();
        }
        drop(state);
        then();
    }

    pub(super) fn wake_keeper(&self) {
        let _ = rustix::io::write(&self.wake_up, &1u64.to_ne_bytes());
    }

    /// How many calls were interrupted and not repeated, and what to tell the user about them.
    pub(super) fn summary(&self) -> (u64, Option<String>) {
        let state = lock(&self.state);
        let count = state.withdrawn.saturating_sub(state.repeated);
        let which = state.last_missed.as_ref().map_or_else(
            || "a flush or a question about the open-files limit".into(),
            |(call, program)| format!("probably {} in {program}", filter::name(*call)),
        );
        let calls = if count == 1 { "a call".into() } else { format!("{count} calls") };
        let notice = format!(
            "a signal interrupted {calls} of the job on the way to unladen ({which}). Unless its \
             handler has SA_RESTART, such a call fails with EINTR; to rule that out, \
             {WITHOUT_SUPERVISOR}"
        );
        (count, (count > 0).then_some(notice))
    }
}

/// What the keeper does, as the tracer.
impl Interruptions {
    pub fn wake_up(&self) -> BorrowedFd<'_> {
        self.wake_up.as_fd()
    }

    /// To be held while waiting for children.
    pub fn exclude_other_waiters(&self) -> MutexGuard<'_, ()> {
        lock(&self.waiting)
    }

    /// Attaches to threads and leaves them, as is due. Says how soon to come back.
    pub fn update_tracing(&self) -> Option<Duration> {
        let _ = rustix::io::read(&self.wake_up, &mut [0; 8]);
        let _alone = lock(&self.waiting);
        let now = Instant::now();
        let mut gone = Vec::new();
        let mut state = lock(&self.state);
        for (&thread, traced) in &mut state.traced {
            let (outcome, stage) = match (traced.stage, traced.until <= now) {
                (Stage::Wanted, false) => (self.attach(thread), Stage::Attached),
                (Stage::Wanted, true) => (Err(io::ErrorKind::TimedOut.into()), Stage::Wanted),
                (Stage::Attached, true) => (restart::interrupt(thread), Stage::Leaving),
                (stage, _) => (Ok(()), stage),
            };
            traced.stage = stage;
            gone.extend(outcome.is_err().then_some(thread));
        }
        let attached = state.traced.values().filter(|traced| traced.stage == Stage::Attached);
        let next = attached.map(|traced| traced.until.saturating_duration_since(now)).min();
        drop(state);
        gone.into_iter().for_each(|thread| self.forget(thread));
        next
    }

    /// Deals with what `wait` reported of `thread`, and says whether that was only a tracer's stop.
    pub fn handle_change(&self, thread: Pid, status: WaitStatus) -> bool {
        let stage = lock(&self.state).traced.get(&thread).map(|traced| traced.stage);
        let stop = restart::stop_of(status.as_raw());
        if !status.stopped() {
            if !status.continued() {
                self.forget(thread);
            }
            return false;
        }
        // A thread that execs takes the id of its process, which we may not know.
        if matches!(stage, None | Some(Stage::Wanted)) && stop != Stop::Executed {
            return false;
        }
        if repeat_interrupted_call(thread) {
            lock(&self.state).repeated += 1;
        }
        match stop {
            Stop::Signal(signal) if stage == Some(Stage::Attached) && !is_stop_signal(signal) => {
                trace::resume(thread, false, signal);
            }
            // Job control and new programs are none of our business.
            _ => {
                restart::detach(thread, stop);
                self.forget(thread);
            }
        }
        true
    }

    fn forget(&self, thread: Pid) {
        let traced = lock(&self.state).traced.remove(&thread);
        traced.into_iter().flat_map(|traced| traced.on_release).for_each(|then| then());
    }
}

/// `thread` must be stopped. Says whether it had such a call.
fn repeat_interrupted_call(thread: Pid) -> bool {
    restart::interrupted_call(thread).is_some_and(filter::may_trap)
        && restart::repeat_call(thread).is_ok()
}

fn is_stop_signal(signal: i32) -> bool {
    matches!(signal, libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)
}
