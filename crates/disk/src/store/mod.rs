//! Where a disk's bytes live.
//!
//! There are two kinds of [`Store`]: an existing file, and a [`Sparse`] disk. The second keeps track
//! of which blocks exist, charges them to a quota, and reads the rest from a base image or as
//! zeroes. It leaves the keeping of blocks to a [`Medium`]: memory, an unnamed file, or both in tiers.

mod base;
mod blocks;
mod chunk;
mod file;
mod headroom;
mod interface;
mod medium;
mod memory;
mod sparse;
#[cfg(test)]
mod tests;
mod tiered;
mod unnamed;

pub use self::base::Base;
pub use self::blocks::{BLOCK, Blocks, CHUNK, first_chunk};
pub use self::file::ExistingFile;
pub use self::headroom::Headroom;
pub use self::interface::{Clearing, Sink, Source, Store};
pub use self::medium::Medium;
pub use self::memory::Memory;
pub use self::sparse::Sparse;
pub use self::tiered::{Ram, Tiered, kept_for_the_hot};
pub use self::unnamed::UnnamedFile;
