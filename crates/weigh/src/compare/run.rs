//! One run of one side, in processes of its own.
//!
//! ```text
//! compare      reads the output, and the messages of those below
//! └ runner     covers the scratch directories with fresh copies, then starts each of these in turn
//!   ├ launch   of --prepare
//!   └ launch   of the job, or of the plan's own launch
//! ```
//!
//! Each launch gives its command a process group, so `kill 0` there ends nothing of ours.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Signal, WaitOptions, set_parent_process_death_signal, waitpid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use serde::{Deserialize, Serialize};
use unladen_host::channel::{Channel, fork_with_channel, wait_for_input};
use unladen_host::{Context, Error};
use unladen_job::{Launch, Plan, PrivateCopies, Work, run_in_own_group, shell_command};

const ATTEMPT: &str = "cannot start a run";
const REMEMBERED_BYTES: usize = 4096;

pub(super) struct Run<'a> {
    /// Its scratch directories are copied, for either side.
    pub whole_plan: &'a Plan,
    /// What this side gets.
    pub plan: &'a Plan,
    pub prepare: Option<&'a OsString>,
    pub command: &'a [OsString],
    pub show_output: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Stage {
    Prepare,
    Job,
}

/// How the last stage that was started ended.
pub(super) struct Outcome {
    pub stage: Stage,
    pub status: ExitStatus,
    pub work: Work,
    pub afterwards: Afterwards,
    /// Empty if the output was shown.
    pub last_output: String,
}

/// What the plan's launch had to say after the job.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Afterwards {
    pub notices: Vec<String>,
    pub errors: Vec<Error>,
    /// Why each set-up that ran had to.
    pub misses: Vec<String>,
    /// The job's alone, without the launch's.
    work: Option<Work>,
}

#[derive(Serialize, Deserialize)]
enum Message {
    Afterwards(Afterwards),
    Ended { stage: Stage, wait_status: i32, work: Work },
    Failed(Error),
}

type Line = Channel<Message, ()>;

impl Run<'_> {
    /// Calls `tick` about once a second. Needs a process with one thread.
    pub fn make(&self, tick: impl FnMut()) -> Result<Outcome, Error> {
        let (output, input) = io::pipe().context(ATTEMPT)?;
        let (runner, line) = fork_with_channel(|line| {
            if let Err(error) = self.redirect(input.into()).and_then(|()| self.run_stages(&line)) {
                line.send(&Message::Failed(error));
            }
        })
        .context(ATTEMPT)?;
        let outcome = collect(&line, output, tick);
        let _ = waitpid(Some(runner), WaitOptions::empty());
        outcome
    }

    /// Output is shown on standard error or not at all, since standard output may be carrying JSON.
    fn redirect(&self, pipe: OwnedFd) -> Result<(), Error> {
        dup2_stdin(File::open("/dev/null").context(ATTEMPT)?).context(ATTEMPT)?;
        if !self.show_output {
            dup2_stderr(pipe).context(ATTEMPT)?;
        }
        dup2_stdout(io::stderr()).context(ATTEMPT)
    }

    fn run_stages(&self, line: &Line) -> Result<(), Error> {
        set_parent_process_death_signal(Some(Signal::TERM)).context(ATTEMPT)?;
        let mut copied = self.whole_plan.clone();
        // The plan's own scratch protects `/`, and overlays stack only two deep.
        if self.prepare.is_none() && self.plan.keep.is_empty() {
            copied
                .scratch
                .retain(|scratch| !(scratch.is_root() && self.plan.scratch.contains(scratch)));
        }
        let _copies = PrivateCopies::enter(&copied)?;
        if let Some(script) = self.prepare {
            let command = shell_command(script);
            if !stage(Stage::Prepare, line, &|| launch(&Plan::default(), &command, line))? {
                return Ok(());
            }
        }
        // Otherwise a run's flushes would pay for the writes of the one before, and for the copies.
        unladen_sys::flush::everything();
        stage(Stage::Job, line, &|| launch(self.plan, self.command, line)).map(drop)
    }
}

/// Says whether it succeeded.
fn stage(stage: Stage, line: &Line, body: &dyn Fn() -> Error) -> Result<bool, Error> {
    let (status, work) = run_in_own_group(body)?;
    line.send(&Message::Ended { stage, wait_status: status.into_raw(), work });
    Ok(status.success())
}

/// Does what `unladen run` does, and so returns only if the command cannot start.
fn launch(plan: &Plan, command: &[OsString], line: &Line) -> Error {
    match Launch::prepare(plan).and_then(|launch| launch.run(command)) {
        Ok(report) => {
            let notices = report.notices().into();
            let errors = report.errors().into();
            line.send(&Message::Afterwards(Afterwards {
                notices,
                errors,
                misses: report.setups().iter().filter_map(|setup| setup.reason.clone()).collect(),
                work: Some(report.work()),
            }));
            report.exit()
        }
        Err(error) => error,
    }
}

/// Listens until the runner has gone. A daemon may hold the output open for good.
fn collect(
    line: &Channel<(), Message>,
    output: PipeReader,
    mut tick: impl FnMut(),
) -> Result<Outcome, Error> {
    let mut tail = Tail { output: Some(output), bytes: VecDeque::new() };
    let mut afterwards = Afterwards::default();
    let mut ended = Err("it was killed").context("a run was lost");
    loop {
        let sources = [Some(line.as_fd()), tail.output.as_ref().map(AsFd::as_fd)];
        wait_for_input(
            &Vec::from_iter(sources.into_iter().flatten()),
            Some(Duration::from_secs(1)),
        );
        tick();
        tail.read_some();
        if !line.is_ready(Duration::ZERO) {
            continue;
        }
        match line.receive() {
            Some(Message::Afterwards(said)) => afterwards = said,
            Some(Message::Ended { stage, wait_status, work }) => {
                ended = Ok((stage, wait_status, work))
            }
            Some(Message::Failed(error)) => ended = Err(error),
            None => break,
        }
    }
    tail.read_some();
    let (stage, wait_status, whole) = ended?;
    Ok(Outcome {
        stage,
        status: ExitStatus::from_raw(wait_status),
        work: Work { seconds: whole.seconds, ..afterwards.work.unwrap_or(whole) },
        afterwards,
        last_output: String::from_utf8_lossy(tail.bytes.make_contiguous()).into_owned(),
    })
}

/// The end of a run's output.
struct Tail {
    output: Option<PipeReader>,
    bytes: VecDeque<u8>,
}

impl Tail {
    /// Takes all that a pipe of the usual size can hold, and does not wait.
    fn read_some(&mut self) {
        let is_ready =
            |output: &&PipeReader| wait_for_input(&[output.as_fd()], Some(Duration::ZERO));
        let Some(mut output) = self.output.as_ref().filter(is_ready) else { return };
        let mut buffer = [0; 64 << 10];
        match output.read(&mut buffer) {
            Ok(length @ 1..) => {
                self.bytes.extend(&buffer[length.saturating_sub(REMEMBERED_BYTES)..length])
            }
            _ => self.output = None,
        }
        self.bytes.drain(..self.bytes.len().saturating_sub(REMEMBERED_BYTES));
    }
}
