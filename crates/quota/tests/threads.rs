//! Real threads: how seldom they take the lock, and what becomes of their stock.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::thread;

use unladen_quota::{Charge, Quota};

const ROUNDS: u64 = 20_000;

fn on_threads(count: u64, work: impl Fn(u64) + Sync) {
    // Otherwise one that has ended would pass its slots to the next.
    let all_started = Barrier::new(count as usize);
    thread::scope(|scope| {
        for number in 0..count {
            let work = &work;
            let all_started = &all_started;
            scope.spawn(move || {
                all_started.wait();
                let outcome = catch_unwind(AssertUnwindSafe(|| work(number)));
                all_started.wait();
                outcome.unwrap();
            });
        }
    });
}

/// `work` makes `ROUNDS` charges and as many releases.
fn assert_seldom_slow(work: impl Fn(&Quota, u64) + Sync) {
    for threads in [1, 2, 8, 64] {
        let leaf = Quota::new("host", 1 << 30).child("tenant", 1 << 28).child("disk", 1 << 26);
        on_threads(threads, |number| work(&leaf, number));
        let slow = leaf.slow_operations();
        let all = 2 * ROUNDS * threads;
        assert!(slow > 0 && slow * 1000 < all, "{slow} of {all} on {threads} threads");
        assert_eq!(leaf.used(), 0);
    }
}

#[test]
fn steady_use_of_mixed_sizes_seldom_takes_the_lock() {
    assert_seldom_slow(|quota, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut held = VecDeque::new();
        for _ in 0..ROUNDS {
            held.push_front(quota.charge(random.u64(1..100)).unwrap());
            held.truncate(50);
        }
    });
}

#[test]
fn nor_do_bursts() {
    assert_seldom_slow(|quota, _| {
        for _ in 0..ROUNDS / 5000 {
            drop(Vec::from_iter((0..5000).map(|_| quota.charge(1).unwrap())));
        }
    });
}

#[test]
fn nor_does_releasing_on_another_thread() {
    assert_seldom_slow(|quota, _| {
        (0..ROUNDS).for_each(|_| quota.charge(1).unwrap().detach());
        thread::scope(|scope| drop(scope.spawn(|| (0..ROUNDS).for_each(|_| quota.release(1)))));
    });
}

/// Once it has settled, under 1 in 1,000 of the operations that `round` makes on `watched` is slow.
#[track_caller]
fn assert_settles(watched: &[Quota], operations: u64, mut round: impl FnMut()) {
    let slow = || watched.iter().map(Quota::slow_operations).sum::<u64>();
    let rounds = 400_000 / operations;
    (0..rounds).for_each(|_| round());
    let before = slow();
    (0..rounds).for_each(|_| round());
    assert!((slow() - before) * 1000 < rounds * operations, "{} were slow", slow() - before);
}

fn children(parent: &Quota, count: usize) -> Vec<Quota> {
    (0..count).map(|_| parent.child("child", u64::MAX)).collect()
}

fn burst(quota: &Quota, charges: usize, units: u64) {
    drop(Vec::from_iter((0..charges).map(|_| quota.charge(units).unwrap())));
}

#[test]
fn idle_stock_does_not_keep_a_busy_thread_on_the_slow_path() {
    for (charges, units) in [(1, 100), (100, 1)] {
        let root = Quota::new("root", 10_000);
        let idle = children(&root, 200);
        let busy = children(&root, 1);
        idle.iter().for_each(|quota| burst(quota, 8, 2));
        assert_settles(&busy, 2 * charges as u64, || burst(&busy[0], charges, units));
    }
}

#[test]
fn nor_do_charges_that_are_large_for_the_limit() {
    let tenants = children(&Quota::new("root", 256 << 20), 64);
    assert_settles(&tenants, 128, || tenants.iter().for_each(|quota| burst(quota, 1, 1 << 20)));
    let alone = [Quota::new("root", 100)];
    assert_settles(&alone, 6, || burst(&alone[0], 3, 10));
}

#[test]
fn tenants_that_can_have_no_stock_leave_that_of_others_alone() {
    let root = Quota::new("root", 1 << 30);
    let small = children(&root, 64);
    let large = children(&root, 2);
    assert_settles(&small, 128, || {
        small.iter().for_each(|quota| burst(quota, 1, 1));
        large.iter().for_each(|quota| burst(quota, 1, 70 << 20));
    });
}

#[test]
fn a_thread_that_is_alone_at_the_limit_leaves_the_lock_alone_and_hoards_nothing() {
    let quota = Quota::new("root", 1).child("leaf", 5);
    (0..100_000).for_each(|_| drop(quota.charge(1).unwrap()));
    assert!(quota.slow_operations() < 200, "{}", quota.slow_operations());
    on_threads(1, |_| quota.charge(1).unwrap().detach());
    assert_eq!(quota.charge(1).unwrap_err().name(), "root");
}

#[test]
fn racing_threads_fill_a_quota_to_the_last_unit() {
    let root = Quota::new("root", 100_000);
    let children = [root.child("a", 30_000), root.child("b", u64::MAX)];
    on_threads(
        8,
        |number| while children[number as usize % 2].charge(1).map(Charge::detach).is_ok() {},
    );
    assert!(root.used() == 100_000 && children[0].used() <= 30_000);
}

#[test]
fn threads_that_end_strand_nothing_even_in_their_destructors() {
    thread_local!(static KEPT: RefCell<Option<Charge<'static>>> = const { RefCell::new(None) });
    let quota = std::sync::Arc::new(Quota::new("root", 1000));
    for _ in 0..100 {
        let quota = quota.clone();
        let keep = move || {
            KEPT.with(|kept| *kept.borrow_mut() = Some(quota.charge(5).unwrap().into_owned()))
        };
        thread::spawn(keep).join().unwrap();
    }
    assert_eq!(quota.charge(1000).unwrap().units(), 1000);
}

#[test]
fn detached_units_go_with_their_quota_and_an_excess_is_not_taken_from_others() {
    let root = Quota::new("root", 1000);
    let careful = root.child("careful", 1000);
    let careless = root.child("careless", 1000);
    careful.charge(7).unwrap().detach();
    careless.charge(1).unwrap().detach();
    [2, 500, u64::MAX].into_iter().for_each(|units| careless.release(units));
    assert_eq!((root.used(), careless.used()), (7, 0));
    drop(careful);
    assert_eq!(root.used(), 0);
}

#[test]
fn a_very_deep_tree_needs_no_stack() {
    let root = Quota::new("root", 1000);
    let leaf = (0..100_000).fold(root.child("", u64::MAX), |parent, _| parent.child("", u64::MAX));
    let mut charge = leaf.charge(1).unwrap();
    assert_eq!(charge.grow(1000).unwrap_err().levels_up(), 100_001);
    charge.grow(999).unwrap();
    assert_eq!(root.used(), 1000);
}
