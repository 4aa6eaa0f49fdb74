//! Whether to poll for a client's next request, or to sleep until it comes.

use std::time::Duration;

pub const POLL_FOR: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Pacing {
    streak: u32,
}

impl Pacing {
    pub fn note_batch(&mut self, requests: u32, was_waiting: bool) {
        self.streak = if requests == 1 && !was_waiting { self.streak.saturating_add(1) } else { 0 };
    }

    pub fn should_poll(&self) -> bool {
        self.streak >= 16
    }

    pub fn note_vain_poll(&mut self) {
        self.streak = 0;
    }
}
