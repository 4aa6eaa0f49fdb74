//! Totals by name, which stay small however many names a job has.

use std::collections::BTreeMap;

const MOST_NAMES: usize = 2000;

/// Stands for all the names that there was no room for.
pub const OTHERS: &str = "(others)";

#[derive(Clone, Debug, Default)]
pub(crate) struct Tally<T>(BTreeMap<String, T>);

impl<T: Default> Tally<T> {
    pub fn of(&mut self, name: &str) -> &mut T {
        let name =
            if self.0.len() < MOST_NAMES || self.0.contains_key(name) { name } else { OTHERS };
        self.0.entry(name.into()).or_default()
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.0.get(name)
    }

    pub fn into_map(self) -> BTreeMap<String, T> {
        self.0
    }
}

impl<T> IntoIterator for Tally<T> {
    type Item = (String, T);
    type IntoIter = std::collections::btree_map::IntoIter<String, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
