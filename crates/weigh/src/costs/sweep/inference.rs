//! Telling a sweep from `/proc` alone, which does not show what call a running thread is in.
//!
//! A sweep is a process that, soon after its start and under a high limit, spends much of its time
//! in the kernel with nothing to show for it: no reads, writes, page faults or open directories.

use unladen_job::KNOWN_SWEEPERS;

use crate::analysis::Slice;
use crate::event::{OpenFiles, Usage};

/// At a lower limit a sweep is over too soon to be told from anything else.
const LOWEST_LIMIT: u64 = 4096;
/// A program sweeps as it starts, or just after a fork.
const LATEST_START_SECONDS: f64 = 0.25;
/// Above this limit, the sweep is the likeliest cause at any time.
const HUGE_LIMIT: u64 = 1 << 20;
/// The ticks in the kernel, of 10 ms each, that it takes to trust the share of system time.
const FEWEST_TICKS: u64 = 2;
const LEAST_SYSTEM_SHARE: f64 = 0.1;
/// A thread that gets the CPU more often than this, in each second that it runs, is talking to another.
const MOST_TURNS: f64 = 2000.0;
/// A loop of calls with a handler for one of these is more likely a storm of signals.
const STORM_SIGNALS: u64 =
    1 << (libc::SIGUSR1 - 1) | 1 << (libc::SIGUSR2 - 1) | 1 << (libc::SIGALRM - 1);
/// The most that a sweep takes for each descriptor.
const SLOWEST_SWEEP: f64 = 2e-6;

/// A stretch in which a process has run with nothing to show.
pub(super) struct Quiet {
    first: Usage,
    latest: Usage,
    transfers: u64,
    pub limit: u64,
    is_known_sweeper: bool,
    pub seconds: f64,
    pub wall_seconds: f64,
}

impl Quiet {
    pub fn new(slice: &Slice<'_>, files: &OpenFiles) -> Option<Self> {
        let usage = slice.thread.usage;
        let is_known_sweeper = usage.is_fork && KNOWN_SWEEPERS.contains(&slice.image.name());
        let could_be =
            files.soft_limit >= LOWEST_LIMIT && (is_known_sweeper || !files.has_directory);
        let is_timely = usage.cpu_seconds < LATEST_START_SECONDS || files.soft_limit > HUGE_LIMIT;
        (could_be && is_timely).then(|| Self {
            first: usage,
            latest: usage,
            transfers: files.transfers,
            limit: files.soft_limit,
            is_known_sweeper,
            seconds: slice.thread_seconds(),
            wall_seconds: slice.seconds,
        })
    }

    /// Takes the next slice in, if it carries the stretch on.
    pub fn extend(&mut self, slice: &Slice<'_>, files: &OpenFiles) -> bool {
        let usage = slice.thread.usage;
        let carries_on = files.transfers == self.transfers
            && usage.page_faults == self.latest.page_faults
            && (self.is_known_sweeper || !files.has_directory);
        if carries_on {
            self.latest = usage;
            self.seconds += slice.thread_seconds();
            self.wall_seconds += slice.seconds;
        }
        carries_on
    }

    /// Whether a sweep is the likely cause, and not merely one. A loop of `stat` looks the same.
    pub fn is_telling(&self) -> bool {
        let is_one_sweep_long = self.seconds <= self.limit as f64 * SLOWEST_SWEEP;
        (self.latest.is_fork && is_one_sweep_long) || self.limit > HUGE_LIMIT
    }

    pub fn is_sweep(&self) -> bool {
        let system = self.latest.system_ticks.saturating_sub(self.first.system_ticks);
        let ticks = system + self.latest.user_ticks.saturating_sub(self.first.user_ticks);
        let turns = self.latest.turns.saturating_sub(self.first.turns) as f64;
        let could_be_storm = self.latest.caught_signals & STORM_SIGNALS != 0
            && self.seconds > self.limit as f64 * SLOWEST_SWEEP;
        // Between its fork and its exec, such a program does little else.
        self.is_known_sweeper
            || (system >= FEWEST_TICKS
                && system as f64 >= ticks as f64 * LEAST_SYSTEM_SHARE
                && turns < self.seconds * MOST_TURNS
                && !could_be_storm)
    }
}
