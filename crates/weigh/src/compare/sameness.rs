//! Telling whether all runs did the same work, without which their times say nothing of the plan.
//!
//! The usual cause is a first run that builds something, and later ones that find it done.

use unladen_job::Work;

use super::statistics::median;
use crate::units::seconds;

/// Two values differ if one is `ratio` times the other, and `margin` more.
struct Measure {
    value: fn(&Work) -> f64,
    ratio: f64,
    margin: f64,
    describe: fn(f64) -> String,
}

/// The one measure that no plan changes, so it holds between the sides too.
const WRITTEN: Measure = Measure {
    value: |work| work.bytes_written as f64,
    ratio: 1.5,
    margin: 16_384.0,
    describe: |bytes| format!("wrote {}", unladen_sys::show_size(bytes as u64)),
};

const FAULTS: Measure = Measure {
    value: |work| work.page_faults as f64,
    ratio: 1.5,
    margin: 500.0,
    describe: |faults| format!("touched {faults:.0} new pages of memory"),
};

/// Times are noisy, so they count only when far apart.
const COMPUTED: Measure = Measure {
    value: |work| work.user_seconds,
    ratio: 3.0,
    margin: 0.1,
    describe: |time| format!("computed for {}", seconds(time)),
};

const ELAPSED: Measure = Measure {
    value: |work| work.seconds,
    ratio: 5.0,
    margin: 0.1,
    describe: |time| format!("took {}", seconds(time)),
};

/// A first run that read this much more from disk was slow for its cold cache.
const COLD_BYTES: u64 = 1 << 20;

/// Says how some run differed from the first. The first run of all is the baseline's.
pub(super) fn difference(baseline: &[Work], planned: &[Work]) -> Option<String> {
    let [first, later @ ..] = baseline else { return None };
    let counts = later.iter().chain(planned).map(|run| (&WRITTEN, (WRITTEN.value)(run)));
    let counts = counts.chain(later.iter().map(|run| (&FAULTS, (FAULTS.value)(run))));
    let was_cold = later.iter().all(|run| first.bytes_from_disk > run.bytes_from_disk + COLD_BYTES);
    let times = [Some(&COMPUTED), (!was_cold).then_some(&ELAPSED)].into_iter().flatten();
    // One disturbed run is no other work, so for times the typical run counts.
    let typical = |measure: &'static Measure| {
        (measure, median(&Vec::from_iter(later.iter().map(measure.value))))
    };
    counts.chain(times.filter(|_| !later.is_empty()).map(typical)).find_map(|(measure, other)| {
        let own = (measure.value)(first);
        let less = own.min(other);
        let more = own.max(other);
        let describe = measure.describe;
        (more > less * measure.ratio && more > less + measure.margin).then(|| {
            format!("the first run {}, and a later one {}", describe(own), describe(other))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUILD: Work = Work {
        seconds: 2.0,
        user_seconds: 1.0,
        page_faults: 9000,
        bytes_written: 1 << 20,
        bytes_from_disk: 0,
    };

    #[test]
    fn a_later_run_that_finds_the_work_done_differs() {
        let wrote_nothing = Work { bytes_written: 30, ..BUILD };
        let said = difference(&[BUILD], &[wrote_nothing]);
        assert_eq!(said.as_deref(), Some("the first run wrote 1M, and a later one wrote 30B"));
        for idle in [
            Work { page_faults: 200, ..BUILD },
            Work { user_seconds: 0.01, ..BUILD },
            Work { seconds: 0.01, ..BUILD },
        ] {
            assert!(difference(&[BUILD, idle], &[idle, idle]).is_some(), "{idle:?}");
        }
    }

    #[test]
    fn a_gain_a_cold_cache_and_one_disturbed_run_do_not() {
        let faster = Work { seconds: 0.01, user_seconds: 0.005, page_faults: 200, ..BUILD };
        assert_eq!(difference(&[BUILD, BUILD], &[faster, faster]), None);
        let cold = Work { seconds: 20.0, bytes_from_disk: 1 << 30, ..BUILD };
        assert_eq!(difference(&[cold, BUILD], &[BUILD, BUILD]), None);
        let disturbed = Work { seconds: 20.0, ..BUILD };
        assert_eq!(difference(&[BUILD, BUILD, disturbed, BUILD], &[BUILD; 4]), None);
    }
}
