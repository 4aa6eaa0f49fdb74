//! Ending a supervisor on a signal, once its device has been flushed.

use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};

use rustix::event::{PollFd, PollFlags, poll};
use unladen_host::{Context, Result};
use unladen_sys::signal::{self, Queue};

use crate::device::node;
use crate::supervisor::Supervisor;

pub const SIGNALS: [i32; 2] = [libc::SIGTERM, libc::SIGINT];

/// A thread does the flush, so that the supervisor can still reconnect for it.
pub struct Stop {
    device: Arc<OnceLock<u32>>,
    /// Readable once the flush is over.
    done: PipeReader,
    flushed: Receiver<io::Result<()>>,
}

impl Stop {
    /// The signals must be blocked. Until there is a device, they end the process at once.
    pub fn start() -> Result<Self> {
        let attempt = "cannot wait for signals";
        let (signals, (done, busy)) =
            (Queue::of(&SIGNALS).context(attempt)?, io::pipe().context(attempt)?);
        let device = Arc::new(OnceLock::new());
        let (tell, flushed) = mpsc::channel();
        let index = Arc::clone(&device);
        let wait = move || {
            let number = loop {
                let _ = poll(&mut [PollFd::new(&signals, PollFlags::IN)], None);
                if let Some(received) = signals.take() {
                    break received.number;
                }
            };
            let Some(&index) = index.get() else { signal::die_by(number) };
            let _ = tell.send(File::open(node(index)).and_then(|device| device.sync_all()));
            drop(busy);
        };
        std::thread::Builder::new().spawn(wait).context(attempt)?;
        Ok(Self { device, done, flushed })
    }

    /// Whoever hears `announce` may signal at once, so by then the device is known.
    pub fn supervise(
        self,
        mut supervisor: Supervisor,
        announce: impl FnOnce(),
        notice: &dyn Fn(String),
    ) -> Result<()> {
        let _ = self.device.set(supervisor.slot.index);
        announce();
        let outcome = supervisor.watch(self.done.as_fd(), notice);
        supervisor.cut_off();
        let flushed = self.flushed.try_recv().unwrap_or(Ok(()));
        outcome.and(flushed.context("the device's last flush failed, so writes may be lost"))
    }
}
