//! The counts of a whole tree, which its lock guards: the whole of the slow path.
//!
//! A slot is open only while every level above it is within its limit. Its stock is part of those
//! levels' counts, so no charge from stock can pass a limit.

use std::collections::BTreeSet;
use std::sync::Arc;

use slab::Slab;

use crate::full::Full;
use crate::slot::Slot;

/// So that twice a stock is still no more than a slot can count.
const MOST_STOCK: u64 = u64::MAX / 2;
/// How often a slot goes short of stock before something is done about it. Models are short.
const TOLERATED_SHORTAGES: usize = if cfg!(test) { 1 } else { 64 };

#[derive(Default)]
pub(crate) struct Ledger {
    levels: Slab<Level>,
}

#[derive(Default)]
struct Level {
    name: Arc<str>,
    parent: Option<usize>,
    limit: u64,
    /// Charges and stock, here and beneath.
    reserved: u64,
    /// The part of that which is not beneath.
    own: u64,
    open_slots: Vec<Arc<Slot>>,
    /// How many slots are open here and beneath, and the children that have any.
    open: usize,
    open_children: BTreeSet<usize>,
    /// How often a slot beneath has gone short of stock for want of room here.
    shortages: usize,
    /// How often that has led to a freeze, up to a point. Each time it takes twice as many.
    reclaims: u32,
    /// The address of the last slot to go short, and how many times running it has been that one.
    streak: (usize, usize),
    /// Its children, and its node while that lives.
    dependants: usize,
    slow_operations: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Limits {
    Obeyed,
    Ignored,
}

/// The level of a path that has the least room.
#[derive(Clone, Copy)]
struct Tightest {
    id: usize,
    room: u64,
}

impl Ledger {
    pub fn add(&mut self, parent: Option<usize>, name: Arc<str>, limit: u64) -> usize {
        parent.into_iter().for_each(|parent| self.levels[parent].dependants += 1);
        self.levels.insert(Level { name, parent, limit, dependants: 1, ..Level::default() })
    }

    /// Gives back all that is the level's own. It stays for as long as its children do.
    pub fn retire(&mut self, id: usize) {
        self.freeze(id);
        if self.levels[id].own > 0 {
            self.subtract(id, u64::MAX);
        }
        let mut next = Some(id);
        while let Some(id) = next {
            self.levels[id].dependants -= 1;
            let is_unused = self.levels[id].dependants == 0;
            next = is_unused.then(|| self.levels.remove(id).parent).flatten();
        }
    }

    pub fn charge(
        &mut self,
        id: usize,
        slot: Option<&Arc<Slot>>,
        units: u64,
        limits: Limits,
    ) -> Result<(), Full> {
        self.enter(id, slot);
        let tightest = match self.reserve_within_limits(id, units) {
            Some(tightest) => tightest,
            None => {
                self.make_room(id, units, limits)?;
                let tightest = self.recount(id, |count| count + units);
                self.freeze_where_over(id);
                tightest
            }
        };
        self.restock(id, slot, units, tightest);
        Ok(())
    }

    pub fn release(&mut self, id: usize, slot: Option<&Arc<Slot>>, units: u64) {
        self.enter(id, slot);
        let tightest = self.subtract(id, units);
        self.restock(id, slot, units, tightest);
    }

    pub fn used(&mut self, id: usize) -> u64 {
        self.freeze(id);
        self.levels[id].reserved
    }

    pub fn limit(&self, id: usize) -> u64 {
        self.levels[id].limit
    }

    pub fn set_limit(&mut self, id: usize, limit: u64) {
        self.levels[id].limit = limit;
        self.freeze_where_over(id);
    }

    pub fn slow_operations(&self, id: usize) -> u64 {
        self.levels[id].slow_operations
    }

    fn enter(&mut self, id: usize, slot: Option<&Arc<Slot>>) {
        self.levels[id].slow_operations += 1;
        if let Some(stock @ 1..) = slot.map(|slot| slot.empty()) {
            self.subtract(id, stock);
        }
    }

    /// Visits a level and each of its ancestors.
    fn upward(&mut self, id: usize, mut visit: impl FnMut(usize, &mut Level)) {
        let mut next = Some(id);
        while let Some(id) = next {
            let level = &mut self.levels[id];
            visit(id, level);
            next = level.parent;
        }
    }

    /// Changes the counts of a level and its ancestors.
    fn recount(&mut self, id: usize, change: impl Fn(u64) -> u64) -> Tightest {
        self.levels[id].own = change(self.levels[id].own);
        let mut tightest = Tightest { id, room: u64::MAX };
        self.upward(id, |id, level| {
            level.reserved = change(level.reserved);
            let room = level.limit.saturating_sub(level.reserved);
            if room < tightest.room {
                tightest = Tightest { id, room };
            }
        });
        tightest
    }

    /// Changes nothing unless every level has room without taking stock back.
    fn reserve_within_limits(&mut self, id: usize, units: u64) -> Option<Tightest> {
        let mut next = Some(id);
        let mut tightest = Tightest { id, room: u64::MAX };
        while let Some(above) = next {
            let Level { limit, reserved, parent, .. } = &mut self.levels[above];
            let Some(room) = limit.checked_sub(*reserved).and_then(|room| room.checked_sub(units))
            else {
                let mut is_beneath = true;
                self.upward(id, |id, level| {
                    is_beneath &= id != above;
                    level.reserved -= if is_beneath { units } else { 0 };
                });
                return None;
            };
            (*reserved, next) = (*reserved + units, *parent);
            if room < tightest.room {
                tightest = Tightest { id: above, room };
            }
        }
        self.levels[id].own += units;
        Some(tightest)
    }

    /// Takes stock back wherever it is in the way, and finds the nearest level that is really full.
    fn make_room(&mut self, id: usize, units: u64, limits: Limits) -> Result<(), Full> {
        let mut next = Some(id);
        let mut levels_up = 0;
        while let Some(above) = next {
            let limit = if limits == Limits::Obeyed { self.levels[above].limit } else { u64::MAX };
            let fits = |count: u64| count.checked_add(units).is_some_and(|sum| sum <= limit);
            if !fits(self.levels[above].reserved) && !fits(self.used(above)) {
                let Level { ref name, reserved: used, .. } = self.levels[above];
                return Err(Full { name: name.clone(), levels_up, wanted: units, used, limit });
            }
            (next, levels_up) = (self.levels[above].parent, levels_up + 1);
        }
        Ok(())
    }

    /// A level that releases more than it charged does not take it from another.
    fn subtract(&mut self, id: usize, units: u64) -> Tightest {
        let units = units.min(self.levels[id].own);
        self.recount(id, |count| count - units)
    }

    /// Gives an empty slot twice the stock that it last had, or half if that was taken back, as far
    /// as its share of the room allows.
    fn restock(&mut self, id: usize, slot: Option<&Arc<Slot>>, units: u64, tightest: Tightest) {
        let Some(slot) = slot else { return };
        let least = units.max(1);
        let wanted = least.max(slot.capacity() / if slot.is_frozen() { 4 } else { 1 });
        let mut share = tightest.room / 2;
        let mut poorest = tightest.id;
        if share >= least {
            self.upward(id, |id, level| {
                let own_share =
                    level.limit.saturating_sub(level.reserved) / 2 / (level.open as u64 + 1);
                if own_share < share {
                    (share, poorest) = (own_share, id);
                }
            });
        }
        if share < wanted && self.note_shortage(poorest, slot) {
            share = tightest.room.min(MOST_STOCK);
        }
        if share >= least {
            if slot.is_frozen() {
                self.note_open(id, slot);
            }
            let stock = wanted.min(share);
            self.recount(id, |count| count + stock);
            slot.fill(stock, 2 * stock);
        }
    }

    /// Takes back the stock of idle slots if shortages go on. Returns whether this slot has had the
    /// level to itself, and so may as well hold all its room.
    fn note_shortage(&mut self, id: usize, slot: &Arc<Slot>) -> bool {
        let level = &mut self.levels[id];
        let address = Arc::as_ptr(slot).addr();
        let running = if level.streak.0 == address { level.streak.1.saturating_add(1) } else { 1 };
        level.streak = (address, running);
        level.shortages += usize::from(level.open > 0);
        if level.shortages > (TOLERATED_SHORTAGES + level.open) << level.reclaims {
            level.reclaims = (level.reclaims + 1).min(10);
            self.freeze(id);
        }
        running > TOLERATED_SHORTAGES
    }

    fn note_open(&mut self, id: usize, slot: &Arc<Slot>) {
        self.levels[id].open_slots.push(slot.clone());
        let mut child = None;
        self.upward(id, |id, level| {
            level.open += 1;
            level.open_children.extend(child.replace(id));
        });
    }

    fn freeze_where_over(&mut self, id: usize) {
        let mut highest = None;
        self.upward(id, |id, level| {
            highest = (level.reserved > level.limit).then_some(id).or(highest)
        });
        highest.into_iter().for_each(|id| self.freeze(id));
    }

    /// Takes back all the stock beneath a level. The slots stay frozen, or a thread could move
    /// units from one that is yet to be emptied into one that has been.
    fn freeze(&mut self, top: usize) {
        let closed = self.levels[top].open;
        if closed == 0 {
            return;
        }
        let mut emptied = None;
        self.upward(top, |id, level| {
            level.open -= closed;
            emptied.take().into_iter().for_each(|child| _ = level.open_children.remove(&child));
            emptied = (level.open == 0).then_some(id);
        });
        let mut pending = vec![top];
        while let Some(id) = pending.pop() {
            let level = &mut self.levels[id];
            (level.open, level.shortages) = (0, 0);
            pending.extend(std::mem::take(&mut level.open_children));
            let stocks = level.open_slots.drain(..).map(|slot| slot.freeze());
            let stock = stocks.fold(0, u64::saturating_add);
            if stock > 0 {
                self.subtract(id, stock);
            }
        }
    }
}
