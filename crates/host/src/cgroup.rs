//! Where a process's control groups are, and the CPU quota that they set, in either version.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// Where the control groups are mounted.
pub const ROOT: &str = "/sys/fs/cgroup";

/// The directories of a process's group for `controller`, and of those above it, innermost first.
///
/// `groups` is the text of `/proc/PID/cgroup`. In a container the inner ones may not exist, since
/// its own group is mounted at the top.
pub fn directories(groups: &str, controller: &str, root: &Path) -> Vec<PathBuf> {
    let lines = || groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    let version_1 = lines().find(|(names, _)| names.split(',').any(|name| name == controller));
    let version_2 = lines().find(|(names, _)| names.is_empty());
    let (top, path) = match (version_1, version_2) {
        (Some((_, path)), _) => (root.join(controller), path),
        (None, Some((_, path))) => (root.to_owned(), path),
        (None, None) => return Vec::new(),
    };
    Path::new(path).ancestors().map(|group| top.join(group)).collect()
}

/// A limit on the CPU time of a group.
#[derive(Clone, Debug, PartialEq)]
pub struct CpuQuota {
    /// The group that sets it.
    pub directory: PathBuf,
    /// How many cores' worth of time it allows.
    pub cores: f64,
}

impl CpuQuota {
    /// The lowest that binds a process with these `groups`.
    pub fn of(groups: &str, root: &Path) -> Option<Self> {
        let quotas = directories(groups, "cpu", root).into_iter().filter_map(Self::set_in);
        quotas.min_by(|a, b| a.cores.total_cmp(&b.cores))
    }

    fn set_in(directory: PathBuf) -> Option<Self> {
        let read = |file| read_to_string(directory.join(file)).ok();
        let text = read("cpu.max")
            .or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
        // No limit is spelt `max` or `-1`.
        let mut numbers = text.split_whitespace().map(str::parse::<u64>);
        let cores = numbers.next()?.ok()? as f64 / numbers.next()?.ok()?.max(1) as f64;
        Some(Self { directory, cores })
    }

    /// For how long the group has been held back so far, summed over the CPUs.
    pub fn throttled_seconds(&self) -> Option<f64> {
        let text = read_to_string(self.directory.join("cpu.stat")).ok()?;
        text.lines().find_map(|line| match line.split_once(' ')? {
            ("throttled_usec", number) => Some(number.parse::<f64>().ok()? / 1e6),
            ("throttled_time", number) => Some(number.parse::<f64>().ok()? / 1e9),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_quota_above_a_group_binds_it_in_either_version() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("a/cpu.max", "50000 100000\n"),
            ("a/cpu.stat", "nr_throttled 3\nthrottled_usec 1500000\n"),
            ("a/b/cpu.max", "max 100000\n"),
            ("a/b/c/cpu.max", "200000 100000\n"),
            ("cpu/cpu.cfs_quota_us", "30000\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
            ("cpu/cpu.stat", "throttled_time 2000000000\n"),
        ] {
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        }
        let of = |groups| {
            CpuQuota::of(groups, root.path()).map(|quota| (quota.cores, quota.throttled_seconds()))
        };
        assert_eq!(of("0::/a/b/c\n"), Some((0.5, Some(1.5))));
        assert_eq!(of("3:cpuset:/x\n2:cpu,cpuacct:/docker/1\n0::/a\n"), Some((0.3, Some(2.0))));
        assert_eq!(of("0::/other\n"), None);
    }
}
