//! Waiting for the next task to stop.
//!
//! Waking an idle CPU is half the cost of a stop. So while stops come thick and fast, and the job
//! does not need every CPU, the tracer polls and does not sleep.

use std::fs::File;
use std::num::NonZeroUsize;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use rustix::process::Pid;
use unladen_sys::trace::{self, Change};

const LONGEST_POLL_SECONDS: f64 = 1e-3;

pub(super) struct Waiter {
    load: Option<File>,
    cpus: f64,
    /// Moving averages: of the seconds spent waiting, and of the CPUs that nothing wants.
    usual_pause: f64,
    usual_spare_cpus: f64,
}

impl Waiter {
    pub fn new() -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let load = File::open("/proc/loadavg").ok().filter(|_| cpus > 1);
        Self { load, cpus: cpus as f64, usual_pause: 0.0, usual_spare_cpus: 0.0 }
    }

    /// `None` means that no task is left.
    pub fn next_change(&mut self) -> Option<(Pid, Change)> {
        let (since, mut found) = (Instant::now(), None);
        if self.usual_pause < LONGEST_POLL_SECONDS / 2.0 && self.has_cpu_to_itself() {
            while found.is_none() && since.elapsed().as_secs_f64() < LONGEST_POLL_SECONDS {
                found = trace::next_change(false);
            }
        }
        let found = found.or_else(|| trace::next_change(true));
        let pause = since.elapsed().as_secs_f64().min(2.0 * LONGEST_POLL_SECONDS);
        self.usual_pause += (pause - self.usual_pause) / 8.0;
        found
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
