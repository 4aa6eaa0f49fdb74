//! Measuring what tracing costs on this machine, with a child that does nothing else.

use std::time::Instant;

use rustix::fs::{MemfdFlags, fsync, memfd_create};
use unladen_host::channel::{Channel, fork_with_channel};
use unladen_host::{Context, Error};
use unladen_sys::descriptors::is_open;

use super::follower::Follower;
use super::{ATTEMPT, install_filter, seize};
use crate::compare::statistics::median;
use crate::event::{Calibration, Deed};
use crate::sentinel;

const STOPS: usize = 15;

/// The seconds that a call of a sweep takes, without the filter and with it.
type CallTimes = Result<(f64, f64), Error>;

/// Also shows that tracing is allowed, before any job depends on it.
pub(super) fn calibrate(follower: &mut Follower) -> Result<Calibration, Error> {
    let (child, channel) =
        fork_with_channel(|tracer| tracer.send(&exercise(&tracer))).context(ATTEMPT)?;
    seize(follower, child)?;
    channel.send(&());
    let mut flushes = Vec::new();
    let mut probes = Vec::new();
    while let Some(events) = follower.next_events() {
        for event in events {
            match event.deed {
                Deed::Flushed { began, .. } => flushes.push(event.time - began),
                Deed::Probed(_) => probes.push(event.time),
                _ => {}
            }
        }
    }
    let (call, filtered_call) =
        channel.receive().ok_or("its test was killed").context(ATTEMPT)??;
    let gaps: Vec<_> = probes.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let probe = if gaps.is_empty() { 0.0 } else { median(&gaps) };
    // An outer run may answer flushes before we see them.
    let stop = if flushes.is_empty() { probe } else { median(&flushes) };
    Ok(Calibration {
        stop,
        probe,
        filter: (filtered_call - call).max(0.0),
        call,
        cpus: super::cpus(),
    })
}

fn exercise(tracer: &Channel<CallTimes, ()>) -> CallTimes {
    tracer.receive().ok_or("the tracer is gone").context(ATTEMPT)?;
    let file = memfd_create("calibration", MemfdFlags::CLOEXEC).context(ATTEMPT)?;
    let call = time_sweep_call();
    install_filter(true)?;
    let filtered_call = time_sweep_call();
    for _ in 0..STOPS {
        is_open(sentinel::FIRST as i32);
    }
    for _ in 0..STOPS {
        let _ = fsync(&file);
    }
    Ok((call, filtered_call))
}

fn time_sweep_call() -> f64 {
    let between_sentinels = 512..1023;
    let batch = |_| {
        let started = Instant::now();
        between_sentinels.clone().for_each(|number| _ = is_open(number));
        started.elapsed().as_secs_f64() / between_sentinels.len() as f64
    };
    median(&(0..7).map(batch).collect::<Vec<_>>())
}
