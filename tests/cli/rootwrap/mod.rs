//! The rootwrap programs. The scripts have the functions of `fixtures/rootwrap/helpers.sh`.

pub mod daemon;
pub mod install;
pub mod judge;
pub mod native;
pub mod one_shot;
pub mod service;
pub mod tools;
pub mod trial;
pub mod upgrades;

use crate::harness::Need;

const ORIGINAL: Need = Need::Other("oslo.rootwrap from PyPI", "[ -d $PEERS/oslo ]; daemon pass");
pub const PRIVATE_ETC: Need = Need::Other("overlayfs", "grep -q overlay /proc/filesystems");
