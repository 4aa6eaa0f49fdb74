use super::*;
use crate::event::{Probe, SweepCall};

#[test]
fn signals_and_processes_are_counted() {
    let mut job = Stream::of("make", 3.0);
    job.spawn(1, 2, "cc", 1.0, 2.0).at(1.5, 2, Deed::WasSignalled { signal: 10 });
    let tally = job.at(2.0, 1, Deed::WasSignalled { signal: 17 }).tally();
    assert_eq!((tally.seconds, tally.processes), (3.0, 2));
    assert_eq!(tally.signals, [(10, 1), (17, 1)].into());
    assert_eq!(tally.signalled, [("cc".into(), 1), ("make".into(), 1)].into());
}

#[test]
fn a_job_of_many_periods_adds_up_and_may_reuse_ids() {
    let mut job = Stream::of("agent", 50_000.0);
    for start in (0..50_000).map(f64::from) {
        job.spawn(1, 2, "nice db commit", start, start + 0.9).exec(start + 0.25, 2, "db commit");
        job.flush(2, start + 0.3, start + 0.8);
    }
    let tally = job.tally();
    assert_eq!((tally.processes, tally.timeline.rows.len()), (50_001, 100_001));
    let cause = |name| tally.causes.iter().find(|cause| cause.program == name).unwrap();
    assert_eq!((cause("db").count, cause("db").seconds.round()), (50_000, 25_000.0));
    // The call that is under way as a period ends is lost.
    assert!((49_990..=50_000).contains(&cause("nice").count));
}

fn any_deed(random: &mut fastrand::Rng, time: f64) -> Deed {
    let lines = ["a", "sudo a", "sh @/x/a", "env sh @a", "sh -c a", "/y/a", "", "sudo sudo a"];
    let began = time - random.f64() * 0.01;
    match random.u8(..12) {
        0 | 1 => Deed::WasForked { parent: random.i32(0..6) },
        2 | 3 => Deed::Executed(program(random.choice(lines).unwrap())),
        4 => Deed::Exited { by_signal: random.bool() },
        5 => Deed::WasBusy { seconds: random.f64() * 0.01 },
        6 => Deed::Flushed { began, target: file_in("/data", random.u64(..)) },
        7 => Deed::DumpedInterfaces { began, stops: random.u32(..9), is_first: random.bool() },
        8 => Deed::AskedLimit,
        _ => Deed::Probed(Probe {
            thread: random.i32(0..2),
            descriptor: (512 << random.u8(..3)) - 1,
            call: SweepCall::Fcntl,
            limits: (random.u64(..5000), random.choice([4096, u64::MAX]).unwrap()),
        }),
    }
}

#[test]
fn any_stream_gives_finite_figures_and_an_orderly_timeline() {
    for seed in 0..1000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let calibration =
            Calibration { stop: 2e-5, probe: 4e-5, filter: 1e-7, call: 2e-7, cpus: 2 };
        let mut recorder = Recorder::new(calibration, true);
        let mut time = 0.0;
        for _ in 0..200 {
            time += f64::from(random.u8(..3)) * 0.001;
            recorder.record(Event {
                time,
                process: random.i32(1..6),
                deed: any_deed(&mut random, time),
            });
            if random.u8(..50) == 0 {
                recorder.settle(time);
            }
        }
        let tally = recorder.finish(time);
        for cause in &tally.causes {
            assert!((0.0..1e3).contains(&cause.seconds), "seed {seed}: {cause:?}");
            assert!(cause.saving <= cause.seconds + 1e-9, "seed {seed}: {cause:?}");
        }
        assert!(tally.timeline.rows.is_sorted_by_key(|row| row.start), "seed {seed}");
        for row in &tally.timeline.rows {
            let inner = row.spans.iter().flat_map(|span| [span.start, span.end]);
            let times = [row.start].into_iter().chain(inner).chain([row.end, tally.seconds]);
            assert!(times.is_sorted(), "seed {seed}: {row:?}");
        }
    }
}
