//! Every store against a plain array of bytes.

use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Barrier};
use std::thread::scope;

use fastrand::Rng;
use unladen_quota::Quota;

use super::interface::{data, hole};
use super::medium::Allocation;
use super::*;

/// Not a whole number of blocks.
const SIZE: usize = 3 * CHUNK + 5 * BLOCK + 123;
const RAM: usize = CHUNK / 2;
const ZERO: Clearing = Clearing::Zero { provision: false, fast: false };
const PROVISION: Clearing = Clearing::Zero { provision: true, fast: false };

struct Subject {
    name: String,
    store: Box<dyn Store>,
    original: Vec<u8>,
    /// `None` for a file.
    quota: Option<Arc<Quota>>,
    ram: Arc<Ram>,
}

/// Has data and holes, and ends in the middle of a block.
fn image(size: usize) -> (ExistingFile, Vec<u8>) {
    let file = tempfile::tempfile().unwrap();
    let mut bytes = vec![0; SIZE];
    for data in [100..CHUNK / 2, CHUNK - 9 * BLOCK..CHUNK + 7, size - 3 * BLOCK..size] {
        Rng::with_seed(1).fill(&mut bytes[data.clone()]);
        file.write_all_at(&bytes[data.clone()], data.start as u64).unwrap();
    }
    (ExistingFile::over(file, false).unwrap(), bytes)
}

fn any_records() -> Quota {
    Quota::new("test", u64::MAX)
}

fn sparse(kind: &str, has_base: bool, limit: u64) -> Subject {
    let file = || UnnamedFile::new(&std::env::temp_dir(), SIZE as u64).unwrap();
    let quota = Arc::new(Quota::new("test", limit));
    let ram = Arc::new(Ram::new(RAM));
    let medium: Box<dyn Medium> = match kind {
        "memory" => Box::new(Memory),
        "disk" => Box::new(file()),
        _ => Box::new(Tiered { ram: ram.clone(), spill: file() }),
    };
    let (base, original) = match has_base.then(|| image(SIZE - 2 * BLOCK - 9)) {
        Some((image, bytes)) => (Some(Arc::new(Base::new(image).unwrap())), bytes),
        None => (None, vec![0; SIZE]),
    };
    let store = Box::new(Sparse::new(SIZE as u64, medium, base, quota.clone(), any_records()));
    Subject { name: format!("{kind}, base: {has_base}"), store, original, quota: Some(quota), ram }
}

fn all_sparse(limit: u64) -> impl Iterator<Item = Subject> {
    let kinds = ["memory", "disk", "tiered"].into_iter();
    kinds.flat_map(move |kind| [false, true].map(|has_base| sparse(kind, has_base, limit)))
}

fn all() -> impl Iterator<Item = Subject> {
    let ((file, original), ram) = (image(SIZE), Arc::new(Ram::new(0)));
    all_sparse(u64::MAX).chain([Subject {
        name: "file".into(),
        store: Box::new(file),
        original,
        quota: None,
        ram,
    }])
}

fn wide(range: &Range<usize>) -> Range<u64> {
    range.start as u64..range.end as u64
}

fn read(store: &dyn Store, range: Range<usize>) -> Vec<u8> {
    let mut bytes = vec![0xee; range.len()];
    store.read(range.start as u64, &mut bytes).unwrap();
    bytes
}

fn any_range(rng: &mut Rng, within: Range<usize>) -> Range<usize> {
    let unit = [1, 512, BLOCK][rng.usize(..3)];
    let start = (rng.usize(within.clone()) / unit * unit).max(within.start);
    let longest = [10, 3 * BLOCK, 40 * BLOCK, 40 * BLOCK, CHUNK + BLOCK][rng.usize(..5)];
    start..(start + rng.usize(1..longest).next_multiple_of(unit)).min(within.end)
}

/// Changes `range` in one of the ways there are, and gives the byte that then fills it.
fn change(store: &dyn Store, rng: &mut Rng, range: &Range<usize>) -> u8 {
    let byte = rng.u8(1..);
    let blocks = range.start.is_multiple_of(BLOCK) && range.end.is_multiple_of(BLOCK);
    let mut fill = |into: &mut [u8]| -> io::Result<()> {
        into.fill(byte);
        Ok(())
    };
    match rng.u8(..8) {
        0 => store.clear(wide(range), ZERO).map(|()| 0),
        1 => store.clear(wide(range), PROVISION).map(|()| 0),
        2 => {
            store.clear(wide(range), Clearing::Trim).and(store.clear(wide(range), ZERO)).map(|()| 0)
        }
        3..=5
            if blocks
                && range.start / CHUNK == (range.end - 1) / CHUNK
                && store.receive(wide(range), &mut fill).unwrap() =>
        {
            Ok(byte)
        }
        _ => store.write(range.start as u64, &vec![byte; range.len()]).map(|()| byte),
    }
    .unwrap()
}

/// What `range` holds, as a pipe that has yet to be read.
fn lend(store: &dyn Store, range: &Range<usize>) -> (impl Read + use<>, usize) {
    let (reader, writer) = io::pipe().unwrap();
    (reader, store.lend(wide(range), &writer))
}

fn drain(mut pipe: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    pipe.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn each_store_agrees_with_an_array_and_never_changes_what_it_lent() {
    for Subject { name, store, original: mut model, quota, ram } in all() {
        let rng = &mut Rng::with_seed(2);
        let mut loans = Vec::new();
        for step in 0..1500 {
            let range = any_range(rng, 0..SIZE);
            model[range.clone()].fill(change(&*store, rng, &range));
            let range = any_range(rng, 0..SIZE);
            assert!(read(&*store, range.clone()) == model[range.clone()], "{name}, step {step}");
            if let (pipe, length @ 1..) = lend(&*store, &range)
                && loans.len() < 100
            {
                loans.push((pipe, model[range][..length].to_vec()));
            }
            assert!(ram.used() <= RAM as u64);
        }
        let mut offset = 0;
        let mut allocated = 0;
        for extent in store.extents(0..SIZE as u64, usize::MAX).unwrap() {
            let bytes = &model[offset..][..extent.length as usize];
            assert!(!extent.is_zero || bytes.iter().all(|&byte| byte == 0), "{name} at {offset}");
            offset += bytes.len();
            allocated += if extent.is_hole { 0 } else { extent.length };
        }
        assert_eq!(offset, SIZE);
        store.clear(0..SIZE as u64, Clearing::Trim).unwrap();
        assert!(
            allocated > 0 && ram.used() == 0 && quota.is_none_or(|quota| quota.used() == 0),
            "{name}"
        );
        assert_eq!(loans.is_empty(), !store.is_in_memory(), "{name}");
        drop(store);
        let next = sparse("memory", false, u64::MAX);
        next.store.write(0, &vec![0xaa; SIZE]).unwrap();
        assert!(loans.into_iter().all(|(pipe, bytes)| drain(pipe) == bytes), "{name}");
    }
}

#[test]
fn threads_that_share_blocks_but_not_bytes_each_see_their_own() {
    const THREADS: usize = 4;
    const STRIPE: usize = 2 * BLOCK + 1001;
    for Subject { name, store, original, .. } in all() {
        let work = |thread: usize| {
            let rng = &mut Rng::with_seed(thread as u64);
            let mut model = original.clone();
            for _ in 0..2000 {
                let start = (rng.usize(..SIZE / STRIPE / THREADS) * THREADS + thread) * STRIPE;
                let stripe = start..start + STRIPE;
                let range = any_range(rng, start..start + STRIPE);
                model[range.clone()].fill(change(&*store, rng, &range));
                assert!(read(&*store, stripe.clone()) == model[stripe], "{name}");
            }
        };
        scope(|threads| (0..THREADS).for_each(|thread| drop(threads.spawn(move || work(thread)))));
    }
}

#[test]
fn after_overlapping_changes_each_byte_is_some_threads_last() {
    for Subject { name, store, original, quota, ram } in all() {
        let work = |seed| {
            let rng = &mut Rng::with_seed(seed);
            let mut model = original.clone();
            for _ in 0..300 {
                let range = any_range(rng, 0..SIZE);
                model[range.clone()].fill(change(&*store, rng, &range));
                read(&*store, any_range(rng, 0..SIZE));
            }
            model
        };
        let models = scope(|threads| {
            [1, 2, 3]
                .map(|seed| threads.spawn(move || work(seed)))
                .map(|thread| thread.join().unwrap())
        });
        for (offset, byte) in read(&*store, 0..SIZE).into_iter().enumerate() {
            assert!(models.iter().any(|model| model[offset] == byte), "{name} at {offset}");
        }
        store.clear(0..SIZE as u64, ZERO).unwrap();
        assert!(ram.used() == 0 && quota.is_none_or(|quota| quota.used() == 0), "{name}");
    }
}

#[test]
fn a_full_quota_refuses_new_blocks_whole_and_trim_frees_them() {
    let is_full =
        |outcome: io::Result<()>| outcome.unwrap_err().kind() == io::ErrorKind::QuotaExceeded;
    for Subject { name, store, original, quota, .. } in all_sparse(4 * BLOCK as u64) {
        let at = (CHUNK - 2 * BLOCK) as u64;
        let block = BLOCK as u64;
        assert!(
            is_full(store.write(at, &[1; 4 * BLOCK + 1]))
                && is_full(store.clear(0..1 << 20, PROVISION))
        );
        assert!(read(&*store, 0..SIZE) == original && quota.unwrap().used() == 0, "{name}");
        store.write(at, &[1; 3 * BLOCK]).and(store.clear(0..1, PROVISION)).unwrap();
        assert!(is_full(store.write(block, &[2])), "{name}");
        store.write(at + 1, &[2; BLOCK]).and(store.write(0, &[3; BLOCK])).unwrap();
        store.clear(block + 1..block + 9, Clearing::Trim).unwrap();
        store.clear(at..at + block, Clearing::Trim).and(store.write(block, &[2])).unwrap();
    }
}

#[test]
fn the_largest_disk_costs_only_what_is_written() {
    let size = i64::MAX as u64;
    let quota = Arc::new(Quota::new("test", 1 << 20));
    let store = Sparse::new(size, Box::new(Memory), None, quota.clone(), any_records());
    store.write(size - 1, &[7]).unwrap();
    assert_eq!(store.extents(0..size, 9).unwrap(), [hole(size - 4095), data(4095)]);
    assert!(store.clear(0..size, PROVISION).is_err());
    store.clear(0..size, ZERO).unwrap();
    assert_eq!((store.extents(0..size, 9).unwrap(), quota.used()), (vec![hole(size)], 0));
}

#[test]
fn hot_blocks_come_into_memory_and_outlast_a_scan() {
    let Subject { store, ram, .. } = sparse("tiered", false, u64::MAX);
    let touch = |blocks: Range<usize>, step| {
        let misses_before = ram.hits_and_misses().1;
        blocks
            .step_by(step)
            .for_each(|block| drop(read(&*store, block * BLOCK..(block + 1) * BLOCK)));
        ram.hits_and_misses().1 - misses_before
    };
    store.write(0, &vec![1; SIZE]).unwrap();
    let misses: Vec<_> = (0..5).map(|_| touch(600..760, 4)).collect();
    assert!(misses[0] > 0 && misses[4] == 0, "{misses:?}");
    touch(0..100, 1);
    assert_eq!(touch(600..760, 4), 0);
}

/// Its first chunk's writes wait at the barrier twice.
struct Slow(Arc<Barrier>);

impl Medium for Slow {
    fn is_in_memory(&self) -> bool {
        false
    }

    fn allocate(&self, start: u64) -> io::Result<Box<dyn Allocation>> {
        if start == 0 { Ok(Box::new(Self(self.0.clone()))) } else { Memory.allocate(start) }
    }
}

impl Allocation for Slow {
    fn read(&mut self, _: usize, _: &mut [u8]) -> io::Result<()> {
        unreachable!()
    }

    fn write(&mut self, _: usize, _: &[u8]) -> io::Result<()> {
        self.0.wait();
        self.0.wait();
        Err(io::ErrorKind::StorageFull.into())
    }

    fn reserve(&mut self, _: blocks::Blocks) -> io::Result<()> {
        unreachable!()
    }

    fn discard(&mut self, _: blocks::Blocks) {}
}

#[test]
fn a_slow_write_holds_up_no_other_chunk_and_a_failed_one_is_not_charged() {
    let barrier = Arc::new(Barrier::new(2));
    let quota = Arc::new(Quota::new("test", u64::MAX));
    let store = Sparse::new(
        SIZE as u64,
        Box::new(Slow(barrier.clone())),
        None,
        quota.clone(),
        any_records(),
    );
    scope(|threads| {
        threads.spawn(|| store.write(0, &[1; BLOCK]).unwrap_err());
        barrier.wait();
        store.write(CHUNK as u64, &[2]).unwrap();
        assert_eq!(read(&store, CHUNK..CHUNK + 2), [2, 0]);
        store.clear(CHUNK as u64..SIZE as u64, Clearing::Trim).unwrap();
        barrier.wait();
    });
    assert_eq!((read(&store, 0..1), quota.used()), (vec![0], 0));
}

#[test]
fn scattered_blocks_stop_at_the_limit_on_records_and_a_trim_makes_room() {
    let (image, _) = image(SIZE);
    let base = Some(Arc::new(Base::new(image).unwrap()));
    let quota = Arc::new(Quota::new("test", u64::MAX));
    let store = Sparse::new(9 * CHUNK as u64, Box::new(Memory), base, quota, Quota::new("test", 2));
    let write = |chunk: usize| store.write((chunk * CHUNK) as u64, b"x").map_err(|it| it.kind());
    assert_eq!(
        [5, 6, 7, 6].map(write),
        [Ok(()), Ok(()), Err(io::ErrorKind::QuotaExceeded), Ok(())]
    );
    store.clear(0..6 * CHUNK as u64, Clearing::Trim).unwrap();
    assert_eq!([7, 8].map(write), [Ok(()), Err(io::ErrorKind::QuotaExceeded)]);
}
