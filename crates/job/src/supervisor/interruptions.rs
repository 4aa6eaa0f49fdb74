//! Keeping a signal from making a trapped call fail with `EINTR`.
//!
//! Until the supervisor has received a call, a signal can take the caller away, and no flag of the
//! kernel's prevents that. If the handler lacks `SA_RESTART`, as Python's do, the call then fails,
//! though a real `fsync` never would. A tracer can have the kernel [repeat the call](restart).
//!
//! But tracing lets a signal that a thread ignores interrupt its other calls, and SIGCHLD is ignored
//! by default. So a thread is traced only on one of these [`Reason`]s:
//!
//! - It flushes, it handles signals that can come often, and no ignored SIGCHLD can reach it.
//! - One of its calls has been interrupted, which shows that it has to cope with that anyway. To save
//!   that call too, the supervisor's threads preempt the caller before it reaches its handler, and
//!   attach to it for a moment. That is a race, and the user is told if it is lost.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Pid, WaitStatus};
use unladen_host::access::Access;
use unladen_host::kernel;
use unladen_host::sync::Lock;
use unladen_sys::restart;
use unladen_sys::restart::Stop;
use unladen_sys::seccomp::{Call, Trapped};

use super::filter::{self, WITHOUT_SUPERVISOR};

/// The kernel does not say whose call was interrupted, so the latest callers are the suspects.
const MOST_SUSPECTS: usize = 8;
/// A thread that was interrupted is left at a signal that comes this long after its last trapped
/// call. Stopping it just to leave it would interrupt whatever call it is in.
const TRACED_FOR: Duration = Duration::from_secs(2);
/// Two calls by one thread, this close on each side of an interrupted one, show that it was its own.
const SAME_RUN: Duration = Duration::from_millis(100);

const FREQUENT_SIGNALS: [i32; 7] = [
    libc::SIGALRM,
    libc::SIGCHLD,
    libc::SIGIO,
    libc::SIGPROF,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGVTALRM,
];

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
    /// The threads that the supervisor's own trace just now, with any stop that the keeper has seen.
    being_rescued: HashMap<Pid, Option<Stop>>,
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
    reason: Reason,
    last_call: Instant,
    /// The answer to its call, held back so that it makes no other before we have attached.
    on_attach: Option<Box<dyn FnOnce() + Send>>,
    /// Other tracers, who wait for us to let go.
    on_release: Vec<Box<dyn FnOnce() + Send>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reason {
    HandlesChildren,
    /// This holds until it forks.
    HasNoChildren,
    WasInterrupted,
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
    fn want_traced(&mut self, thread: Pid, reason: Reason) {
        let last_call = Instant::now();
        let traced = Traced {
            stage: Stage::Wanted,
            reason,
            last_call,
            on_attach: None,
            on_release: Vec::new(),
        };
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
        // Handlers can be installed at any time, and looking for them costs as much as a call.
        let is_due = |flushes: u64| flushes.is_power_of_two() || flushes.is_multiple_of(256);
        if !self.remember(trapped, is_flush).is_some_and(is_due) {
            return;
        }
        let thread = trapped.thread;
        let procfs = self.access.procfs();
        let caught = procfs.status(thread).map_or(0, |status| status.signals("SigCgt"));
        let catches = |signal: i32| caught >> (signal - 1) & 1 == 1;
        if !FREQUENT_SIGNALS.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).any(catches) {
            return;
        }
        let _ = self.is_likely.set(());
        let children = || procfs.read(&format!("{thread}/task/{thread}/children"), 1);
        let reason = match catches(libc::SIGCHLD) {
            true => Some(Reason::HandlesChildren),
            false => children().is_ok_and(|list| list.is_empty()).then_some(Reason::HasNoChildren),
        };
        if let Some(reason) = reason.filter(|_| restart::IS_SUPPORTED) {
            self.state.locked().want_traced(thread, reason);
            self.wake_keeper();
        }
    }

    /// For a flush by a thread that is not traced, returns how many it has made.
    fn remember(&self, trapped: &Trapped, is_flush: bool) -> Option<u64> {
        let mut state = self.state.locked();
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
            Some(traced) => traced.last_call = caller.at,
            None if was_missed && restart::IS_SUPPORTED => {
                state.want_traced(caller.thread, Reason::WasInterrupted);
                self.wake_keeper();
            }
            None => return is_flush.then_some(flushes),
        }
        None
    }

    pub(super) fn call_withdrawn(&self) {
        let mut state = self.state.locked();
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
            let mut state = self.state.locked();
            state.repeated += 1;
            state.want_traced(thread, Reason::WasInterrupted);
            self.wake_keeper();
        } else if let Some(latest) = latest {
            let status = self.access.procfs().status(latest.thread);
            let mut state = self.state.locked();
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
        let alone = self.waiting.locked();
        if self
            .attach(thread, Reason::WasInterrupted)
            .and_then(|()| restart::interrupt(thread))
            .is_err()
        {
            return false;
        }
        self.state.locked().being_rescued.insert(thread, None);
        drop(alone);
        // The thread may be in a call whose answer needs the keeper, so we must not keep that waiting.
        loop {
            std::thread::sleep(Duration::from_micros(50));
            let _alone = self.waiting.locked();
            let seen_by_keeper = self.state.locked().being_rescued.get(&thread).copied().flatten();
            let stop = match seen_by_keeper
                .map_or_else(|| restart::peek_stop(thread), |stop| Ok(Some(stop)))
            {
                Ok(None) => continue,
                stop => stop.ok().flatten(),
            };
            self.state.locked().being_rescued.remove(&thread);
            let Some(stop) = stop else { return false };
            let is_repeated = repeat_interrupted_call(thread);
            restart::detach(thread, stop);
            return is_repeated;
        }
    }

    /// Stopping any other thread could interrupt a call that nothing else would have.
    fn is_about_to_handle_signal(&self, thread: Pid) -> bool {
        self.access.procfs().status(thread).is_ok_and(|status| {
            let set = |key| status.signals(key);
            let pending = (set("SigPnd") | set("ShdPnd")) & !set("SigBlk");
            status.text("State").starts_with('R') && pending & set("SigCgt") != 0
        })
    }

    fn attach(&self, thread: Pid, reason: Reason) -> io::Result<()> {
        let attached =
            self.access.to(thread, || restart::attach(thread, reason == Reason::HasNoChildren));
        self.access.give_back_ids();
        attached
    }

    /// Calls `then` at once, or as soon as the keeper has attached to `thread` if it is about to.
    pub(super) fn once_attached(&self, thread: Pid, then: impl FnOnce() + Send + 'static) {
        let mut state = self.state.locked();
        if let Some(traced) = state.traced.get_mut(&thread).filter(|t| t.stage == Stage::Wanted) {
            traced.on_attach = Some(Box::new(then));
            return;
        }
        drop(state);
        then();
    }

    /// Calls `then` once we do not trace `thread`, since a thread can have only one tracer.
    pub(super) fn release(&self, thread: Option<Pid>, then: impl FnOnce() + Send + 'static) {
        let mut state = self.state.locked();
        if let Some(traced) = thread.and_then(|thread| state.traced.get_mut(&thread)) {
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
        let state = self.state.locked();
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
        self.waiting.locked()
    }

    /// Attaches to threads and leaves them, as is due.
    pub fn update_tracing(&self) {
        let _ = rustix::io::read(&self.wake_up, &mut [0; 8]);
        let alone = self.waiting.locked();
        let mut gone = Vec::new();
        let mut answers = Vec::new();
        let mut state = self.state.locked();
        for (&thread, traced) in &mut state.traced {
            let (outcome, stage) = match (traced.stage, !traced.on_release.is_empty()) {
                (Stage::Wanted, false) => (self.attach(thread, traced.reason), Stage::Attached),
                (Stage::Wanted, true) => (Err(io::ErrorKind::ResourceBusy.into()), Stage::Wanted),
                (Stage::Attached, true) => (restart::interrupt(thread), Stage::Leaving),
                (stage, _) => (Ok(()), stage),
            };
            traced.stage = stage;
            answers.extend(traced.on_attach.take());
            gone.extend(outcome.is_err().then_some(thread));
        }
        drop(state);
        drop(alone);
        gone.into_iter().for_each(|thread| self.forget(thread));
        answers.into_iter().for_each(|answer| answer());
    }

    /// Deals with what `wait` reported of `thread`, and says whether that was only a tracer's stop.
    pub fn handle_change(&self, thread: Pid, status: WaitStatus) -> bool {
        let stop = restart::stop_of(status.as_raw());
        let mut state = self.state.locked();
        if let Some(seen) = state.being_rescued.get_mut(&thread).filter(|_| status.stopped()) {
            *seen = Some(stop);
            return true;
        }
        let stage = state.traced.get(&thread).map(|traced| traced.stage);
        let stays = state.traced.get(&thread).is_some_and(|traced| {
            let is_over =
                traced.reason == Reason::WasInterrupted && traced.last_call.elapsed() > TRACED_FOR;
            traced.stage == Stage::Attached && !is_over
        });
        drop(state);
        if !status.stopped() {
            if !status.continued() {
                self.forget(thread);
            }
            return false;
        }
        // We do not know the id of a new child, nor the one that a thread has after an exec.
        if matches!(stage, None | Some(Stage::Wanted)) && matches!(stop, Stop::Signal(_)) {
            return false;
        }
        if repeat_interrupted_call(thread) {
            self.state.locked().repeated += 1;
        }
        match stop {
            Stop::Signal(signal) if stays && !is_stop_signal(signal) => {
                restart::resume(thread, signal);
            }
            // Job control, children and new programs are none of our business.
            _ => {
                restart::detach(thread, stop);
                self.forget(thread);
            }
        }
        true
    }

    fn forget(&self, thread: Pid) {
        let traced = self.state.locked().traced.remove(&thread);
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
