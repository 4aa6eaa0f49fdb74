//! The time of a charge and its release in four designs, by depth and number of threads.
//!
//! Each thread charges a leaf of its own, and the levels above it are shared. At depth 1 they all
//! charge the root.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::time::Duration;

use divan::{Bencher, Divan};
use tokio::sync::Semaphore;
use unladen_quota::Quota;

const DEPTHS: [usize; 3] = [1, 3, 8];
const AMPLE: u64 = 1 << 40;
/// The CPUs that the summed counter has to look at.
const CPUS: usize = 384;

#[derive(Default)]
#[repr(align(128))]
struct Line<T>(T);

/// One level's counter in a design that visits every level.
trait Counter: Send + Sync {
    fn new(limit: u64) -> Self;
    fn charge(&self, thread: usize) -> bool;
    fn release(&self, thread: usize);
}

/// As the kernel counts pending signals.
struct AtomicChain(AtomicI64, i64);

impl Counter for AtomicChain {
    fn new(limit: u64) -> Self {
        Self(AtomicI64::new(0), limit as i64)
    }

    fn charge(&self, thread: usize) -> bool {
        let fits = self.0.fetch_add(1, AcqRel) < self.1;
        if !fits {
            self.release(thread);
        }
        fits
    }

    fn release(&self, _: usize) {
        self.0.fetch_sub(1, AcqRel);
    }
}

struct SummedPerCpu(Vec<Line<AtomicI64>>, i64);

impl Counter for SummedPerCpu {
    fn new(limit: u64) -> Self {
        Self((0..CPUS).map(|_| Line::default()).collect(), limit as i64)
    }

    fn charge(&self, thread: usize) -> bool {
        self.0[thread].0.fetch_add(1, AcqRel);
        let fits = self.0.iter().map(|count| count.0.load(Relaxed)).sum::<i64>() <= self.1;
        if !fits {
            self.release(thread);
        }
        fits
    }

    fn release(&self, thread: usize) {
        self.0[thread].0.fetch_sub(1, AcqRel);
    }
}

impl Counter for Semaphore {
    fn new(limit: u64) -> Self {
        Self::new(limit as usize)
    }

    fn charge(&self, _: usize) -> bool {
        self.try_acquire().map(|permit| permit.forget()).is_ok()
    }

    fn release(&self, _: usize) {
        self.add_permits(1);
    }
}

trait Design: Sync {
    /// Only the root has `limit`.
    fn new(depth: usize, limit: u64) -> Self;
    fn charge_and_release(&self, thread: usize);
}

/// Each thread's path, from its leaf up.
struct PerLevel<C>([Vec<Arc<Line<C>>>; 2]);

impl<C: Counter> Design for PerLevel<C> {
    fn new(depth: usize, limit: u64) -> Self {
        let level = |limit| Arc::new(Line(C::new(limit)));
        let shared: Vec<_> = (2..depth).map(|_| level(AMPLE)).chain([level(limit)]).collect();
        Self([(); 2].map(|()| {
            (depth > 1).then(|| level(AMPLE)).into_iter().chain(shared.clone()).collect()
        }))
    }

    fn charge_and_release(&self, thread: usize) {
        let path = &self.0[thread];
        let charged = path.iter().take_while(|level| level.0.charge(thread)).count();
        path[..charged].iter().for_each(|level| level.0.release(thread));
    }
}

struct Cached([Arc<Quota>; 2]);

impl Design for Cached {
    fn new(depth: usize, limit: u64) -> Self {
        let top =
            (2..depth).fold(Quota::new("root", limit), |parent, _| parent.child("inner", AMPLE));
        let top = Arc::new(top);
        Self(
            [(); 2].map(|()| if depth > 1 { top.child("leaf", AMPLE).into() } else { top.clone() }),
        )
    }

    fn charge_and_release(&self, thread: usize) {
        drop(self.0[thread].charge(1));
    }
}

fn measure<D: Design>(bencher: Bencher, depth: usize, limit: u64) {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed) % 2);
    let design = D::new(depth, limit);
    bencher.bench(|| black_box(&design).charge_and_release(THREAD.with(|number| *number)));
}

#[divan::bench(
    types = [Cached, PerLevel<AtomicChain>, PerLevel<SummedPerCpu>, PerLevel<Semaphore>],
    args = DEPTHS,
    threads = [1, 2],
)]
fn far_from_the_limit<D: Design>(bencher: Bencher, depth: usize) {
    measure::<D>(bencher, depth, AMPLE);
}

#[divan::bench(
    types = [Cached, PerLevel<AtomicChain>, PerLevel<SummedPerCpu>, PerLevel<Semaphore>],
    args = DEPTHS,
    threads = [1, 2],
)]
fn one_unit_left<D: Design>(bencher: Bencher, depth: usize) {
    measure::<D>(bencher, depth, 1);
}

fn main() {
    // Long samples, or two threads would hardly overlap.
    let divan =
        Divan::default().sample_size(500_000).sample_count(60).max_time(Duration::from_secs(3));
    divan.config_with_args().main();
}
