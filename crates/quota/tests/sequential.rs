//! Any sequence of operations has the outcomes that it has on plain counters.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unladen_quota::{Charge, Quota};

#[derive(Clone, Debug)]
enum Operation {
    AddChild { limit: u64 },
    Charge { units: u64, is_forced: bool },
    Release { units: u64 },
    SetLimit { limit: u64 },
    Ask,
    Retire,
}

struct Level {
    parent: Option<usize>,
    limit: u64,
    used: u64,
    quota: Option<Quota>,
    held: Vec<Charge<'static>>,
}

struct Tree(Vec<Level>);

impl Tree {
    fn path(&self, id: usize) -> Vec<usize> {
        std::iter::successors(Some(id), |&id| self.0[id].parent).collect()
    }

    fn add(&mut self, parent: Option<usize>, limit: u64) {
        let name = self.0.len().to_string();
        let quota = match parent {
            Some(parent) => self.0[parent].quota.as_ref().unwrap().child(&name, limit),
            None => Quota::new(&name, limit),
        };
        self.0.push(Level { parent, limit, used: 0, quota: Some(quota), held: Vec::new() });
    }

    fn charge(&mut self, id: usize, units: u64, is_forced: bool) {
        let expected = self.path(id).into_iter().enumerate().find_map(|(levels_up, above)| {
            let Level { used, limit, .. } = self.0[above];
            let limit = if is_forced { u64::MAX } else { limit };
            let is_full = u128::from(used) + u128::from(units) > u128::from(limit);
            is_full.then(|| (above.to_string(), levels_up, used, limit))
        });
        let quota = self.0[id].quota.as_ref().unwrap();
        let outcome = if is_forced { quota.force(units) } else { quota.charge(units) };
        let outcome = outcome.map(Charge::into_owned);
        let refusal = outcome.as_ref().err();
        assert_eq!(
            refusal.map(|f| (f.name().to_owned(), f.levels_up(), f.used(), f.limit())),
            expected
        );
        if let Ok(charge) = outcome {
            self.0[id].held.push(charge);
            self.path(id).into_iter().for_each(|above| self.0[above].used += units);
        }
    }

    fn apply(&mut self, id: usize, operation: Operation) {
        let Level { quota, held, used, limit: known_limit, .. } = &mut self.0[id];
        match (operation, &quota) {
            (Operation::Release { units }, _) => {
                let Some(mut charge) = held.pop() else { return };
                let released = match charge.split(units) {
                    Some(part) => {
                        held.push(charge);
                        part.units()
                    }
                    None => charge.units(),
                };
                self.path(id).into_iter().for_each(|above| self.0[above].used -= released);
            }
            (_, None) => {}
            (Operation::AddChild { limit }, _) => self.add(Some(id), limit),
            (Operation::Charge { units, is_forced }, _) => self.charge(id, units, is_forced),
            (Operation::SetLimit { limit }, Some(quota)) => {
                quota.set_limit(limit);
                *known_limit = limit;
            }
            (Operation::Ask, Some(quota)) => {
                assert_eq!((quota.used(), quota.limit()), (*used, *known_limit))
            }
            (Operation::Retire, _) => drop(quota.take_if(|_| id > 0)),
        }
    }
}

fn operation() -> impl Strategy<Value = Operation> {
    let huge = || u64::MAX - 3000..;
    let limit = || prop_oneof![1 => 0..50u64, 6 => 500..3000u64, 1 => huge()];
    let units = || prop_oneof![30 => 0..4u64, 6 => 0..1000u64, 1 => huge()];
    prop_oneof![
        3 => limit().prop_map(|limit| Operation::AddChild { limit }),
        30 => (units(), prop::bool::weighted(0.1)).prop_map(|(units, is_forced)| Operation::Charge { units, is_forced }),
        30 => prop_oneof![units(), huge()].prop_map(|units| Operation::Release { units }),
        2 => limit().prop_map(|limit| Operation::SetLimit { limit }),
        2 => Just(Operation::Ask),
        1 => Just(Operation::Retire),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Each turn is taken by this thread, or by one that then ends with stock in its slots.
    #[test]
    fn outcomes_match_plain_counters(
        turns in prop::collection::vec((any::<bool>(), prop::collection::vec((0..64usize, operation()), 0..40)), 0..12),
    ) {
        let mut tree = Tree(Vec::new());
        tree.add(None, 2000);
        for (is_elsewhere, operations) in turns {
            let take_turn = || {
                for (choice, operation) in operations {
                    tree.apply(choice % tree.0.len(), operation);
                }
            };
            if is_elsewhere {
                std::thread::scope(|scope| drop(scope.spawn(take_turn)));
            } else {
                take_turn();
            }
        }
        (0..tree.0.len()).for_each(|id| tree.apply(id, Operation::Ask));
        tree.0.iter_mut().for_each(|level| level.held.clear());
        prop_assert_eq!(tree.0[0].quota.as_ref().unwrap().used(), 0);
    }
}

/// Long runs on one level, which are what it takes for a slot to be given the last of the room.
#[test]
fn so_do_those_of_long_runs_close_to_small_and_huge_limits() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let scale = if random.bool() { 1 } else { u64::MAX / 40 };
        let root = Quota::new("root", random.u64(..=40) * scale);
        let leaves = [(); 2].map(|()| root.child("leaf", u64::MAX));
        let mut held = [0; 2];
        for leaf in [0, 1, 0, 0, 1] {
            for _ in 0..random.usize(..300) {
                let units = random.u64(..=5) * scale;
                if random.bool() {
                    let fits = units <= root.limit() - held[0] - held[1];
                    assert_eq!(
                        leaves[leaf].charge(units).map(Charge::detach).is_ok(),
                        fits,
                        "seed {seed}"
                    );
                    held[leaf] += if fits { units } else { 0 };
                } else if units <= held[leaf] {
                    leaves[leaf].release(units);
                    held[leaf] -= units;
                }
            }
        }
        assert_eq!(leaves.each_ref().map(Quota::used), held, "seed {seed}");
    }
}
