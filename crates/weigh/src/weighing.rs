//! What a weighing shows.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use serde::Serialize;
use unladen_job::{Nofile, Plan, Report};
use unladen_sys::signal;

use crate::analysis::{Analysis, Counts};
use crate::compare::Comparison;
use crate::costs::sweep::CONTAINER_LIMITS;
use crate::costs::{Costs, Job};
use crate::finding::Finding;
use crate::manager::Manager;
use crate::prescription::{prescribe, shorten};
use crate::program::as_title;
use crate::scale::{NewJob, Scale};
use crate::shell;
use crate::source::{Circumstances, Coverage, Source};
use crate::this_host::ThisHost;
use crate::time::{Cores, Phase, TimeShare, by_kind};
use crate::timeline::Timeline;
use crate::units::{number, seconds};

/// A slowdown of this part of the job's time is worth a notice.
const NOTICEABLE: f64 = 0.05;

/// What a job paid for. Serialised, it is the document that `unladen weigh --json` writes.
#[derive(Serialize)]
pub struct Weighing {
    schema: u32,
    /// The job's program and subcommand, or all of its words if those were asked for.
    pub command: String,
    exit: Exit,
    /// How it was watched.
    pub source: Source,
    /// Its wall-clock time.
    pub seconds: f64,
    /// How much of the machine it used.
    pub cores: Cores,
    /// How many processes it had, if the source can count them.
    pub processes: Option<u64>,
    /// The signals delivered to them.
    pub signals: Signals,
    /// All of `seconds`, the longest first.
    pub time: Vec<TimeShare>,
    /// In order.
    pub phases: Vec<Phase>,
    /// The greatest saving first.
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
    /// When each part of the time was spent.
    #[serde(skip)]
    pub timeline: Timeline,
    /// The job's line as remedies end with it, and as it was typed.
    #[serde(skip)]
    lines: [String; 2],
    /// `None` for a job that was running already.
    #[serde(skip)]
    pub(crate) launch: Option<Launched>,
}

/// All that a watch leaves.
pub(crate) struct Watched {
    pub analysis: Analysis<Costs>,
    pub circumstances: Circumstances,
    pub coverage: Coverage,
    pub unwritten_bytes: u64,
    pub notices: Vec<String>,
}

/// How the job ended, and what starting it again takes.
pub(crate) struct Launched {
    pub job: NewJob,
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

/// Counts of signals, if the source can count them. Those that a process ignores, or takes with
/// `signalfd` or `sigwait`, are never delivered.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Signals {
    /// All of them.
    pub total: Option<u64>,
    /// By name, such as `SIGCHLD`.
    pub by_name: Option<BTreeMap<String, u64>>,
    /// By the program that received them.
    pub by_program: Option<BTreeMap<String, u64>>,
}

impl Weighing {
    pub(crate) fn new(watched: Watched, scale: Scale, launch: Option<Launched>) -> Self {
        let Watched { analysis, circumstances, coverage, unwritten_bytes, mut notices } = watched;
        let Circumstances { source, cpus, call_cost, ref program, .. } = circumstances;
        let seconds = coverage.seconds.max(1e-6);
        let outcome = analysis.finish(seconds);
        let Counts { processes, cpu_seconds, .. } = outcome.counts;
        let available = circumstances.quota.map_or(cpus as f64, |quota| quota.min(cpus as f64));
        let typed = shell::line(&program.words);
        let job = Job {
            line: if scale.records_arguments { typed.clone() } else { program.safe_line() },
            records_arguments: scale.records_arguments,
            directory: launch
                .as_ref()
                .map_or(&program.directory, |launch| &launch.directory)
                .clone()
                .unwrap_or_default(),
            user: launch.as_ref().and_then(|launch| launch.job.user.as_deref()),
            seconds,
            time: by_kind(&outcome.time),
            cores: Cores { available, used: cpu_seconds / seconds },
            cpus,
            quota: coverage.quota.as_ref().map(|quota| quota.cores),
            manager: coverage
                .quota
                .as_ref()
                .map_or(Manager::Shell, |quota| Manager::of_group(&quota.directory)),
            is_exact: coverage.is_exact,
            call_cost,
            unwritten_bytes,
            host: &ThisHost::after(seconds, outcome.counts.has_run_setuid),
        };
        let mut findings = outcome.follower.findings(&job);
        let prescription = prescribe(&findings, &job);
        shorten(&mut findings);
        let status = launch.as_ref().map(|launch| launch.status);
        notices.extend(about_the_limit(&job, circumstances.open_files_limit, status));
        notices.extend(about_the_watch(&job, source, &coverage));
        Self {
            schema: 1,
            command: as_title(&job.line),
            exit: Exit {
                code: status.and_then(|status| status.code()),
                signal: status.and_then(|status| status.signal()),
            },
            source,
            seconds,
            cores: job.cores,
            processes: coverage.is_exact.then_some(processes),
            signals: if coverage.is_exact {
                Signals::new(outcome.counts)
            } else {
                Signals::default()
            },
            time: outcome.time,
            phases: outcome.phases,
            findings,
            plan: prescription.plan,
            run: prescription.run,
            likely_saving_seconds: prescription.saving,
            comparison: None,
            notices,
            timeline: outcome.timeline,
            lines: [job.line, typed],
            launch,
        }
    }

    /// How the job's main process ended, if we started it.
    pub fn status(&self) -> Option<ExitStatus> {
        self.launch.as_ref().map(|launch| launch.status)
    }

    /// Whether we started it, and it did not succeed.
    pub fn has_failed(&self) -> bool {
        self.status().is_some_and(|status| !status.success())
    }

    /// A remedy with the job's whole line in it, for a screen and not for a file.
    pub fn with_arguments(&self, remedy: &str) -> String {
        let [recorded, typed] = &self.lines;
        match remedy
            .strip_suffix(recorded)
            .filter(|start| self.launch.is_some() && start.ends_with(' '))
        {
            Some(start) => format!("{start}{typed}"),
            None => remedy.into(),
        }
    }

    /// Ends this process as the job ended, or as a verification did that failed.
    pub fn exit(&self) -> ! {
        match &self.launch {
            Some(launch) => launch.report.exit(),
            None => std::process::exit(0),
        }
    }
}

impl Signals {
    fn new(counts: Counts) -> Self {
        let by_name = counts.signals.iter().map(|(&number, &count)| (signal_name(number), count));
        Self {
            total: Some(counts.signals.values().sum()),
            by_name: Some(by_name.collect()),
            by_program: Some(counts.signalled.into_map()),
        }
    }
}

/// A table that is sized by such a limit takes gigabytes, and a loop up to it takes minutes.
fn about_the_limit(job: &Job<'_>, limit: u64, status: Option<ExitStatus>) -> Option<String> {
    let is_suspect = limit > CONTAINER_LIMITS[0] && status.is_none_or(|status| !status.success());
    let line = is_suspect
        .then(|| job.under(&Plan { nofile: Some(Nofile::Auto), ..Plan::default() }))??;
    Some(format!(
        "an open-files limit of {} makes some programs hang or run out of memory; try {line}",
        number(limit)
    ))
}

fn about_the_watch(job: &Job<'_>, source: Source, coverage: &Coverage) -> Vec<String> {
    let slowdown = coverage.calls as f64 * job.call_cost.added / job.cores.used.max(1.0);
    let notices = [
        (source == Source::Perf && !coverage.is_exact)
            .then(|| "perf events missed a part of this job, which had too many threads or events, or quick setuid programs, so there are no counts".into()),
        (slowdown > f64::max(job.seconds * NOTICEABLE, 0.05)).then(|| {
            format!("perf events added about {} to this job's many system calls; --source proc adds nothing", seconds(slowdown))
        }),
        coverage.has_passed_over_container.then(|| {
            "another Docker client was at work, so a container that may be this job's was left out; weigh it with --container".into()
        }),
    ];
    notices.into_iter().flatten().collect()
}

fn signal_name(number: i32) -> String {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
        STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = usize::try_from(number - 1).ok().and_then(|index| NAMES.split(' ').nth(index));
    name.map_or_else(|| format!("SIG{number}"), |name| format!("SIG{name}"))
}
