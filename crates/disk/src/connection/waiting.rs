//! Getting more input, and waiting for it as [`Pacing`](super::pacing::Pacing) says.

use std::io;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use unladen_host::sync::Permits;

use super::pacing::LONGEST_POLL;
use super::transmit::Transmission;
use crate::log::Journal;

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
            let batch = std::mem::take(&mut self.served_in_batch);
            if !self.is_streaming {
                std::thread::sleep(self.pacing.nap_after(batch));
            }
            let wanted = most - self.input.len();
            let length =
                self.wait_for(|this| this.link.receive(&mut this.input.room(wanted)[..wanted]))?;
            self.input.commit(length);
        }
        Ok(())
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
        let started = Instant::now();
        if self.pacing.should_poll(self.is_streaming)
            && let Some(_seat) = POLLERS.take_one_of(*MOST_POLLERS)
        {
            while found == 0 && started.elapsed() < LONGEST_POLL {
                found = attempt(self)?;
            }
            self.pacing.note_poll(found > 0);
            if found > 0 {
                return Ok(found);
            }
        }
        self.sleep()?;
        self.pacing.note_sleep(started.elapsed());
        attempt(self)
    }

    fn sleep(&mut self) -> io::Result<()> {
        if !self.link.await_input(Some(IDLE_AFTER))? {
            self.input.shrink();
            self.output.shrink();
            self.pipe = None;
            self.journal.iter_mut().for_each(Journal::shrink);
            self.link.await_input(None)?;
        }
        Ok(())
    }
}
