//! How the server's memory and descriptors are shared out, so that no client can use up either.

use rustix::process::{Resource, getrlimit};

use crate::config::{Config, Sharing, Storage, StoreKind};

const MOST_CONNECTIONS: usize = 4096;
const MOST_HANDSHAKES: usize = 1024;
const MOST_DISKS: usize = 4096;
/// The most that a connection holds, in its buffers and its socket's, with its share of the
/// handshakes and long outputs.
const CONNECTION_BYTES: u64 = 3 << 19;

/// What there is to share.
#[derive(Clone, Copy)]
pub struct Resources {
    memory: u64,
    /// The hard limit.
    descriptors: usize,
    /// As on a tmpfs.
    has_directory_in_memory: bool,
}

impl Resources {
    pub fn probe(storage: &Storage) -> Self {
        Self {
            memory: unladen_host::memory::limit(),
            descriptors: getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX) as usize,
            has_directory_in_memory: rustix::fs::statfs(storage.directory())
                .is_ok_and(|filesystem| unladen_host::memory::holds(&filesystem)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// The memory that blocks may take.
    pub block_bytes: u64,
    /// `None` where blocks take none but `--ram`.
    pub default_quota: Option<u64>,
    /// The chunks, of all disks, that can have a record.
    pub records: u64,
    pub connections: usize,
    pub handshakes: usize,
    pub disks: usize,
    /// The connections that may hold a whole long reply at once.
    pub long_outputs: usize,
    /// As many as the server could use.
    pub descriptors: usize,
}

impl Budget {
    /// Three fifths of memory go to blocks, one fifth to connections and one tenth to records. A store
    /// whose blocks are elsewhere has more for records.
    pub fn of(resources: Resources, Config { storage, access, .. }: &Config) -> Self {
        let memory = resources.memory;
        let block_bytes = memory / 5 * 3;
        let ram_with_page_tables = storage.ram.unwrap_or(0).saturating_mul(3) / 2;
        let beside_ram = block_bytes.saturating_sub(ram_with_page_tables).max(memory / 10);
        let store = storage.store.unwrap_or(StoreKind::Memory);
        let (default_quota, records) = match store {
            StoreKind::Disk if !resources.has_directory_in_memory => (None, memory / 2 / 512),
            StoreKind::Tiered if !resources.has_directory_in_memory => (None, beside_ram / 1024),
            // Each record has half a page table too.
            _ => (Some(beside_ram), memory / 10 / 2560),
        };

        let affordable = ((memory / 5 / CONNECTION_BYTES) as usize).clamp(8, MOST_CONNECTIONS);
        let handshakes = (affordable / 2).min(MOST_HANDSHAKES);
        let connections = access.max_connections.unwrap_or(affordable);
        let disks = storage.max_disks.unwrap_or(MOST_DISKS);
        let descriptors = connections.saturating_add(disks).saturating_add(2 * handshakes);
        let descriptors = descriptors.min(resources.descriptors);
        // As many again are left for listeners, pipes and mkfs.
        let handshakes = handshakes.min(descriptors / 8).max(1);
        let room = descriptors.saturating_sub(2 * handshakes).max(2);
        let has_file_for_each = match storage.sharing {
            Sharing::All => false,
            Sharing::ByFile => true,
            Sharing::ByName | Sharing::Never => store != StoreKind::Memory,
        };
        let (connections, disks) = match has_file_for_each {
            true => divide(room, connections, disks),
            false => (connections.min(room), disks),
        };
        Self {
            block_bytes,
            default_quota,
            records,
            connections,
            handshakes,
            disks,
            long_outputs: affordable / 16 + 1,
            descriptors,
        }
    }
}

/// Each gets what it wants, or else at least half.
fn divide(room: usize, first: usize, second: usize) -> (usize, usize) {
    let first = first.min(room.saturating_sub(second).max(room / 2));
    (first, second.min(room - first))
}

#[cfg(test)]
mod tests {
    use super::*;

    const AMPLE: Resources =
        Resources { memory: 1 << 40, descriptors: 1 << 20, has_directory_in_memory: false };

    fn temporary_on_disk() -> Config {
        let store = Some(StoreKind::Disk);
        let storage = Storage { store, sharing: Sharing::ByName, ..Storage::default() };
        Config { storage, ..Config::default() }
    }

    #[test]
    fn a_large_host_has_the_full_limits_and_a_small_one_room_for_a_few_builders() {
        let connections =
            |memory| Budget::of(Resources { memory, ..AMPLE }, &Config::default()).connections;
        assert_eq!([32 << 20, 1 << 30, 30 << 30, u64::MAX].map(connections), [8, 136, 4096, 4096]);
    }

    #[test]
    fn blocks_that_lie_together_fill_a_disk_long_before_their_records_fill_memory() {
        let budget = Budget::of(Resources { memory: 1 << 30, ..AMPLE }, &temporary_on_disk());
        assert_eq!(budget.records * crate::store::CHUNK as u64, 1 << 40);
    }

    #[test]
    fn a_directory_in_memory_is_bounded_as_the_memory_store_is() {
        let resources = Resources { memory: 1000, has_directory_in_memory: true, ..AMPLE };
        assert_eq!(Budget::of(resources, &temporary_on_disk()).default_quota, Some(600));
    }

    #[test]
    fn connections_and_the_files_of_disks_fit_within_the_descriptors() {
        let limits = |descriptors| {
            let budget = Budget::of(Resources { descriptors, ..AMPLE }, &temporary_on_disk());
            [budget.connections, budget.disks, budget.handshakes]
        };
        assert_eq!(limits(1024), [384, 384, 128]);
        assert_eq!(limits(16_384), [4096, 4096, 1024]);
    }
}
