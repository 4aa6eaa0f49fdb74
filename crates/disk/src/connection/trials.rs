//! Finding by trial which shortcuts pay.
//!
//! That depends on the processor, on what else runs, and on the client itself. So a connection times
//! its work in short windows. Now and then it switches one shortcut on or off in every other window,
//! and keeps the change if that is faster by more than the noise.

use std::time::{Duration, Instant};

use crate::shortcut::{Shortcut, Shortcuts};

/// Longer than the turns that a crowded host gives its processes.
const WINDOW: Duration = Duration::from_millis(8);
const FEWEST_REQUESTS: u64 = 8;
/// In a longer window the client was resting, so its speed says nothing.
const LONGEST_WINDOW: Duration = Duration::from_millis(100);
/// A request takes about as long as moving this many bytes.
const REQUEST_BYTES: u64 = 32 << 10;
/// The pairs of windows after which a trial ends with no change.
const MOST_PAIRS: usize = 10;
/// Two windows are never taken to be more alike than this.
const LEAST_NOISE: f64 = 0.03;
/// A change that is this much slower in its first window gets no second.
const HOPELESS: f64 = -0.25;
/// The windows between two rounds of trials, which double while nothing changes.
const SHORTEST_REST: u32 = 16;
const LONGEST_REST: u32 = 128;

pub struct Trials {
    in_use: Shortcuts,
    is_fixed: bool,
    /// Those yet to be tried in this round, from the last.
    untried: Vec<Shortcut>,
    /// The speed in the window before, while the change on trial has this one.
    to_beat: Option<f64>,
    /// In each pair of windows, the logarithm of how much faster the change was.
    leads: Vec<f64>,
    rest: u32,
    rest_left: u32,
    window: Window,
}

struct Window {
    start: Instant,
    requests: u64,
    bytes: u64,
    /// Only these could have made a difference.
    asked_for: Shortcuts,
}

impl Window {
    fn starting(start: Instant) -> Self {
        Self { start, requests: 0, bytes: 0, asked_for: Shortcuts::default() }
    }
}

impl Trials {
    /// There are none if the operator has `fixed` the shortcuts.
    pub fn new(fixed: Option<Shortcuts>, now: Instant) -> Self {
        // Where lending loses it loses much, so it must prove itself first.
        let first = Shortcuts::from_iter(Shortcuts::ALL).toggled(Shortcut::Lend);
        Self {
            in_use: fixed.unwrap_or(first),
            is_fixed: fixed.is_some(),
            untried: Vec::new(),
            to_beat: None,
            leads: Vec::new(),
            rest: SHORTEST_REST,
            rest_left: 0,
            window: Window::starting(now),
        }
    }

    /// Whether to take a shortcut that could be taken now.
    pub fn allows(&mut self, shortcut: Shortcut) -> bool {
        self.window.asked_for.insert(shortcut);
        let is_on_trial = self.to_beat.is_some() && self.untried.last() == Some(&shortcut);
        self.in_use.contains(shortcut) != is_on_trial
    }

    /// A request that moved so many bytes has been served.
    pub fn note_request(&mut self, bytes: u64, now: Instant) {
        self.window.requests += 1;
        self.window.bytes += bytes + REQUEST_BYTES;
        let length = now - self.window.start;
        if length < WINDOW || self.window.requests < FEWEST_REQUESTS {
            return;
        }
        let window = std::mem::replace(&mut self.window, Window::starting(now));
        let speed = window.bytes as f64 / length.as_secs_f64();
        match self.to_beat.take() {
            _ if self.is_fixed || length > LONGEST_WINDOW => {}
            Some(to_beat) => self.judge((speed / to_beat).ln()),
            None if self.rest_left > 0 => self.rest_left -= 1,
            None => {
                if self.untried.is_empty() {
                    self.untried.extend(Shortcuts::ALL);
                    self.untried.retain(|&shortcut| window.asked_for.contains(shortcut));
                }
                self.to_beat = (!self.untried.is_empty()).then_some(speed);
            }
        }
    }

    fn judge(&mut self, lead: f64) {
        let Some(&shortcut) = self.untried.last() else { return };
        let price = price_of(shortcut);
        self.leads.push(if self.in_use.contains(shortcut) { lead + price } else { lead - price });
        let Some(is_better) = verdict(&self.leads) else { return };
        if is_better {
            self.in_use = self.in_use.toggled(shortcut);
            self.rest = SHORTEST_REST;
        }
        self.leads.clear();
        self.untried.pop();
        if self.untried.is_empty() {
            self.rest_left = self.rest;
            self.rest = (self.rest * 2).min(LONGEST_REST);
        }
    }
}

/// The lead that a shortcut needs, for the processor time that it takes from others or leaves them.
fn price_of(shortcut: Shortcut) -> f64 {
    match shortcut {
        Shortcut::Poll => 0.03,
        Shortcut::Announce => 0.0,
        Shortcut::Lend | Shortcut::Nap => -0.03,
    }
}

/// Whether the change is faster, or `None` if it is too soon to say.
fn verdict(leads: &[f64]) -> Option<bool> {
    let count = leads.len() as f64;
    let mean = leads.iter().sum::<f64>() / count;
    let squares: f64 = leads.iter().map(|lead| (lead - mean).powi(2)).sum();
    let noise = (squares / (count - 1.0)).sqrt().max(LEAST_NOISE) / count.sqrt();
    match leads.len() {
        1 => (mean < HOPELESS).then_some(false),
        // A few pairs can agree by chance.
        3.. if mean > (2.0 + 6.0 / count) * noise => Some(true),
        pairs => (mean < -noise || pairs >= MOST_PAIRS).then_some(false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A host on which each shortcut that is wrongly taken or left doubles a request's time.
    struct Host {
        trials: Trials,
        now: Instant,
        rng: fastrand::Rng,
    }

    impl Host {
        fn new(fixed: Option<Shortcuts>) -> Self {
            let now = Instant::now();
            Self { trials: Trials::new(fixed, now), now, rng: fastrand::Rng::with_seed(1) }
        }

        /// The mean time of a request, as a multiple of the `least` microseconds that it can take.
        /// Every few milliseconds a neighbour takes a turn.
        fn serve(&mut self, requests: u64, least: u64, best: Shortcuts) -> f64 {
            let mut total = 0;
            for _ in 0..requests {
                let is_wrong = |&one: &Shortcut| self.trials.allows(one) != best.contains(one);
                let own = least << Shortcuts::ALL.into_iter().filter(is_wrong).count();
                let turn = if self.rng.u64(..3000) < own { self.rng.u64(..3000) } else { 0 };
                total += own;
                self.now += Duration::from_micros(own + turn);
                self.trials.note_request(256 << 10, self.now);
            }
            total as f64 / (requests * least) as f64
        }
    }

    #[test]
    fn whichever_shortcuts_pay_are_found_and_the_trials_cost_little() {
        let mut host = Host::new(None);
        let mut best = Shortcuts::default();
        for changed in Shortcuts::ALL.into_iter().cycle().take(12) {
            best = best.toggled(changed);
            host.serve(20_000, 100, best);
            let slowdown = host.serve(50_000, 100, best);
            assert!(slowdown < 1.04, "{best:?}: {slowdown}");
        }
    }

    #[test]
    fn a_new_connection_starts_to_lend_within_a_fifth_of_a_second_if_that_is_faster() {
        let mut host = Host::new(None);
        let start = host.now;
        while host.now - start < Duration::from_millis(200) {
            host.serve(1, 100, Shortcuts::from_iter(Shortcuts::ALL));
        }
        assert!(host.trials.in_use.contains(Shortcut::Lend));
    }

    #[test]
    fn what_the_operator_fixed_is_never_left() {
        let mut host = Host::new(Some(Shortcuts::from_iter([Shortcut::Lend])));
        assert_eq!(host.serve(20_000, 100, Shortcuts::from_iter([Shortcut::Nap])), 4.0);
    }

    #[test]
    fn a_client_that_mostly_rests_is_no_ground_for_a_change() {
        assert_eq!(Host::new(None).serve(1000, 50_000, Shortcuts::default()), 8.0);
    }

    #[test]
    fn noise_alone_seldom_changes_anything() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut trial = || {
            let leads = Vec::from_iter((0..MOST_PAIRS).map(|_| rng.f64() - rng.f64()));
            (1..=MOST_PAIRS).find_map(|pairs| verdict(&leads[..pairs])).unwrap()
        };
        assert!((0..1000).filter(|_| trial()).count() < 80);
    }
}
