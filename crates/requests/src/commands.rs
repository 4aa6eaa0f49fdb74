//! What the requests of one command were like.

use serde::Serialize;

use crate::line::Request;

/// Latencies are kept to one part in this many.
const STEPS: u64 = 16;

#[derive(Debug, Serialize)]
pub struct Command {
    pub count: u64,
    pub errors: u64,
    /// Of those that did not fail.
    pub bytes: u64,
    /// Each latency is `None` if no request was seen to end.
    pub median_seconds: Option<f64>,
    pub p99_seconds: Option<f64>,
    pub longest_seconds: Option<f64>,
    pub total_seconds: f64,
    /// Each up to a power of two, and above the one before.
    pub sizes: Vec<Bucket<u64>>,
    pub latencies: Vec<Bucket<f64>>,
}

#[derive(Debug, Serialize)]
pub struct Bucket<Bound> {
    pub up_to: Bound,
    pub count: u64,
}

#[derive(Default)]
pub struct Tally {
    count: u64,
    errors: u64,
    bytes: u64,
    /// By power of two.
    sizes: Vec<u64>,
    /// By [`step_of`] the microseconds.
    latencies: Vec<u64>,
    longest: u64,
    total: u64,
}

impl Tally {
    pub fn add(&mut self, request: &Request, micros: Option<u64>, is_error: bool) {
        self.count += 1;
        self.errors += u64::from(is_error);
        self.bytes = self.bytes.saturating_add(if is_error { 0 } else { request.length });
        if request.length > 0 {
            add_at(&mut self.sizes, power_of(request.length), 1);
        }
        if let Some(micros) = micros {
            add_at(&mut self.latencies, step_of(micros), 1);
            (self.longest, self.total) =
                (self.longest.max(micros), self.total.saturating_add(micros));
        }
    }

    pub fn finish(&self) -> Command {
        let mut by_power = Vec::new();
        for (step, &count) in self.latencies.iter().enumerate() {
            add_at(&mut by_power, power_of(start_of(step).max(1)), count);
        }
        Command {
            count: self.count,
            errors: self.errors,
            bytes: self.bytes,
            median_seconds: self.percentile(50),
            p99_seconds: self.percentile(99),
            longest_seconds: self.percentile(100).map(|_| seconds(self.longest)),
            total_seconds: seconds(self.total),
            sizes: buckets(&self.sizes, |bytes| bytes),
            latencies: buckets(&by_power, seconds),
        }
    }

    fn percentile(&self, percent: u64) -> Option<f64> {
        let rank = (self.latencies.iter().sum::<u64>() * percent).div_ceil(100);
        let mut seen = 0;
        let step = self.latencies.iter().position(|count| {
            seen += count;
            seen >= rank
        })?;
        Some(seconds(start_of(step).midpoint(start_of(step + 1)).min(self.longest)))
    }
}

pub fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

fn add_at(counts: &mut Vec<u64>, index: usize, count: u64) {
    if counts.len() <= index {
        counts.resize(index + 1, 0);
    }
    counts[index] += count;
}

fn buckets<Bound>(by_power: &[u64], bound: fn(u64) -> Bound) -> Vec<Bucket<Bound>> {
    let used = by_power.iter().enumerate().filter(|&(_, &count)| count > 0);
    used.map(|(power, &count)| Bucket { up_to: bound(1 << power), count }).collect()
}

fn power_of(number: u64) -> usize {
    number.next_power_of_two().ilog2() as usize
}

fn step_of(number: u64) -> usize {
    let dropped_bits = (number / STEPS).checked_ilog2().unwrap_or(0);
    (u64::from(dropped_bits) * STEPS + (number >> dropped_bits)) as usize
}

fn start_of(step: usize) -> u64 {
    let dropped_bits = (step as u64 / STEPS).saturating_sub(1);
    (step as u64 - dropped_bits * STEPS) << dropped_bits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_lies_in_its_step_which_is_narrow() {
        for micros in (0..5000).chain([1 << 40, (1 << 58) - 1]) {
            let step = start_of(step_of(micros))..start_of(step_of(micros) + 1);
            assert!(
                step.contains(&micros) && step.end - step.start <= 1.max(micros / STEPS),
                "{micros}"
            );
        }
    }
}
