//! Where a program's flushes go, in few enough directories to read.

use std::collections::BTreeMap;
use std::path::Path;

use crate::finding::Directory;

const MOST_REMEMBERED: usize = 256;

/// Seconds by directory.
#[derive(Clone, Debug, Default)]
pub(crate) struct Directories(BTreeMap<String, f64>);

impl Directories {
    pub fn add(&mut self, directory: &Path, seconds: f64) {
        self.credit(directory.to_string_lossy().into_owned(), seconds);
        if self.0.len() > MOST_REMEMBERED {
            self.fold(MOST_REMEMBERED / 4);
        }
    }

    /// The lowest directory that holds all of them but the trifling.
    pub fn common(&self) -> Option<&Path> {
        let total: f64 = self.0.values().sum();
        let mut costly = self
            .0
            .iter()
            .filter(|(_, seconds)| **seconds >= total / 10.0)
            .map(|(path, _)| Path::new(path));
        let first = costly.next().or_else(|| self.0.keys().next().map(Path::new))?;
        costly.try_fold(first, |common, path| {
            common.ancestors().find(|above| path.starts_with(above))
        })
    }

    /// At most `most` directories, costliest first. One may stand for many below it.
    pub fn summary(mut self, most: usize) -> Vec<Directory> {
        self.fold(most);
        let entries = self.0.into_iter();
        let mut directories: Vec<_> =
            entries.map(|(path, seconds)| Directory { path, count: None, seconds }).collect();
        directories.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        directories
    }

    fn credit(&mut self, directory: String, seconds: f64) {
        *self.0.entry(directory).or_default() += seconds;
    }

    /// Merges the cheapest directory with none below it into the closest ancestor that it shares
    /// with another, until few enough are left.
    fn fold(&mut self, most: usize) {
        while self.0.len() > most.max(1) {
            let is_leaf = |(path, _): &(&String, _)| *path != "/" && !self.has_any_below(path);
            let cheapest = self.0.iter().filter(is_leaf).min_by(|a, b| a.1.total_cmp(b.1));
            let Some(path) = cheapest.map(|(path, _)| path.clone()) else { return };
            let totals = self.0.remove(&path).unwrap_or_default();
            let ancestors = Path::new(&path).ancestors().skip(1).filter_map(Path::to_str);
            let mut shared = ancestors
                .filter(|&ancestor| self.0.contains_key(ancestor) || self.has_any_below(ancestor));
            let shared = shared.next().unwrap_or("/").to_owned();
            self.credit(shared, totals);
        }
    }

    fn has_any_below(&self, directory: &str) -> bool {
        let prefix = format!("{directory}/");
        let next = self.0.range(prefix.clone()..).next();
        next.is_some_and(|(path, _)| path.starts_with(&prefix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cheap_directories_are_folded_and_costly_ones_stand() {
        let mut directories = Directories::default();
        for number in 0..5000 {
            directories.add(format!("/root/usr/share/{}/{number}", number % 70).as_ref(), 1.0);
            directories.add("/root/var/lib/dpkg/updates".as_ref(), 2.0);
            assert!(directories.0.len() <= MOST_REMEMBERED);
        }
        let summary = directories.summary(2);
        let rows: Vec<_> = summary.iter().map(|d| (d.path.as_str(), d.seconds)).collect();
        assert_eq!(rows, [("/root/var/lib/dpkg/updates", 1e4), ("/root/usr/share", 5e3)]);
    }

    #[test]
    fn a_cheap_parent_does_not_drift_up_to_the_root() {
        let mut directories = Directories::default();
        for (path, seconds) in [("/srv/a", 1.0), ("/srv/a/b", 5.0), ("/srv/a/c", 9.0)] {
            directories.add(path.as_ref(), seconds);
        }
        let paths: Vec<_> = directories.summary(2).into_iter().map(|d| d.path).collect();
        assert_eq!(paths, ["/srv/a/c", "/srv/a"]);
    }
}
