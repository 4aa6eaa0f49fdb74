//! Weighing a job: one traced run, and what it shows.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use serde::Serialize;
use unladen_host::{Context, Error};
use unladen_job::{Launch, Plan, Report, has_outer_run, run_in_own_group, shell_command};
use unladen_sys::{flush, signal};

use crate::analysis::Tally;
use crate::compare::Comparison;
use crate::finding::Finding;
use crate::remedies::{Job, prescribe};
use crate::timeline::Timeline;
use crate::tracer::{self, Tracer};

/// At this many signals a second, their stops are a tenth of the job's time or more.
const SIGNAL_STORM: f64 = 5000.0;

/// A job to weigh, and how.
#[derive(Clone, Debug)]
pub struct Scale {
    /// The job.
    pub command: Vec<OsString>,
    /// `USER` or `USER:GROUP` to run the job as.
    pub user: Option<String>,
    /// Leave `HOME`, `USER` and `LOGNAME` as they are for that user.
    pub keeps_environment: bool,
    /// A shell command to run, unweighed, before every run of the job.
    pub prepare: Option<OsString>,
    /// Fill in [`Weighing::timeline`], which takes memory.
    pub keep_timeline: bool,
}

/// What a job paid for. Serialised, it is the document that `unladen weigh --json` writes.
#[derive(Serialize)]
pub struct Weighing {
    schema: u32,
    /// The job, quoted for a shell.
    pub command: String,
    exit: Exit,
    /// The job's wall-clock time, with the cost of tracing.
    pub seconds: f64,
    /// How many processes it had.
    pub processes: u64,
    /// The signals delivered to them.
    pub signals: Signals,
    /// Costliest first.
    pub findings: Vec<Finding>,
    /// The options that are worth applying, which may be none.
    #[serde(skip)]
    pub plan: Plan,
    /// The command line that applies the plan. `None` if it has nothing to gain.
    pub run: Option<String>,
    /// An estimate of the wall-clock time that the plan saves.
    pub likely_saving_seconds: f64,
    /// What [`verify`](Self::verify) measured.
    pub comparison: Option<Comparison>,
    /// What the user should hear about this run.
    pub notices: Vec<String>,
    /// Empty unless the [`Scale`] asked for it.
    #[serde(skip)]
    pub timeline: Timeline,
    #[serde(skip)]
    pub(crate) launch: Launched,
}

/// How the job ended, and what starting it again takes.
pub(crate) struct Launched {
    pub scale: Scale,
    pub status: ExitStatus,
    /// The job's, or that of the verification after it.
    pub report: Report,
    pub signals: signal::Inherited,
    pub directory: Option<PathBuf>,
}

#[derive(Serialize)]
struct Exit {
    code: Option<i32>,
    signal: Option<i32>,
}

/// Counts of signals. Those that a process takes with `signalfd` or `sigwait` are not seen.
#[derive(Clone, Debug, Serialize)]
pub struct Signals {
    /// All of them.
    pub total: u64,
    /// By name, such as `SIGCHLD`.
    pub by_name: BTreeMap<String, u64>,
    /// By the program that received them.
    pub by_program: BTreeMap<String, u64>,
}

impl Scale {
    /// A scale that changes nothing about the job.
    pub fn new(command: Vec<OsString>) -> Self {
        Self { command, user: None, keeps_environment: false, prepare: None, keep_timeline: false }
    }

    /// What the user should hear before the job starts.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        if !tracer::lets_setuid_work() {
            notices.push(
                "sudo and setuid programs cannot gain privilege in a job traced here; if they must, \
                 run unladen as root with --user (in Docker, with --cap-add SYS_ADMIN --cap-add \
                 SYS_PTRACE)"
                    .into(),
            );
        }
        if has_outer_run() {
            notices
                .push("an outer run's plan applies to this job, and hides what it removes".into());
        }
        notices
    }

    /// Runs the job to its end. Like a [`Launch`], this takes the whole process over.
    pub fn weigh(self) -> Result<Weighing, Error> {
        let mut plan = Plan::default();
        plan.user.clone_from(&self.user);
        plan.keeps_environment = self.keeps_environment;
        let launch = Launch::prepare(&plan)?;
        let signals = signal::current();
        let directory = std::env::current_dir().ok();
        let tracer = Tracer::start(self.keep_timeline)?;
        if let Some(script) = &self.prepare {
            prepare(script, signals)?;
        }
        let unwritten_before = unwritten_bytes();
        let report = launch.supervise_with(&self.command, &|| tracer.enlist())?;
        let unwritten = unwritten_bytes().saturating_sub(unwritten_before);
        let launched =
            Launched { scale: self, status: report.status(), report, signals, directory };
        Ok(Weighing::new(tracer.finish()?, unwritten, launched))
    }
}

fn prepare(script: &OsString, signals: signal::Inherited) -> Result<(), Error> {
    signal::make_children_waitable();
    let command = shell_command(script);
    let (status, _) = run_in_own_group(&|| {
        let _ = std::fs::File::open("/dev/null").map(rustix::stdio::dup2_stdin);
        let _ = rustix::stdio::dup2_stdout(std::io::stderr());
        match Launch::prepare(&Plan::default()).and_then(|launch| launch.run(&command)) {
            Ok(report) => report.exit(),
            Err(error) => error,
        }
    })?;
    signals.restore();
    if !status.success() {
        return Err("the job was not started").context(format_args!("--prepare failed ({status})"));
    }
    // Otherwise the job's first flush would pay for those writes.
    flush::everything();
    Ok(())
}

/// The data that is in this machine's memory and not yet on its disks.
fn unwritten_bytes() -> u64 {
    let text = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let lines = text
        .lines()
        .filter_map(|line| line.strip_prefix("Dirty:").or(line.strip_prefix("Writeback:")));
    lines.filter_map(|rest| rest.split_whitespace().next()?.parse::<u64>().ok()).sum::<u64>() << 10
}

impl Weighing {
    fn new(tally: Tally, unwritten_bytes: u64, launch: Launched) -> Self {
        let command = &launch.scale.command;
        let user = launch.scale.user.as_deref();
        let job = Job { command, user, seconds: tally.seconds, unwritten_bytes };
        let notices = notices(&tally);
        let prescription = prescribe(tally.causes, &job);
        let status = launch.status;
        Self {
            schema: 1,
            command: job.line(),
            exit: Exit { code: status.code(), signal: status.signal() },
            seconds: tally.seconds,
            processes: tally.processes,
            signals: Signals {
                total: tally.signals.values().sum(),
                by_name: tally.signals.iter().map(|(&n, &count)| (signal_name(n), count)).collect(),
                by_program: tally.signalled,
            },
            findings: prescription.findings,
            run: prescription.plan.as_ref().map(|plan| job.under(plan)),
            plan: prescription.plan.unwrap_or_default(),
            likely_saving_seconds: prescription.saving,
            comparison: None,
            notices,
            timeline: tally.timeline,
            launch,
        }
    }

    /// How the job's main process ended.
    pub fn status(&self) -> ExitStatus {
        self.launch.status
    }

    /// Ends this process as the job ended, or as a verification did that failed.
    pub fn exit(&self) -> ! {
        self.launch.report.exit()
    }
}

fn notices(tally: &Tally) -> Vec<String> {
    let mut notices = Vec::new();
    let listed = |names: &std::collections::BTreeSet<_>| Vec::from_iter(names.clone()).join(", ");
    if !tally.missed_privilege.is_empty() {
        let names: String = listed(&tally.missed_privilege);
        notices.push(format!("these setuid programs ran without their privilege: {names}"));
    }
    if !tally.failed_to_trace.is_empty() {
        let names = listed(&tally.failed_to_trace);
        notices
            .push(format!("a process can have only one tracer, so these could not trace: {names}"));
    }
    let signals: u64 = tally.signals.values().sum();
    if signals as f64 > SIGNAL_STORM * tally.seconds.max(0.1) {
        notices.push(
            "each signal stops for the tracer, so this run was slower than the job is".into(),
        );
    }
    notices
}

fn signal_name(number: i32) -> String {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
        STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = usize::try_from(number - 1).ok().and_then(|index| NAMES.split(' ').nth(index));
    name.map_or_else(|| format!("SIG{number}"), |name| format!("SIG{name}"))
}
