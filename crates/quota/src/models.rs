//! Races, each of which loom runs in every order that the memory model allows.

use std::sync::{Arc, OnceLock};

use loom::cell::Cell;
use loom::thread::{self, ThreadId};

use crate::Quota;

/// Roomy enough for slots to open.
const LIMIT: u64 = 1000;

/// The real one cannot tell loom's threads apart.
pub(crate) struct PerThread<T>([OnceLock<(ThreadId, T)>; loom::MAX_THREADS]);

impl<T> PerThread<T> {
    pub fn new() -> Self {
        Self(Default::default())
    }

    pub fn get_or(&self, make: impl Fn() -> T) -> Option<&T> {
        let me = thread::current().id();
        let mut entries = self.0.iter().map(|entry| entry.get_or_init(|| (me, make())));
        entries.find(|(owner, _)| *owner == me).map(|(_, value)| value)
    }
}

fn family() -> (Quota, [Arc<Quota>; 2]) {
    let root = Quota::new("root", LIMIT);
    let children = ["a", "b"].map(|name| Arc::new(root.child(name, LIMIT)));
    (root, children)
}

/// This is the one that fails if slots are emptied and not frozen.
#[test]
fn a_unit_that_moves_between_slots_is_counted_once() {
    loom::model(|| {
        let (root, [a, b]) = family();
        let mover = thread::spawn(move || {
            for quota in [&a, &b, &a, &b] {
                drop(quota.charge(1).expect("there is always room for one"));
            }
            (a, b)
        });
        let rest = root.charge(LIMIT - 1).expect("at most one is in use");
        let _children = mover.join().unwrap();
        assert_eq!(root.used(), rest.units());
    });
}

#[test]
fn usage_is_one_that_there_was() {
    loom::model(|| {
        let (root, [a, b]) = family();
        let mover = thread::spawn(move || {
            [&a, &b, &a, &b].into_iter().for_each(|quota| drop(quota.charge(1)));
        });
        assert!(root.used() <= 1);
        mover.join().unwrap();
    });
}

#[test]
fn exactly_one_gets_the_last_unit() {
    loom::model(|| {
        let (root, children) = family();
        let contenders = children.map(|quota| {
            thread::spawn(move || {
                drop(quota.charge(0));
                quota.charge(1).map(|charge| charge.into_owned())
            })
        });
        let rest = root.charge(LIMIT - 1);
        let outcomes = contenders.map(|contender| contender.join().unwrap());
        let refusals: Vec<_> =
            outcomes.iter().chain([&rest]).filter_map(|one| one.as_ref().err()).collect();
        assert!(matches!(refusals[..], [full] if full.name() == "root"), "{refusals:?}");
        assert_eq!(root.used(), if rest.is_ok() { LIMIT } else { 2 });
    });
}

#[test]
fn a_last_unit_that_one_thread_has_cached_is_still_shared() {
    loom::model(|| {
        let quota = Arc::new(Quota::new("root", 1));
        let theirs = quota.clone();
        let user = thread::spawn(move || {
            (0..2).for_each(|_| drop(theirs.charge(1)));
            theirs.charge(1).map(|charge| charge.into_owned()).ok()
        });
        let ours = quota.charge(1).ok();
        let theirs = user.join().unwrap();
        assert!(ours.is_none() || theirs.is_none());
        drop((ours, theirs));
        assert!(quota.charge(1).is_ok());
    });
}

#[test]
fn a_lower_limit_or_a_forced_charge_binds_stock_that_is_cached() {
    for forces in [false, true] {
        loom::model(move || {
            let (root, [a, _]) = family();
            drop(a.charge(1));
            let squeezer = thread::spawn(move || {
                match forces {
                    true => root.force(LIMIT).unwrap().detach(),
                    false => root.set_limit(0),
                }
                root
            });
            drop(a.charge(1));
            let _root = squeezer.join().unwrap();
            assert_eq!(a.charge(1).unwrap_err().name(), "root");
        });
    }
}

#[test]
fn a_charge_outlives_an_owner_that_goes_meanwhile() {
    loom::model(|| {
        let (root, [a, _]) = family();
        let mut kept = a.charge(3).unwrap().into_owned();
        let sent = kept.split(1);
        let releaser = thread::spawn(move || drop(sent));
        drop(a);
        assert!((2..=3).contains(&root.used()));
        drop(kept);
        releaser.join().unwrap();
        assert_eq!(root.used(), 0);
    });
}

#[test]
fn a_release_happens_before_the_charge_that_it_makes_room_for() {
    loom::model(|| {
        let (root, [a, _]) = family();
        // loom fails a model in which two threads race for this.
        let shared = std::rc::Rc::new(Cell::new(0));
        let held = a.charge(1).unwrap().into_owned();
        let theirs = shared.clone();
        let releaser = thread::spawn(move || {
            drop(a.charge(0));
            theirs.set(1);
            drop(held);
            a
        });
        if root.charge(LIMIT).is_ok() {
            assert_eq!(shared.get(), 1);
        }
        releaser.join().unwrap();
    });
}
