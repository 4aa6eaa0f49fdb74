//! Open-files limits, and the programs that loop up to them.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub soft: u64,
    pub hard: u64,
}

/// Programs that ask for the limit in order to loop up to it, librpm's front ends included.
pub const KNOWN_SWEEPERS: [&str; 11] = [
    "rpm",
    "dnf",
    "dnf-3",
    "dnf4",
    "dnf.real",
    "dnf5",
    "microdnf",
    "yum",
    "lsof",
    "start-stop-daemon",
    "xinetd",
];

/// The traditional limit, which every program copes with.
pub const SMALLEST_TOLD: u64 = 1024;
