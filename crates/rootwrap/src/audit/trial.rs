//! Summing up the log of a trial.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use serde::Serialize;

use crate::daemon::trial::{Difference, LARGEST_LOG, Record};

/// What a trial has shown.
#[derive(Debug, Default, Serialize)]
pub struct Trial {
    /// All that were judged.
    pub calls: u64,
    /// Those of them that went to a daemon, for which no saving is counted.
    pub daemon_calls: u64,
    /// From the first call to the last.
    pub seconds: u64,
    /// An estimate, from the processor time that each side took to start and decide.
    pub likely_saving_seconds: f64,
    /// The most frequent first.
    pub differences: Vec<Tally>,
    /// Lines that are no record.
    pub damaged_lines: u64,
    /// Later calls were not logged.
    pub is_full: bool,
}

/// One kind of difference.
#[derive(Debug, Serialize)]
pub struct Tally {
    /// How often it was met.
    pub calls: u64,
    /// When it last was, in seconds since 1970.
    pub last_time: u64,
    /// What it is.
    #[serde(flatten)]
    pub difference: Difference,
}

impl Trial {
    /// Reads a log, or several that have been joined, up to 1 GiB.
    pub fn read(log: impl Read) -> io::Result<Self> {
        const MOST: u64 = 1 << 30;
        let mut bytes = Vec::new();
        if log.take(MOST + 1).read_to_end(&mut bytes)? as u64 > MOST {
            return Err(io::Error::other("it is over 1 GiB"));
        }
        let mut trial = Self { is_full: bytes.len() as u64 >= LARGEST_LOG, ..Self::default() };
        let mut times = None;
        let mut tallies = BTreeMap::<Difference, (u64, u64)>::new();
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        for line in text.as_bytes().lines() {
            let line = line?;
            let Ok(record) = serde_json::from_str::<Record>(&line) else {
                trial.damaged_lines += u64::from(!line.trim().is_empty());
                continue;
            };
            trial.calls += 1;
            let (first, last) = times.unwrap_or((record.time, record.time));
            times = Some((first.min(record.time), last.max(record.time)));
            match record.original_seconds {
                Some(seconds) => trial.likely_saving_seconds += seconds - record.our_seconds,
                None => trial.daemon_calls += 1,
            }
            if let Some(difference) = record.difference {
                let (calls, last_time) = tallies.entry(difference).or_default();
                *calls += 1;
                *last_time = record.time.max(*last_time);
            }
        }
        trial.seconds = times.map_or(0, |(first, last)| last - first);
        let tally = |(difference, (calls, last_time))| Tally { calls, last_time, difference };
        trial.differences = tallies.into_iter().map(tally).collect();
        trial.differences.sort_by_key(|tally| std::cmp::Reverse(tally.calls));
        Ok(trial)
    }
}
