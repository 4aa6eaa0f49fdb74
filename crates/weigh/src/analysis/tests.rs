//! The division of time, on made-up jobs.

use crate::event::{Manner, Sample, State, Wait};
use crate::story::*;
use crate::time::TimeKind::*;

#[test]
fn an_instant_is_shared_by_those_that_work() {
    let mut story = Story::of("make");
    let compiler = story.spawn(1, "cc");
    let database = story.spawn(1, "sqlite3");
    story.spend(1.0, &[running(compiler), flushing(database, Manner::File)]);
    story.spend(1.0, &[thread(compiler, State::Disk)]);
    story.spend(0.5, &[]);
    let told = story.end();
    assert_eq!(told.time(Compute, "cc"), 0.5);
    assert_eq!(told.time(Flush, "sqlite3"), 0.5);
    assert_eq!(told.time(Disk, "cc"), 1.0);
    assert_eq!(told.time(Unexplained, ""), 0.5);
}

#[test]
fn a_still_job_waits_for_whatever_was_begun_last() {
    let mut story = Story::of("sh");
    let watchdog = story.spawn(1, "sleep");
    let client = story.spawn(1, "client");
    let stale = waiting(watchdog, Wait::Sleep, 0.0);
    story.spend(
        1.0,
        &[stale.clone(), waiting(client, Wait::Network, 0.1), waiting(1, Wait::Timer, 0.9)],
    );
    story.spend(
        2.0,
        &[stale.clone(), waiting(client, Wait::Outside { daemon: Some("dockerd".into()) }, 1.0)],
    );
    story.spend(3.0, &[stale.clone(), waiting(client, Wait::Timer, 3.0)]);
    story.spend(4.0, &[stale, waiting(client, Wait::Idle, 6.0)]);
    let told = story.end();
    assert_eq!(told.time(Network, "client"), 1.0);
    assert_eq!(told.time(Outside, "dockerd"), 2.0);
    assert_eq!(told.time(Sleep, "client"), 3.0);
    assert_eq!(told.time(Sleep, "sleep"), 4.0);
}

#[test]
fn a_poll_for_a_request_is_no_sleep_until_the_job_gets_on_without_it() {
    let mut story = Story::of("sh");
    let client = story.spawn(1, "curl");
    let request = waiting(client, Wait::Network, 0.0);
    story.spend(1.0, &[request.clone(), waiting(1, Wait::Sleep, 0.9)]);
    story.spend(1.0, &[running(1)]);
    story.spend(2.0, &[request, waiting(1, Wait::Sleep, 2.0)]);
    let told = story.end();
    assert_eq!([told.time(Network, "curl"), told.time(Sleep, "sh")], [1.0, 2.0]);
}

#[test]
fn only_a_wait_behind_other_work_or_a_quota_is_lost() {
    // The threads, each sample's rivals and throttled time, and then the time of each kind.
    for (threads, rivals, throttled, expected) in [
        (1, 1, 0.0, [0.5, 0.5, 0.0]),
        (1, 0, 0.005, [0.5, 0.0, 0.5]),
        (4, 1, 0.0, [1.0, 0.0, 0.0]),
        (1, 0, 0.0, [1.0, 0.0, 0.0]),
    ] {
        let mut story = Story::of("cc");
        story.sample = Sample { ran: 0.005, queued: 0.005, rivals, throttled, ..Sample::default() };
        story.spend(1.0, &vec![running(1); threads]);
        let told = story.end();
        assert_eq!([Compute, Queued, Throttled].map(|kind| told.time(kind, "cc")), expected);
    }
}

#[test]
fn the_phases_are_the_steps_of_the_script_that_does_it_all() {
    let mut story = Story::of("sudo sh ci.sh");
    let script = story.spawn(1, "sh ci.sh");
    let starter = story.spawn(script, "pg_ctl start");
    let daemon = story.spawn(starter, "postgres");
    story.exit(starter);
    story.run(script, "apt-get -y install secret", 2.0);
    story.run(script, "true", 0.01);
    let shell = story.spawn(script, "sh -c make");
    let make = story.spawn(shell, "make");
    (0..10).for_each(|_| story.run(make, "cc", 0.3));
    let client = story.spawn(script, "pgbench");
    story.spend(1.0, &[running(daemon), running(daemon), running(client)]);
    let phases = story.end().outcome.phases;
    let phases =
        Vec::from_iter(phases.iter().map(|phase| (phase.name.as_str(), phase.seconds.round())));
    assert_eq!(phases, [("apt-get install", 2.0), ("make", 3.0), ("pgbench", 1.0)]);
}

#[test]
fn any_job_has_all_of_its_time_in_the_totals_the_phases_and_the_columns() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..30 {
        let mut story = Story::of("job");
        let mut seconds = 0.0;
        for _ in 0..300 {
            let [one, other] = [(); 2].map(|()| random.i32(1..80));
            let name = format!("p{}", random.u32(..200));
            match random.u8(..5) {
                0 => drop(story.spawn(one, &name)),
                1 => story.execute(one, &name),
                2 => story.exit(one + 1),
                3 => {
                    story.sample = Sample {
                        ran: random.f64(),
                        queued: random.f64(),
                        rivals: 1,
                        throttled: random.f64() / 500.0,
                        ..Sample::default()
                    }
                }
                _ => {
                    story.spend(0.02, &[running(one), flushing(other, Manner::File)]);
                    seconds += 0.02;
                }
            }
        }
        let outcome = story.end().outcome;
        let sums = [
            outcome.time.iter().map(|share| share.seconds).sum::<f64>(),
            outcome.phases.iter().map(|phase| phase.seconds).sum(),
            outcome.timeline.columns.iter().flatten().sum(),
        ];
        assert!(sums.iter().all(|sum| (sum - seconds).abs() < 1e-6), "{sums:?} of {seconds}");
    }
}

#[test]
fn an_endless_chain_of_execs_needs_no_deep_recursion() {
    let mut story = Story::of("sh");
    (0..20_000).for_each(|_| story.execute(1, "again"));
    story.spend(1.0, &[running(1)]);
    assert_eq!(story.end().time(Compute, "again"), 1.0);
}
