//! `unladen disk`. The scripts' `serve` and `client` are in `fixtures/helpers.sh`.

pub mod access;
pub mod attach;
pub mod clients;
pub mod faults;
pub mod nbdkit;
pub mod operation;
pub mod report;
pub mod stores;
pub mod temporary;

use crate::harness::Need::{self, Other, Tool};

const LIBNBD: Need = Other("libnbd's Python binding", "python3 -c 'import nbd'");
const NBDINFO: Need = Tool("nbdinfo");
const EXT4: Need = Tool("mkfs.ext4");

/// The options of each disposable store.
const STORES: [&str; 3] =
    ["--store memory", "--store disk --dir .", "--store tiered --ram 2M --dir ."];
