//! Answering the calls that the job's filter traps.
//!
//! Whenever anything is in doubt the call proceeds, so the worst outcome is the job's own speed.

mod filter;
mod flushes;
mod inspector;
mod sweeps;
pub(crate) mod volumes;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use unladen_sys::flush::QUESTION;
use unladen_sys::seccomp::{Answer, Call, Listener, Trapped};

pub(crate) use filter::filter;
pub(crate) use flushes::is_skipped;
pub use sweeps::{KNOWN_SWEEPERS, SMALLEST_TOLD};

use self::flushes::Flushes;
use self::inspector::Inspector;
use self::sweeps::Sweeps;
use crate::final_flush::Debt;
use crate::plan::Flush;
use crate::setup::{OuterSupervisor, Setup};

/// What the supervisor has done.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub flushes_skipped: u64,
    pub flushes_kept: u64,
    pub debt: Debt,
    pub sweeps_shortened: BTreeMap<String, u64>,
}

/// The tally, shared with the supervisor's thread. Flushes are skipped only while it is open.
#[derive(Clone)]
pub(crate) struct Ledger(Arc<Mutex<Option<Tally>>>);

impl Ledger {
    pub fn open() -> Self {
        Self(Arc::new(Mutex::new(Some(Tally::default()))))
    }

    /// From now on every flush is real, so the debt returned is complete.
    pub fn close(&self) -> Tally {
        self.lock().take().unwrap_or_default()
    }

    /// Makes an entry, unless the ledger is closed.
    fn record(&self, entry: impl FnOnce(&mut Tally)) -> bool {
        self.lock().as_mut().map(entry).is_some()
    }

    fn is_open(&self) -> bool {
        self.lock().is_some()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Tally>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Supervisor {
    inspector: Inspector,
    flushes: Flushes,
    sweeps: Sweeps,
    ledger: Ledger,
    description: OuterSupervisor,
}

/// Starts a thread that serves `listener` for as long as any process is under its filter.
pub(crate) fn start(listener: OwnedFd, setup: &Setup, ledger: Ledger) -> io::Result<()> {
    let inspector = Inspector::new(Listener::new(listener))?;
    let supervisor = Supervisor {
        flushes: Flushes::new(inspector.procfs(), &setup.keep_flush)?,
        sweeps: Sweeps::new(&setup.sweepers),
        description: OuterSupervisor {
            defers: setup.flush == Flush::Defer,
            keep_flush: setup.keep_flush.iter().map(Into::into).collect(),
            sweepers: setup.sweepers.clone(),
        },
        inspector,
        ledger,
    };
    std::thread::Builder::new().spawn(|| supervisor.serve()).map(drop)
}

impl Supervisor {
    fn serve(mut self) {
        while let Ok(Some(trapped)) = self.inspector.listener().receive() {
            let answer = match trapped.call {
                Call::Syncfs if is_question(&trapped) => self.describe(&trapped),
                Call::Getrlimit | Call::Setrlimit | Call::Prlimit => {
                    self.sweeps.answer(&trapped, &self.inspector, &self.ledger)
                }
                _ => self.flushes.answer(&trapped, &mut self.inspector, &self.ledger),
            };
            self.inspector.listener().answer(&trapped, answer.unwrap_or(Answer::Proceed));
        }
    }

    fn describe(&mut self, trapped: &Trapped) -> io::Result<Answer> {
        self.description.defers &= self.ledger.is_open();
        let text = serde_json::to_vec(&self.description)?;
        let [_, _, address, room, ..] = trapped.arguments;
        if text.len() as u64 > room {
            return Ok(Answer::Proceed);
        }
        self.inspector.memory(trapped)?.write(address, &text)?;
        Ok(Answer::Return(text.len() as i64))
    }
}

fn is_question(trapped: &Trapped) -> bool {
    trapped.arguments[0] as i32 == -1 && trapped.arguments[1] == QUESTION
}
