//! How much memory this process may use before the kernel kills something, and what waits in it.

use std::fs::read_to_string;
use std::path::Path;

use crate::cgroup;

/// The machine's memory, or our cgroup's limit if that is lower.
pub fn limit() -> u64 {
    let machine = rustix::system::sysinfo();
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = of_groups(&groups, Path::new(cgroup::ROOT));
    (machine.totalram * u64::from(machine.mem_unit)).min(limit.unwrap_or(u64::MAX))
}

/// Whether the files of a filesystem are kept in memory.
pub fn holds(filesystem: &rustix::fs::StatFs) -> bool {
    const RAMFS_MAGIC: rustix::fs::FsWord = 0x8584_58f6;
    [libc::TMPFS_MAGIC, RAMFS_MAGIC].contains(&filesystem.f_type)
}

/// The data that is in this machine's memory and not yet on its disks.
pub fn unwritten_bytes() -> u64 {
    let text = read_to_string("/proc/meminfo").unwrap_or_default();
    let lines = text
        .lines()
        .filter_map(|line| line.strip_prefix("Dirty:").or(line.strip_prefix("Writeback:")));
    lines.filter_map(|rest| rest.split_whitespace().next()?.parse::<u64>().ok()).sum::<u64>() << 10
}

/// The lowest limit of a memory cgroup or those above it, in either version of cgroups.
fn of_groups(groups: &str, root: &Path) -> Option<u64> {
    let directories = cgroup::directories(groups, "memory", root);
    let files = directories
        .iter()
        .flat_map(|group| ["memory.max", "memory.limit_in_bytes"].map(|file| group.join(file)));
    files.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_group_binds_it() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/memory.max", "300\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/c/memory.max", "500\n"),
            ("memory/memory.limit_in_bytes", "700\n"),
        ] {
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, limit).unwrap();
        }
        assert_eq!(of_groups("0::/a/b/c\n", root.path()), Some(300));
        assert_eq!(of_groups("5:cpu:/a\n4:memory:/docker/1\n", root.path()), Some(700));
        assert_eq!(of_groups("0::/other\n", root.path()), None);
    }
}
