//! Getting more input, and waiting for it as [`Pacing`](super::pacing::Pacing) says.

use std::io;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use unladen_host::sync::Permits;

use super::pacing::{LONGEST_POLL, STREAMING_NAP};
use super::transmit::Transmission;
use crate::log::Journal;
use crate::shortcut::Shortcut;

/// A connection that has been silent for this long gives its buffers back.
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// Polling must leave a processor for each client that it waits on.
static POLLERS: Permits = Permits::new();
static MOST_POLLERS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(0, |count| count.get() / 2));

impl Transmission<'_> {
    /// Receives until the input holds `least` bytes, taking no more than makes `most`.
    pub(super) fn fill(&mut self, least: usize, most: usize) -> io::Result<()> {
        while self.input.len() < least {
            self.end_batch()?;
            self.nap_after_batch();
            let wanted = most - self.input.len();
            let length =
                self.wait_for(|this| this.link.receive(&mut this.input.room(wanted)[..wanted]))?;
            self.input.commit(length);
        }
        Ok(())
    }

    fn nap_after_batch(&mut self) {
        let batch = std::mem::take(&mut self.served_in_batch);
        if batch == 0 || self.is_streaming {
            return;
        }
        if let Some(period) = self.pacing.period_after(batch)
            && self.trials.allows(Shortcut::Nap)
        {
            std::thread::sleep(period.saturating_sub(self.batch_started.elapsed()));
        }
        self.batch_started = Instant::now();
    }

    /// Tries until `attempt` finds bytes, or has slept once. Gives how many it found.
    pub(super) fn wait_for(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut found = attempt(self)?;
        if found > 0 {
            return Ok(found);
        }
        // A Unix socket holds too little for the client to go on meanwhile.
        let may_nap =
            if self.is_streaming { self.link.is_tcp() } else { self.pacing.has_deep_queue() };
        let is_napping = may_nap && self.trials.allows(Shortcut::Nap);
        if is_napping && self.is_streaming {
            std::thread::sleep(STREAMING_NAP);
            found = attempt(self)?;
        } else if !is_napping
            && self.trials.allows(Shortcut::Poll)
            && self.pacing.should_poll()
            && let Some(_seat) = POLLERS.take_one_of(*MOST_POLLERS)
        {
            let started = Instant::now();
            while found == 0 && started.elapsed() < LONGEST_POLL {
                found = attempt(self)?;
            }
            self.pacing.note_poll(found > 0);
        }
        if found > 0 {
            return Ok(found);
        }
        self.sleep()?;
        self.pacing.note_sleep();
        self.batch_started = Instant::now();
        attempt(self)
    }

    fn sleep(&mut self) -> io::Result<()> {
        if !self.link.await_input(Some(IDLE_AFTER))? {
            self.input.shrink();
            self.output.shrink();
            self.long_output = None;
            self.pipe = None;
            self.journal.iter_mut().for_each(Journal::shrink);
            self.link.await_input(None)?;
        }
        Ok(())
    }
}
