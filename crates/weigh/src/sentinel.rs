//! The descriptor numbers at which the tracer looks in on `close` and `fcntl`.
//!
//! They are 511, 1,023 and so on up to 65,535, and then every 65,536th. So a sweep to the
//! traditional limit meets two, and one of five million calls fewer than a hundred.

pub(crate) const FIRST: u32 = 511;
pub(crate) const WIDEST_GAP: u32 = 1 << 16;

pub(crate) fn after(sentinel: u64) -> u64 {
    sentinel + (sentinel + 1).min(WIDEST_GAP.into())
}

pub(crate) fn before(sentinel: u64) -> Option<u64> {
    let gap = sentinel.div_ceil(2).min(WIDEST_GAP.into());
    (sentinel > FIRST.into()).then(|| sentinel - gap)
}
