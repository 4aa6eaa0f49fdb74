//! A process in a user namespace of its own, which signals itself on request.

use std::os::fd::AsRawFd;
use std::time::Instant;

use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getrlimit, setrlimit, waitpid};
use serde::{Deserialize, Serialize};
use unladen_host::channel::{Channel, fork_with_channel};
use unladen_host::procfs::Procfs;
use unladen_host::{Context, Error};
use unladen_job::{Launch, OwnerUids, Plan, enter_own_accounting};
use unladen_sys::process::{Namespace, unshare};
use unladen_sys::{descriptors, signal};

const ATTEMPT: &str = "cannot start a container to count signals in";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    Shared,
    Separate,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    /// Send and take one after another.
    SignalFor {
        seconds: f64,
    },
    /// Send, and leave them pending.
    Queue {
        most: u64,
    },
    End,
}

pub(super) struct Container {
    pid: Pid,
    channel: Channel<Task, Result<u64, Error>>,
}

impl Container {
    /// With `room`, its limit is that many more than this user has pending now.
    pub fn start(owner: Owner, room: Option<u64>) -> Result<Self, Error> {
        let (pid, channel) = fork_with_channel(|doctor: Channel<_, Task>| {
            descriptors::shed_and_finish(&[doctor.as_raw_fd()], || {
                doctor.send(&set_up(owner, room).map(|()| 0));
                while let Some(sent) = doctor.receive().and_then(perform) {
                    doctor.send(&Ok(sent));
                }
            })
        })
        .context(ATTEMPT)?;
        let container = Self { pid, channel };
        container.finish().map(|_| container)
    }

    pub fn begin(&self, task: Task) {
        self.channel.send(&task);
    }

    /// How many signals it sent.
    pub fn finish(&self) -> Result<u64, Error> {
        self.channel.receive().ok_or("it was killed").context(ATTEMPT)?
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.begin(Task::End);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

fn set_up(owner: Owner, room: Option<u64>) -> Result<(), Error> {
    signal::block_all();
    if let Some(room) = room {
        let status = Procfs::open().and_then(|procfs| procfs.status("self")).context(ATTEMPT)?;
        let pending = status.text("SigQ").split('/').next().and_then(|count| count.parse().ok());
        let limits = Rlimit {
            current: Some(room + pending.unwrap_or(0)),
            ..getrlimit(Resource::Sigpending)
        };
        setrlimit(Resource::Sigpending, limits).advise(ATTEMPT, "raise ulimit -i")?;
    }
    if owner == Owner::Shared {
        // Where this is not allowed, plain processes of one user share the same counter.
        let _ = unshare(Namespace::User);
        return Ok(());
    }
    let plan = Plan { own_accounting: true, ..Plan::default() };
    Launch::prepare(&plan).and_then(|_| enter_own_accounting(OwnerUids::default()))
}

fn perform(task: Task) -> Option<u64> {
    let number = libc::SIGRTMIN();
    match task {
        Task::SignalFor { seconds } => {
            let started = Instant::now();
            let mut sent = 0;
            while started.elapsed().as_secs_f64() < seconds {
                sent += (0..32)
                    .filter(|_| signal::queue_for_self(number) && signal::take_pending(number))
                    .count();
            }
            Some(sent as u64)
        }
        Task::Queue { most } => {
            Some((0..most).take_while(|_| signal::queue_for_self(number)).count() as u64)
        }
        Task::End => None,
    }
}
