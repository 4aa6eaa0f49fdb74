//! Answering the calls that the job's filter traps.
//!
//! Whenever anything is in doubt the call proceeds, so the worst outcome is the job's own speed.
//! Flushes go to [`crate::flush`], questions about the open-files limit to `sweeps`, and calls that
//! a signal took away to `interruptions`.

mod filter;
mod interruptions;
mod sweeps;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use unladen_host::sync::Lock;
use unladen_host::{Context, Error};
use unladen_sys::flush::{CATCH_UP, QUESTION};
use unladen_sys::seccomp::{Answer, Call, Listener, Notification, Trapped};

use self::filter::WITHOUT_SUPERVISOR;
use self::interruptions::Interruptions;
use self::sweeps::Sweeps;
use crate::decision::{OuterSupervisor, Settings};
use crate::flush::{self, Backlog, Deferrer};
use crate::inspector::Inspector;
use crate::plan::Flush;
pub(crate) use filter::filter;

/// What the supervisor has done.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub flushes: flush::Outcome,
    pub sweeps_shortened: BTreeMap<String, u64>,
    /// Calls that a signal interrupted, and that were not made again.
    pub interrupted_calls: u64,
    pub notices: Vec<String>,
    pub errors: Vec<Error>,
}

pub(crate) struct Supervisor {
    listener: Arc<Listener>,
    backlog: Option<Arc<Backlog>>,
    pub interruptions: Interruptions,
    handlers: Mutex<Handlers>,
    /// Set once the listener has failed, after which the job cannot go on.
    failure: Mutex<Option<Error>>,
}

/// What one call at a time may use.
struct Handlers {
    inspector: Inspector,
    deferrer: Option<Deferrer>,
    sweeps: Sweeps,
    description: OuterSupervisor,
    /// The programs that tried to start a supervisor of their own.
    rivals: BTreeSet<String>,
}

impl Supervisor {
    /// Serves `listener`, on other threads, for as long as any process is under its filter.
    pub fn start(listener: OwnedFd, settings: &Settings) -> io::Result<Arc<Self>> {
        let listener = Arc::new(Listener::new(listener));
        let inspector = Inspector::new(listener.clone())?;
        let backlog = (settings.flush == Flush::Defer).then(Backlog::start).transpose()?;
        let deferrer = |backlog| Deferrer::new(inspector.procfs(), &settings.keep_flush, backlog);
        let handlers = Handlers {
            deferrer: backlog.clone().map(deferrer).transpose()?,
            inspector,
            sweeps: Sweeps::new(&settings.sweepers),
            description: OuterSupervisor {
                keep_flush: settings.keep_flush.iter().map(Into::into).collect(),
                sweepers: settings.sweepers.clone(),
                ..OuterSupervisor::default()
            },
            rivals: BTreeSet::new(),
        };
        let supervisor = Arc::new(Self {
            interruptions: Interruptions::new()?,
            listener,
            backlog,
            handlers: Mutex::new(handlers),
            failure: Mutex::default(),
        });
        // The scheduler lets a thread preempt the caller only if it has not just had its share of
        // the CPU, and of two threads one nearly always may. But every call then wakes both.
        for is_second in [false, true] {
            let supervisor = supervisor.clone();
            std::thread::Builder::new().spawn(move || {
                unladen_sys::scheduling::wake_promptly();
                if is_second {
                    supervisor.interruptions.wait_until_likely();
                }
                supervisor.serve();
            })?;
        }
        Ok(supervisor)
    }

    pub fn has_failed(&self) -> bool {
        self.failure.locked().is_some()
    }

    /// Makes the final flush. The job's daemons are still served, with real flushes.
    pub fn finish(&self) -> Summary {
        let flushes = self.backlog.as_deref().map(Backlog::finish).unwrap_or_default();
        let handlers = self.handlers.locked();
        let (interrupted_calls, notice) = self.interruptions.summary();
        let rivals = handlers.rivals.iter().map(|program| {
            format!(
                "{program} could not start a seccomp supervisor, since Linux allows only unladen's; \
                 if it needs one, {WITHOUT_SUPERVISOR}"
            )
        });
        Summary {
            flushes,
            sweeps_shortened: handlers.sweeps.shortened.clone(),
            interrupted_calls,
            notices: notice.into_iter().chain(rivals).collect(),
            errors: self.failure.locked().iter().cloned().collect(),
        }
    }

    fn serve(self: Arc<Self>) {
        loop {
            match self.listener.receive() {
                Ok(Notification::Trapped(trapped)) => self.handle(trapped),
                Ok(Notification::Withdrawn) => self.interruptions.call_withdrawn(),
                Ok(Notification::Deserted) => return,
                Err(cause) => return self.fail(cause),
            }
        }
    }

    fn handle(self: &Arc<Self>, trapped: Trapped) {
        self.interruptions.call_received(&trapped);
        let [first, mark, ..] = trapped.arguments;
        let answer = match trapped.call {
            Call::Syncfs if first as i32 == -1 && mark == QUESTION => self.describe(&trapped),
            Call::Syncfs if first as i32 == -1 && mark == CATCH_UP => {
                return self.after_catching_up(trapped, |failures| Answer::Return(failures as i64));
            }
            // A file that we hold would make these fail with EBUSY.
            Call::Mount | Call::Umount => {
                return self.after_catching_up(trapped, |_| Answer::Proceed);
            }
            Call::Fallocate if let Some(backlog) = &self.backlog => {
                let supervisor = self.clone();
                return backlog
                    .release_deleted(move || supervisor.answer(&trapped, Answer::Proceed));
            }
            Call::Ptrace => {
                let supervisor = self.clone();
                let proceed = move || supervisor.answer(&trapped, Answer::Proceed);
                return self.interruptions.release(Pid::from_raw((mark as i32).max(0)), proceed);
            }
            Call::Seccomp => self.note_rival(&trapped),
            Call::Getrlimit | Call::Setrlimit | Call::Prlimit => {
                let Handlers { sweeps, inspector, .. } = &mut *self.handlers.locked();
                sweeps.answer(&trapped, inspector)
            }
            _ => {
                let Handlers { deferrer, inspector, .. } = &mut *self.handlers.locked();
                Ok(deferrer.as_mut().map_or(Answer::Proceed, |d| d.answer(&trapped, inspector)))
            }
        };
        let supervisor = self.clone();
        let reply = move || supervisor.answer(&trapped, answer.unwrap_or(Answer::Proceed));
        self.interruptions.once_attached(trapped.thread, reply);
    }

    fn answer(&self, trapped: &Trapped, answer: Answer) {
        match self.listener.answer(trapped, answer) {
            Ok(true) => {}
            Ok(false) => self.interruptions.caller_left(),
            Err(cause) => self.fail(cause),
        }
    }

    /// Other calls are served meanwhile.
    fn after_catching_up(self: &Arc<Self>, trapped: Trapped, answer: fn(u64) -> Answer) {
        let supervisor = self.clone();
        let reply = move |failures| supervisor.answer(&trapped, answer(failures));
        match &self.backlog {
            Some(backlog) => backlog.catch_up(reply),
            None => reply(0),
        }
    }

    fn describe(&self, trapped: &Trapped) -> io::Result<Answer> {
        let Handlers { description, inspector, .. } = &mut *self.handlers.locked();
        description.defers = self.backlog.as_deref().is_some_and(Backlog::is_open);
        description.failed_flushes = self.backlog.as_deref().map(Backlog::failures);
        let text = serde_json::to_vec(description)?;
        let [_, _, address, room, ..] = trapped.arguments;
        if text.len() as u64 > room {
            return Ok(Answer::Proceed);
        }
        inspector.memory(trapped)?.write(address, &text)?;
        Ok(Answer::Return(text.len() as i64))
    }

    fn note_rival(&self, trapped: &Trapped) -> io::Result<Answer> {
        const MOST_NAMED: usize = 10;
        let Handlers { rivals, inspector, .. } = &mut *self.handlers.locked();
        // With no filter the call only asks whether the kernel knows the flag.
        if trapped.arguments[2] != 0 && rivals.len() < MOST_NAMED {
            rivals.insert(inspector.procfs().status(trapped.thread)?.text("Name").to_owned());
        }
        Ok(Answer::Proceed)
    }

    fn fail(&self, cause: io::Error) {
        let failure = Err::<(), _>(cause).advise(
            "the job was ended, since its supervisor could no longer answer its calls",
            format_args!("if that happens again, {WITHOUT_SUPERVISOR}"),
        );
        *self.failure.locked() = failure.err();
        self.interruptions.wake_keeper();
    }
}
