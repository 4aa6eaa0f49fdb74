//! A layer as one file: a tar archive, compressed with zstd, which is also its form in a registry.
//!
//! It holds `layer.json`, `changes.json` and `covered.json`, in that order, and then `files/`.
//! Times and extended attributes are in pax records, as libarchive writes them.

mod pack;
mod unpack;

pub use pack::pack;
pub use unpack::unpack;

/// The attribute's name follows, with percent escapes. Its value is in base64.
const ATTRIBUTE: &str = "LIBARCHIVE.xattr.";
/// For a file with holes, whose entry holds only its data: its size, and the offset and length of each
/// extent, with commas between. These are GNU tar's records.
const SPARSE_SIZE: &str = "GNU.sparse.size";
const SPARSE_MAP: &str = "GNU.sparse.map";
/// The entry is a socket, though its type says FIFO: tar has none for it.
const SOCKET: &str = "UNLADEN.socket";

#[cfg(test)]
mod tests;
