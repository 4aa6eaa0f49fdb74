//! Following a job with ptrace, from a process of its own.
//!
//! The tracer is no parent of the job, which is launched just as under `run`. It leaves the
//! caller's session, and stays for as long as any of the job lives, because a filtered call fails
//! without it.

mod calibration;
mod filter;
mod follower;
mod inspector;
mod netlink;
mod waiter;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::os::fd::{AsFd, AsRawFd};

use rustix::process::{PTracer, Pid, getpid, set_ptracer, setsid};
use rustix::thread::{CapabilitySet, capabilities, no_new_privs, set_no_new_privs};
use serde::{Deserialize, Serialize};
use unladen_host::channel::{Channel, fork_with_channel};
use unladen_host::procfs::Procfs;
use unladen_host::{Context, Error};
use unladen_sys::{descriptors, process, signal};

use self::follower::Follower;
use crate::analysis::{Recorder, Tally};
use crate::event::{Deed, ProcessId};

const ATTEMPT: &str = "cannot trace the job";
const NO_JOB: ProcessId = 0;

#[derive(Serialize, Deserialize)]
enum Message {
    /// The tracer has started, or has seized the job.
    Done,
    /// Comes with a pipe that carries the [`Tally`].
    Tally,
    Failed(Error),
}

/// The launcher's handle on the tracer.
pub(crate) struct Tracer {
    pid: Pid,
    channel: Channel<ProcessId, Message>,
}

impl Tracer {
    /// Fails if this host does not allow tracing.
    pub fn start(keeps_timeline: bool) -> Result<Self, Error> {
        let (pid, channel) = fork_with_channel(|launcher| {
            signal::block_all();
            let _ = setsid();
            process::rename(c"job-tracer");
            let _ = std::env::set_current_dir("/");
            descriptors::shed_and_finish(&[launcher.as_raw_fd()], || {
                if let Err(error) = serve(&launcher, keeps_timeline) {
                    launcher.send(&Message::Failed(error));
                }
            })
        })
        .context(ATTEMPT)?;
        let tracer = Self { pid, channel };
        tracer.await_done().map(|()| tracer)
    }

    /// Puts the calling process, and all that it starts, under the tracer.
    pub fn enlist(&self) -> Result<(), Error> {
        // Yama lets only ancestors trace unless told. Without Yama this fails.
        let _ = set_ptracer(PTracer::ProcessID(self.pid));
        self.channel.send(&getpid().as_raw_pid());
        self.await_done()?;
        install_filter(!has(CapabilitySet::SYS_ADMIN))
    }

    /// Waits for the end of the process that was enlisted.
    pub fn finish(self) -> Result<Tally, Error> {
        // If the job was killed before it could enlist, the tracer is still waiting for it.
        self.channel.send(&NO_JOB);
        loop {
            match self.channel.receive_with() {
                Some((Message::Done, _)) => {}
                Some((Message::Tally, Some(file))) => {
                    return serde_json::from_reader(BufReader::new(File::from(file)))
                        .context("cannot read the trace");
                }
                Some((Message::Failed(error), _)) => return Err(error),
                _ => return lost(),
            }
        }
    }

    fn await_done(&self) -> Result<(), Error> {
        match self.channel.receive() {
            Some(Message::Done) => Ok(()),
            Some(Message::Failed(error)) => Err(error),
            _ => lost(),
        }
    }
}

/// Whether sudo and other setuid programs work in a traced job.
pub(crate) fn lets_setuid_work() -> bool {
    has(CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_PTRACE) && no_new_privs() == Ok(false)
}

pub(crate) fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn has(wanted: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|held| held.effective.contains(wanted))
}

fn lost<T>() -> Result<T, Error> {
    Err("the tracer was killed, and what it traced with it").advise(
        ATTEMPT,
        "if the job does not kill every process, look for the out-of-memory killer, a limit on CPU \
         time, or a seccomp profile that forbids ptrace",
    )
}

fn install_filter(gives_up_privileges: bool) -> Result<(), Error> {
    if gives_up_privileges {
        set_no_new_privs(true).context("cannot set no_new_privs")?;
    }
    let installed = filter::filter().install().map(drop);
    installed.advise("cannot install the seccomp filter", "allow the seccomp call")
}

fn seize(follower: &mut Follower, process: Pid) -> Result<(), Error> {
    follower.seize(process).or_else(|cause| Err(cause).advise(ATTEMPT, how_to_allow_tracing()))
}

fn how_to_allow_tracing() -> &'static str {
    let status = Procfs::open().and_then(|procfs| procfs.status("self"));
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match yama.trim() {
        _ if status.is_ok_and(|status| status.numbers("TracerPid").any(|tracer| tracer != 0)) => {
            "it is traced already, so start unladen outside strace, gdb or another weigh"
        }
        "2" if !has(CapabilitySet::SYS_PTRACE) => {
            "run unladen as root, or set the sysctl kernel.yama.ptrace_scope to 1"
        }
        "3" => "the sysctl kernel.yama.ptrace_scope is 3, so set it to 1 for the next boot",
        _ => {
            "allow the ptrace call: docker run --cap-add SYS_PTRACE, ptrace in the seccomp or \
             AppArmor profile, SystemCallFilter=@debug, or setsebool deny_ptrace off"
        }
    }
}

fn serve(launcher: &Channel<Message, ProcessId>, keeps_timeline: bool) -> Result<(), Error> {
    let mut follower = Follower::new()
        .advise(ATTEMPT, "it needs this PID namespace's /proc, and a few descriptors")?;
    let mut recorder = Recorder::new(calibration::calibrate(&mut follower)?, keeps_timeline);
    follower.checks_privilege = !lets_setuid_work();
    launcher.send(&Message::Done);
    if let Some(job) = launcher.receive().and_then(Pid::from_raw) {
        seize(&mut follower, job)?;
        launcher.send(&Message::Done);
        record(&mut follower, &mut recorder, job.as_raw_pid());
    }
    let sent = send(launcher, &recorder.finish(follower.now()));
    if let Err(error) = sent.context("cannot hand over the trace") {
        launcher.send(&Message::Failed(error));
    }
    while follower.next_events().is_some() {}
    Ok(())
}

/// Returns when `job` has ended.
fn record(follower: &mut Follower, recorder: &mut Recorder, job: ProcessId) {
    let mut has_ended = false;
    while !has_ended {
        let Some(events) = follower.next_events() else { return };
        for event in events {
            has_ended |= event.process == job && matches!(event.deed, Deed::Exited { .. });
            recorder.record(event);
        }
        if has_ended || recorder.is_full() {
            follower.census().for_each(|event| recorder.record(event));
        }
        if !has_ended && recorder.is_full() {
            recorder.settle(follower.now());
        }
    }
}

fn send(launcher: &Channel<Message, ProcessId>, tally: &Tally) -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    launcher.send_with(&Message::Tally, Some(reader.as_fd()))?;
    drop(reader);
    let mut writer = BufWriter::new(writer);
    serde_json::to_writer(&mut writer, tally)?;
    writer.flush()
}
