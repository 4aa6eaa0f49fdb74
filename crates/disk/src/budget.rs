//! How the server's memory is shared out, so that no client can bring it to the out-of-memory killer.

use crate::config::{Storage, StoreKind};

const MOST_CONNECTIONS: usize = 4096;
const MOST_HANDSHAKES: usize = 1024;
/// The most that a connection holds, in its buffers and its socket's, with its share of the
/// handshakes and long outputs.
const CONNECTION_BYTES: u64 = 3 << 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// The memory store's default quota.
    pub stored_bytes: u64,
    /// The chunks, of all disks, that can have a record.
    pub records: u64,
    /// The default limit.
    pub connections: usize,
    pub handshakes: usize,
    /// The connections that may hold a whole long reply at once.
    pub long_outputs: usize,
}

impl Budget {
    /// Three fifths go to stored bytes, one fifth to connections and one tenth to records. A store
    /// whose bytes are elsewhere has more for records.
    pub fn of(memory: u64, storage: &Storage) -> Self {
        let records = match storage.store.unwrap_or(StoreKind::Memory) {
            // Each has half a page table too.
            StoreKind::Memory => memory / 10 / 2560,
            StoreKind::Disk => memory / 2 / 512,
            StoreKind::Tiered => {
                let with_page_tables = storage.ram.unwrap_or(0).saturating_mul(3) / 2;
                (memory / 5 * 3).saturating_sub(with_page_tables).max(memory / 10) / 1024
            }
        };
        let connections = ((memory / 5 / CONNECTION_BYTES) as usize).clamp(8, MOST_CONNECTIONS);
        Self {
            stored_bytes: memory / 5 * 3,
            records,
            connections,
            handshakes: (connections / 2).min(MOST_HANDSHAKES),
            long_outputs: connections / 16 + 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_host_has_the_full_limits_and_a_small_one_room_for_a_few_builders() {
        let connections = |memory| Budget::of(memory, &Storage::default()).connections;
        assert_eq!([32 << 20, 1 << 30, 30 << 30, u64::MAX].map(connections), [8, 136, 4096, 4096]);
    }

    #[test]
    fn blocks_that_lie_together_fill_a_disk_long_before_their_records_fill_memory() {
        let on_disk = Storage { store: Some(StoreKind::Disk), ..Storage::default() };
        assert_eq!(Budget::of(1 << 30, &on_disk).records * crate::store::CHUNK as u64, 1 << 40);
    }
}
