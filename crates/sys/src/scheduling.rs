//! Asking the scheduler to run a thread as soon as it wakes.

use std::mem::{size_of, zeroed};

/// The shortest that the kernel allows. From Linux 6.12 a thread with a short slice preempts one
/// with a longer slice, and asking for that takes no privilege.
const SLICE_NANOSECONDS: u64 = 100_000;

/// Gives the calling thread the shortest time slice, and the highest priority if it may have that.
/// Threads that it starts get neither.
pub fn wake_promptly() {
    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: the structure holds only integers.
    let mut wanted: libc::sched_attr = unsafe { zeroed() };
    // SAFETY: the kernel writes at most `size` bytes.
    let failed = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut wanted, size, 0) };
    // A real-time thread is prompt already.
    if failed != 0 || wanted.sched_priority > 0 {
        return;
    }
    wanted.sched_policy = libc::SCHED_OTHER as u32;
    wanted.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
    wanted.sched_runtime = SLICE_NANOSECONDS;
    for nice in [-20, wanted.sched_nice] {
        wanted.sched_nice = nice;
        // SAFETY: the kernel only reads the structure, whose size it has filled in itself.
        if unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const wanted, 0) } == 0 {
            return;
        }
    }
}
