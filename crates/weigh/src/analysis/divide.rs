//! Who gets an instant of the job's time, and as what.
//!
//! It goes in equal parts to the threads that run or wait for a disk. Only if there is none does it
//! go to a thread that waits for something else, so a sleep beside real work costs nothing.

use std::collections::HashMap;
use std::ops::Range;

use crate::event::{Flush, Observation, ProcessId, Sample, State, Usage, Wait};
use crate::time::TimeKind;

/// The kernel's work around one wait of a flush: sending the request, and waking up.
const CPU_SECONDS_PER_WAIT: f64 = 60e-6;
/// A thread that has not been seen in a flush for this many samples has stopped flushing.
const SAMPLES_BETWEEN_FLUSHES: u32 = 16;
/// How much of a thread's past counts after each sample.
const MEMORY: f64 = 0.95;
/// Work that ends this soon after a request is what led up to it.
const SETTLING_SECONDS: f64 = 0.25;
/// A job that is active for less of the time is only polling.
const POLLING_SHARE: f64 = 0.4;
const MOST_FLUSHERS: usize = 4096;

/// The waiter that the job as a whole is waiting for, and what kind of time that is.
///
/// The last to have run is the likeliest: the others were already waiting while the job got on.
/// But a request outranks any sleep, which may only be polling for it, until the job does real work.
pub(super) fn chief_waiter(
    threads: &[Observation],
    busy_until: f64,
) -> Option<(&Observation, TimeKind)> {
    let ranked = threads.iter().filter_map(|thread| {
        let State::Waiting { wait, since } = &thread.state else { return None };
        let (tier, preference, kind) = match wait {
            Wait::Sleep => (2, 3, TimeKind::Sleep),
            Wait::Network => (2, 2, TimeKind::Network),
            Wait::Outside { .. } | Wait::Lock => (2, 1, TimeKind::Outside),
            Wait::Unknown => (2, 0, TimeKind::Unexplained),
            Wait::Timer => (1, 0, TimeKind::Sleep),
            Wait::Idle => (0, 0, TimeKind::Outside),
        };
        let is_awaited =
            matches!(wait, Wait::Network | Wait::Lock | Wait::Outside { daemon: Some(_) });
        let tier = tier + u8::from(is_awaited && since + SETTLING_SECONDS >= busy_until);
        Some(((tier, since.to_bits(), preference, thread.thread), (thread, kind)))
    });
    let (_, (chief, kind)) = ranked.max_by_key(|(rank, _)| *rank)?;
    // A program that waits with a timeout is as good as asleep, unless something better is awaited.
    let since = |thread: &Observation| match thread.state {
        State::Waiting { wait: Wait::Timer, since } if thread.thread == thread.process => {
            Some(since)
        }
        State::Waiting { since, .. } if thread.thread == chief.thread => Some(since),
        _ => None,
    };
    let later =
        threads.iter().filter(|thread| kind == TimeKind::Sleep && since(thread) > since(chief));
    Some((later.max_by_key(|thread| since(thread).map(f64::to_bits)).unwrap_or(chief), kind))
}

/// When the job last did more than poll.
#[derive(Default)]
pub(super) struct Activity {
    /// Of late.
    share: f64,
    pub busy_until: f64,
}

impl Activity {
    pub fn add(&mut self, threads: &[Observation], interval: &Range<f64>) {
        let is_active = threads.iter().any(|thread| !matches!(thread.state, State::Waiting { .. }));
        let weight = ((interval.end - interval.start) / SETTLING_SECONDS).min(1.0);
        self.share += (f64::from(is_active) - self.share) * weight;
        if is_active && self.share > POLLING_SHARE {
            self.busy_until = interval.end;
        }
    }
}

/// What the threads that were ready to run lost to others, over some samples.
///
/// The kernel reports a wait for a CPU only when it is over, so one sample is not enough to tell.
#[derive(Clone, Copy, Default)]
pub(super) struct Contention {
    /// All in seconds, summed over threads.
    ready: f64,
    /// The part of `ready` that the CPUs had room for.
    feasible: f64,
    /// The part of `feasible` for which there were other threads to take its place.
    contested: f64,
    ran: f64,
    queued: f64,
    throttled: f64,
}

impl Contention {
    pub fn add(&mut self, sample: &Sample, interval: f64, cpus: usize) {
        let ready = sample.threads.iter().filter(|thread| thread.state == State::Running).count();
        self.ready += ready as f64 * interval;
        self.feasible += ready.min(cpus) as f64 * interval;
        self.contested += ready.min(cpus).min(sample.rivals) as f64 * interval;
        self.ran += sample.ran;
        self.queued += sample.queued;
        self.throttled += sample.throttled;
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.feasible * (1.0 - self.losses().iter().sum::<f64>())
    }

    /// The parts of a ready thread's time that were throttled, and queued behind other work.
    pub fn losses(&self) -> [f64; 2] {
        if self.feasible == 0.0 {
            return [0.0; 2];
        }
        let wanted = self.ran + self.queued;
        let granted = if wanted > 0.0 { self.ran / wanted } else { 1.0 };
        let lost = (self.feasible - self.ready * granted).max(0.0);
        // The group's counter lags by up to a period, and a short delay besides is usual.
        let throttled = lost.min(2.0 * self.throttled.max(0.0));
        // Waking an idle CPU is reported as a wait too, and a storm of processes does little else.
        let queued = (lost - throttled).min(self.contested);
        [throttled / self.feasible, queued / self.feasible]
    }
}

/// Estimates how much of a running thread's time is the CPU's side of its flushes.
///
/// `/proc` shows a call only while it is blocked, and on a fast disk that is half of a flush or less.
#[derive(Default)]
pub(super) struct Flushers(HashMap<ProcessId, Flusher>);

struct Flusher {
    flush: Flush,
    samples_since: u32,
    usage: Usage,
    /// Of late.
    cpu_seconds: f64,
    turns: f64,
    system_ticks: f64,
    ticks: f64,
}

impl Flushers {
    pub fn observe(&mut self, thread: &Observation) {
        let usage = thread.usage;
        if let State::Flushing(flush) = &thread.state {
            if self.0.len() >= MOST_FLUSHERS {
                self.0.clear();
            }
            let flusher = self.0.entry(thread.thread).or_insert(Flusher {
                flush: Flush::default(),
                samples_since: 0,
                usage,
                cpu_seconds: 0.0,
                turns: 0.0,
                system_ticks: 0.0,
                ticks: 0.0,
            });
            flusher.flush.clone_from(flush);
            flusher.samples_since = 0;
        }
        let Some(flusher) = self.0.get_mut(&thread.thread) else { return };
        let before = std::mem::replace(&mut flusher.usage, usage);
        let system = usage.system_ticks.saturating_sub(before.system_ticks) as f64;
        let user = usage.user_ticks.saturating_sub(before.user_ticks) as f64;
        flusher.cpu_seconds =
            flusher.cpu_seconds * MEMORY + (usage.cpu_seconds - before.cpu_seconds);
        flusher.turns = flusher.turns * MEMORY + usage.turns.saturating_sub(before.turns) as f64;
        flusher.system_ticks = flusher.system_ticks * MEMORY + system;
        flusher.ticks = flusher.ticks * MEMORY + system + user;
        flusher.samples_since += 1;
        if flusher.samples_since > SAMPLES_BETWEEN_FLUSHES {
            self.0.remove(&thread.thread);
        }
    }

    /// The flush that a running thread was last seen in, and the part of its time that goes to such.
    pub fn of(&self, thread: &Observation) -> Option<(&Flush, f64)> {
        let flusher = self.0.get(&thread.thread).filter(|flusher| flusher.cpu_seconds > 0.0)?;
        let in_kernel = (flusher.system_ticks + 1.0) / (flusher.ticks + 1.0);
        Some((
            &flusher.flush,
            in_kernel.min(flusher.turns * CPU_SECONDS_PER_WAIT / flusher.cpu_seconds),
        ))
    }
}
