use super::*;
use crate::analysis::{Bound, Nature};
use crate::event::{Probe, SweepCall};
use crate::sentinel;

const LIMIT: u64 = 1_000_000;
/// So that a whole sweep takes a second.
const CALL: f64 = 1e-6;

fn sentinels(below: u64) -> Vec<u64> {
    let all = std::iter::successors(Some(sentinel::FIRST.into()), |&s| Some(sentinel::after(s)));
    all.take_while(|&sentinel| sentinel < below).collect()
}

impl Stream {
    fn probe(&mut self, time: f64, (process, thread): (ProcessId, ProcessId), descriptor: u64) {
        let probe = Probe { thread, descriptor, call: SweepCall::Close, limits: (LIMIT, LIMIT) };
        self.at(time, process, Deed::Probed(probe));
    }

    pub(super) fn sweep(&mut self, process: ProcessId, start: f64) -> &mut Self {
        self.at(start, process, Deed::AskedLimit);
        for descriptor in sentinels(LIMIT) {
            self.probe(start + descriptor as f64 * CALL, (process, process), descriptor);
        }
        self
    }

    fn shape(&mut self) -> (Bound, bool, u64) {
        match self.tally().causes.remove(0).nature {
            Nature::Sweep { bound, is_downward, descriptors, .. } => {
                (bound, is_downward, descriptors)
            }
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn each_sweep_is_counted_up_to_the_limit_under_the_name_of_the_fork() {
    let mut job = Stream::of("rpm -i", 9.0);
    job.sweep(1, 0.0).sweep(1, 1.0).fork(1, 2, 3.0, 6.0).sweep(2, 3.0).exec(4.0, 2, "sh post");
    assert_eq!(job.causes(), ["sweep rpm 3 3.00 3.00"]);
    assert_eq!(job.shape(), (Bound::Asked, false, 3 * LIMIT));
}

#[test]
fn a_downward_sweep_that_never_asked_needs_a_lower_limit() {
    let mut job = Stream::of("daemon", 2.0);
    for descriptor in sentinels(LIMIT) {
        job.probe((LIMIT - descriptor) as f64 * CALL, (1, 1), descriptor);
    }
    assert_eq!(job.causes(), ["sweep daemon 1 1.00 0.99"]);
    assert_eq!(job.shape(), (Bound::Heard, true, LIMIT));
}

#[test]
fn a_loop_to_a_number_of_its_own_does_not_follow_the_limit() {
    let mut job = Stream::of("old", 2.0);
    job.at(0.0, 1, Deed::AskedLimit);
    sentinels(4096).into_iter().for_each(|number| job.probe(number as f64 * CALL, (1, 1), number));
    assert_eq!(job.shape(), (Bound::Fixed, false, 4096));
}

#[test]
fn a_sweep_that_starts_high_is_counted_from_there() {
    let mut job = Stream::of("late", 2.0);
    job.sweep(1, 0.0).events.retain(|event| !(0.0001..0.008).contains(&event.time));
    assert_eq!(job.shape(), (Bound::Asked, false, LIMIT - 4096));
}

#[test]
fn the_stops_and_the_filter_are_taken_off() {
    let mut job = Stream::of("lsof", 9.0);
    job.calibration = Calibration { probe: 0.01, filter: CALL / 2.0, ..Calibration::default() };
    job.at(0.0, 1, Deed::AskedLimit);
    for (stops, descriptor) in sentinels(LIMIT).into_iter().enumerate() {
        job.probe(descriptor as f64 * 1.5 * CALL + stops as f64 * 0.01, (1, 1), descriptor);
    }
    assert_eq!(job.causes(), ["sweep lsof 1 1.00 1.00"]);
}

#[test]
fn an_interrupted_sweep_counts_as_far_as_it_got() {
    let mut job = Stream::default();
    job.exec(0.0, 1, "lsof").sweep(1, 0.0).events.retain(|event| event.time < 0.53);
    job.at(0.53, 1, Deed::Exited { by_signal: true });
    assert_eq!(job.shape(), (Bound::Asked, false, 524_288));
}

#[test]
fn threads_sweep_apart() {
    let mut job = Stream::of("server", 2.0);
    job.at(0.0, 1, Deed::AskedLimit);
    for descriptor in sentinels(LIMIT) {
        job.probe(descriptor as f64 * CALL, (1, 1), descriptor);
        job.probe(0.5 + descriptor as f64 * CALL, (1, 7), descriptor);
    }
    assert_eq!(job.causes(), ["sweep server 2 2.00 1.50"]);
}

#[test]
fn stray_slow_or_skipping_probes_are_no_sweep() {
    let stray = [(0.1, 511), (0.2, 4095), (0.3, 1023), (0.4, 1023)];
    let slow = [(1.0, 511), (2.0, 1023), (3.0, 2047), (4.0, 4095)];
    let skipping = [(1.0, 8191), (1.00001, 16383), (1.00002, 32767), (1.00003, 65535)];
    for probes in [stray, slow, skipping] {
        let mut job = Stream::of("server", 5.0);
        probes.into_iter().for_each(|(time, descriptor)| job.probe(time, (1, 1), descriptor));
        assert_eq!(job.causes(), [""; 0], "{probes:?}");
    }
}
