//! Whether two sets of run times differ by more than their noise.

/// A smaller change is within what drifts on any machine, however many runs show it.
const SMALLEST_CHANGE: f64 = 0.02;

/// Student's t that chance exceeds one time in a hundred, for 1 to 10 degrees of freedom.
const CRITICAL_T: [f64; 10] = [63.66, 9.92, 5.84, 4.60, 4.03, 3.71, 3.50, 3.36, 3.25, 3.17];
/// The same for the normal distribution.
const CRITICAL_Z: f64 = 2.576;

pub(crate) fn median(times: &[f64]) -> f64 {
    let mut sorted = times.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

/// Ranks withstand an outlier but need five runs a side. Means can decide on fewer.
pub(crate) fn differ(one: &[f64], other: &[f64]) -> bool {
    let change = (median(one) / median(other)).ln().abs();
    change >= SMALLEST_CHANGE && (ranks_differ(one, other) || means_differ(one, other))
}

/// The Mann-Whitney test.
fn ranks_differ(one: &[f64], other: &[f64]) -> bool {
    let pairs = one.iter().flat_map(|a| other.iter().map(move |b| a.total_cmp(b) as i8));
    let lead = pairs.map(f64::from).sum::<f64>() / 2.0;
    let n = one.len() as f64;
    let m = other.len() as f64;
    lead.abs() > CRITICAL_Z * (n * m * (n + m + 1.0) / 12.0).sqrt()
}

/// Welch's test, on logarithms because noise grows with the time taken.
fn means_differ(one: &[f64], other: &[f64]) -> bool {
    let [Some(one), Some(other)] = [one, other].map(Mean::of_logarithms) else { return false };
    let variance = one.variance + other.variance;
    let spread = one.variance.powi(2) / one.freedom + other.variance.powi(2) / other.freedom;
    let freedom = ((variance.powi(2) / spread) as usize).clamp(1, CRITICAL_T.len());
    (one.value - other.value).abs() > CRITICAL_T[freedom - 1] * variance.sqrt()
}

struct Mean {
    value: f64,
    /// Of the mean, not of one run.
    variance: f64,
    freedom: f64,
}

impl Mean {
    fn of_logarithms(times: &[f64]) -> Option<Self> {
        let count = times.len() as f64;
        let logarithms = times.iter().map(|time| time.ln());
        let value = logarithms.clone().sum::<f64>() / count;
        let squares: f64 = logarithms.map(|logarithm| (logarithm - value).powi(2)).sum();
        let freedom = count - 1.0;
        (freedom > 0.0).then(|| Self { value, variance: squares / freedom / count, freedom })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_or_between_the_two_middles() {
        assert_eq!([median(&[9.0, 1.0, 2.0]), median(&[4.0, 1.0, 9.0, 2.0])], [2.0, 3.0]);
    }

    #[test]
    fn a_large_gain_shows_in_three_runs_and_never_in_one() {
        assert!(differ(&[1.1, 1.0, 1.3], &[0.11, 0.1, 0.14]));
        assert!(!differ(&[100.0], &[1.0]));
    }

    #[test]
    fn one_slow_run_does_not_hide_a_gain() {
        let planned = [1.0, 1.01, 1.02, 1.03, 1.04, 1.05, 1.06];
        assert!(differ(&[30.0, 1.31, 1.32, 1.33, 1.34, 1.35, 1.36], &planned));
    }

    #[test]
    fn a_steady_but_tiny_change_is_no_difference() {
        assert!(!differ(&[1.0; 20], &[1.01; 20]));
        assert!(differ(&[1.0; 20], &[1.03; 20]));
    }

    #[test]
    fn noise_alone_is_rarely_called_a_difference() {
        let mut random = fastrand::Rng::with_seed(1);
        for runs in [2, 3, 5, 7, 20] {
            let mut noise = || (0..runs).map(|_| 1.0 + random.f64().powi(3)).collect::<Vec<_>>();
            let false_alarms = (0..2000).filter(|_| differ(&noise(), &noise())).count();
            assert!(false_alarms < 40, "{false_alarms} in 2000 with {runs} runs");
        }
    }
}
