use super::*;
use crate::analysis::Nature;

#[test]
fn flushes_are_summed_by_program_and_directory_without_the_cost_of_stops() {
    let mut job = Stream::of("python3 @/bin/tool", 10.0);
    job.calibration.stop = 0.25;
    job.flush(1, 1.0, 2.0).flush(1, 3.0, 4.0);
    job.at(7.0, 1, Deed::Flushed { began: 5.0, target: file_in("/logs", 0) });
    assert_eq!(job.causes(), ["flush tool 3 3.25 3.25"]);
    let Nature::Flush { directories, .. } = job.tally().causes.remove(0).nature else { panic!() };
    let rows =
        directories.summary(5).into_iter().map(|d| format!("{} {} {}", d.path, d.count, d.seconds));
    assert_eq!(Vec::from_iter(rows), ["/logs 1 1.75", "/data 2 1.5"]);
}

#[test]
fn a_flush_beside_other_work_saves_half_of_its_time() {
    let mut job = Stream::of("make -j2", 8.0);
    job.spawn(1, 2, "cc a.c", 0.0, 4.0).spawn(1, 3, "sqlite3 db", 0.0, 8.0);
    job.flush(3, 1.0, 3.0).flush(3, 5.0, 7.0);
    assert_eq!(job.causes(), ["flush sqlite3 2 4.00 3.00"]);
}

#[test]
fn a_process_that_sleeps_takes_no_share() {
    let mut job = Stream::of("sh @job", 8.0);
    job.spawn(1, 2, "tee log", 0.0, 8.0).at(7.0, 2, Deed::WasBusy { seconds: 0.001 });
    job.spawn(1, 3, "sqlite3 db", 0.0, 8.0).flush(3, 1.0, 5.0);
    assert_eq!(job.causes(), ["flush sqlite3 1 4.00 4.00"]);
}

#[test]
fn threads_that_flush_together_save_the_time_once() {
    let mut job = Stream::of("java", 4.0);
    job.flush(1, 1.0, 3.0).flush(1, 1.0, 3.0);
    assert_eq!(job.causes(), ["flush java 2 4.00 2.00"]);
}

#[test]
fn busy_threads_take_a_share_but_only_for_the_cpus_that_there_are() {
    let mut job = Stream::of("java", 4.0);
    job.calibration.cpus = 3;
    job.flush(1, 1.0, 3.0).at(3.5, 1, Deed::WasBusy { seconds: 1000.0 });
    assert_eq!(job.causes(), ["flush java 1 2.00 0.50"]);
}

#[test]
fn what_defer_only_moves_or_leaves_is_no_saving() {
    let remote = FlushTarget { is_deferrable: false, ..file_in("/nfs", 0) };
    let everything = FlushTarget { is_deferrable: true, ..FlushTarget::default() };
    for target in [file_in("/data", 1 << 30), remote, everything] {
        let mut job = Stream::of("dd", 4.0);
        job.at(3.0, 1, Deed::Flushed { began: 1.0, target });
        assert_eq!(job.causes()[0].replace('-', ""), "flush dd 1 2.00 0.00");
    }
}
