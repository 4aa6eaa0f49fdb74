//! Logs with known answers, and the tiering model against the store that it stands for.

use std::fmt::Write;
use std::sync::Arc;

use fastrand::Rng;
use unladen_disk::store::{Ram, Sparse, Store, Tiered, UnnamedFile};
use unladen_quota::Quota;

use super::*;

const K: u64 = 1 << 10;
const M: u64 = 1 << 20;

#[derive(Default)]
struct Log(String);

impl Log {
    fn at(&mut self, millis: u64, connection: u64, text: &str) -> &mut Self {
        let second = millis / 1000;
        let micros = millis % 1000 * 1000;
        writeln!(self.0, "2026-01-01 00:00:{second:02}.{micros:06} connection={connection} {text}")
            .unwrap();
        self
    }

    fn ask(&mut self, connection: u64, action: &str, offset: u64, length: u64) -> &mut Self {
        self.at(0, connection, &format!("{action} id=1 offset={offset:#x} count={length:#x} ..."));
        self.at(0, connection, &format!("...{action} id=1 return=0"))
    }

    fn report(&self) -> Report {
        analyse(self.0.as_bytes(), Grouping::Name).unwrap()
    }
}

#[test]
fn every_write_has_one_fate() {
    let mut log = Log::default();
    log.ask(1, "Write", 0, 60 * K).ask(1, "Read", 0, 4 * K).ask(1, "Write", 0, 12 * K);
    log.ask(1, "Trim", 44 * K, M).ask(1, "Read", 2 * M, 8 * K);
    let Report { written, working_set, bytes_written, .. } = log.report();
    let fates = [
        written.read_back_bytes,
        written.overwritten_unread_bytes,
        written.trimmed_unread_bytes,
        written.left_unread_bytes,
    ];
    assert_eq!(fates, [4 * K, 8 * K, 16 * K, 44 * K]);
    assert_eq!(fates.iter().sum::<u64>(), bytes_written);
    assert_eq!((written.overwritten_bytes, written.never_read_bytes), (12 * K, 68 * K));
    assert_eq!((working_set.touched_bytes, working_set.peak_stored_bytes), (68 * K, 60 * K));
    assert_eq!(working_set.read_unwritten_bytes, 8 * K);
}

#[test]
fn a_write_to_part_of_an_unread_block_is_counted_apart() {
    let mut log = Log::default();
    log.ask(1, "Write", 0, 512)
        .ask(1, "Write", 0, 512)
        .ask(1, "Read", 0, K)
        .ask(1, "Write", 0, 512);
    let written =
        log.ask(1, "Trim", 0, M).ask(1, "Write", 0, 512).ask(1, "Trim", 0, M).report().written;
    assert_eq!((written.partial_rewrites, written.trimmed_bytes), (1, 8 * K));
}

#[test]
fn a_failed_write_stores_nothing_and_an_unanswered_one_counts() {
    let mut log = Log::default();
    log.at(0, 1, "Write id=1 offset=0x0 count=0x1000 ...").at(
        0,
        1,
        "Write id=2 offset=0x1000 count=0x2000 ...",
    );
    let report = log.at(1, 1, "...Write id=1 return=-1 error=ENOSPC").report();
    assert_eq!((report.commands[&Action::Write].errors, report.unanswered), (1, 1));
    assert_eq!((report.bytes_written, report.working_set.peak_stored_bytes), (8 * K, 8 * K));
}

#[test]
fn flushes_that_overlap_on_one_disk_count_once() {
    let mut log = Log::default();
    log.at(0, 3, "Connect export=other size=0x1000");
    log.at(100, 1, "Flush id=1 ...").at(150, 2, "Flush id=1 ...").at(150, 3, "Flush id=1 ...");
    log.at(200, 1, "...Flush id=1 return=0").at(300, 2, "...Flush id=1 return=0");
    let report = log.at(160, 3, "...Flush id=1 return=0").report();
    assert_eq!(
        (report.flushes.seconds, report.commands[&Action::Flush].total_seconds),
        (0.21, 0.26)
    );
}

#[test]
fn a_temporary_disk_stops_counting_when_its_grace_is_over() {
    let peak = |second_starts: u64| {
        let mut log = Log::default();
        log.at(0, 1, "Connect export=a size=0x100000 disk=aa grace=2").ask(1, "Write", 0, M);
        log.at(0, 1, "Disconnect").at(
            second_starts,
            2,
            "Connect export=a size=0x100000 disk=bb grace=2",
        );
        log.ask(2, "Write", 0, M).report().working_set.peak_stored_bytes
    };
    assert_eq!((peak(1000), peak(3000)), (2 * M, M));
}

#[test]
fn the_grouping_says_which_connections_share_a_disk() {
    let mut log = Log::default();
    for (connection, name) in [(1, "a"), (2, "a"), (3, "b")] {
        log.at(0, connection, &format!("Connect export={name} size=0x1000"));
    }
    let disks = |grouping| analyse(log.0.as_bytes(), grouping).unwrap().disk_count;
    assert_eq!([Grouping::One, Grouping::Name, Grouping::Connection].map(disks), [1, 2, 3]);
    assert_eq!(log.report().connections_joined_by_name, 1);
}

#[test]
fn the_busiest_connection_is_set_against_an_even_share() {
    let mut log = Log::default();
    log.ask(1, "Write", 0, M).ask(1, "Write", 0, M).ask(1, "Read", 0, M).ask(2, "Read", 0, 3 * M);
    let spread = log.report().spread.unwrap();
    assert_eq!((spread.most_at_once, spread.busiest_share, spread.even_share), (2, 0.75, 0.5));
    assert_eq!(
        (spread.busiest_share_of_written, spread.busiest_share_of_read),
        (Some(1.0), Some(0.25))
    );
}

#[test]
fn the_heat_map_keeps_every_byte_as_it_grows() {
    let mut log = Log::default();
    log.ask(1, "Write", 0, 8 * K).at(59_000, 1, "Read id=9 offset=0x40000000 count=0x200 ...");
    let map = log.report().heat_map;
    assert_eq!(map.written[0][0], 8 * K);
    assert_eq!(
        map.read[((1 << 30) / map.row_bytes) as usize][(59.0 / map.column_seconds) as usize],
        512
    );
}

#[test]
fn a_sample_of_a_huge_working_set_is_close() {
    let mut usage = Usage::default();
    for offset in (0..300_000).map(|chunk| chunk * M) {
        usage.add(
            1,
            &Request { action: Action::Write, id: 0, offset, length: 4 * K, has_fua: false },
        );
    }
    let (fates, working_set, _) = usage.finish();
    assert_eq!(working_set.sampled_one_in, 4);
    for bytes in [fates.left_unread_bytes, working_set.peak_stored_bytes] {
        assert!(bytes.abs_diff(300_000 * 4 * K) < 6000 * 4 * K, "{bytes}");
    }
}

#[test]
fn the_predicted_hit_rate_is_that_of_the_tiered_store() {
    const BLOCKS: u64 = 8192;
    let skewed = |rng: &mut Rng, _| (rng.f64().powi(4) * BLOCKS as f64) as u64;
    type Pattern<'a> = &'a dyn Fn(&mut Rng, u64) -> u64;
    let patterns: [Pattern<'_>; 3] =
        [&skewed, &|rng, _| rng.u64(..BLOCKS), &|_, step| step * 4 % BLOCKS];
    for pattern in patterns {
        let mut rng = Rng::with_seed(6);
        let filling = (0..BLOCKS / 4).map(|step| (true, step * 16 * K));
        let later =
            (0..8000).map(|step| (rng.bool(), pattern(&mut rng, step).min(BLOCKS - 4) * 4 * K));
        let requests: Vec<_> = filling.chain(later).collect();
        let mut log = Log::default();
        for &(is_write, offset) in &requests {
            log.ask(1, if is_write { "Write" } else { "Read" }, offset, 16 * K);
        }
        let curve = log.report().hit_rates;
        assert!(curve.len() > 8);
        for predicted in curve.iter().step_by(3) {
            let real = replay(&requests, predicted.ram_bytes);
            assert!((real - predicted.hit_rate).abs() < 0.03, "{predicted:?}, but {real}");
        }
    }
}

fn replay(requests: &[(bool, u64)], ram: u64) -> f64 {
    let ram = Arc::new(Ram::new(ram as usize));
    let mut data = [1; 16 << 10];
    let medium = Tiered {
        ram: ram.clone(),
        spill: UnnamedFile::new(&std::env::temp_dir(), 32 * M).unwrap(),
    };
    let unlimited = || Quota::new("test", u64::MAX);
    let store = Sparse::new(32 * M, Box::new(medium), None, Arc::new(unlimited()), unlimited());
    for &(is_write, offset) in requests {
        if is_write { store.write(offset, &data) } else { store.read(offset, &mut data) }.unwrap();
    }
    let (hits, misses) = ram.hits_and_misses();
    hits as f64 / (hits + misses) as f64
}

#[test]
fn the_store_follows_from_the_curve() {
    let advise = |points: &[(u64, f64)]| {
        let curve: Vec<_> = points
            .iter()
            .map(|&(ram, hit_rate)| HitRate { ram_bytes: ram * M, hit_rate })
            .collect();
        let advice = advice::recommend(points.last().map_or(0, |last| last.0 * M), &curve);
        (advice.store, advice.ram_bytes / M)
    };
    assert_eq!(advise(&[]), ("memory", 0));
    assert_eq!(advise(&[(1, 0.9), (100, 0.9)]), ("memory", 100));
    assert_eq!(advise(&[(64, 0.5), (128, 0.86), (4096, 0.9)]), ("tiered", 128));
    assert_eq!(advise(&[(2048, 0.4), (4096, 0.9)]), ("memory", 4096));
    assert_eq!(advise(&[(2048, 0.0), (4096, 0.1)]), ("disk", 0));
}
