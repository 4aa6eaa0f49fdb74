//! Choosing a store from the hit-rate curve.

use serde::Serialize;

use crate::tiering::HitRate;

/// This much memory is not worth saving.
const SMALL: u64 = 256 << 20;
/// Tiering is worth a hit rate that is this much lower.
const TOLERANCE: f64 = 0.05;
/// Below this rate even with room for everything, memory only holds what is not used again.
const LITTLE_REUSE: f64 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    NothingWritten,
    Small,
    NoHotPart,
    LittleReuse,
    HotPart,
}

#[derive(Debug, Serialize)]
pub struct Recommendation {
    /// As `--store` spells it.
    pub store: &'static str,
    /// `--ram` for the tiered store, what the memory store would hold, or 0.
    pub ram_bytes: u64,
    pub reason: Reason,
    /// The smallest `--ram` that gets within 5 points of the best rate.
    pub tiered: Option<HitRate>,
}

pub fn recommend(peak_stored: u64, curve: &[HitRate]) -> Recommendation {
    let best = curve.last().map_or(0.0, |point| point.hit_rate);
    let tiered = curve.iter().find(|point| point.hit_rate >= best - TOLERANCE).copied();
    let (store, ram_bytes, reason) = match tiered {
        None => ("memory", 0, Reason::NothingWritten),
        Some(_) if peak_stored <= SMALL => ("memory", peak_stored, Reason::Small),
        Some(_) if best < LITTLE_REUSE => ("disk", 0, Reason::LittleReuse),
        Some(knee) if knee.ram_bytes <= peak_stored / 2 => {
            ("tiered", knee.ram_bytes, Reason::HotPart)
        }
        Some(_) => ("memory", peak_stored, Reason::NoHotPart),
    };
    Recommendation { store, ram_bytes, reason, tiered }
}
