//! Making up a job as a stream of events, for the tests of the analysis and of each cost.

use std::path::{Path, PathBuf};

use unladen_job::Plan;

use crate::analysis::{Analysis, Outcome};
use crate::costs::{Costs, Host, Job};
use crate::event::*;
use crate::finding::Finding;
use crate::manager::Manager;
use crate::program::Program;
use crate::time::{Cores, TimeKind, by_kind};
use crate::timeline::Drawing;

const TICK: f64 = 0.01;
const CPUS: usize = 2;
const MADE_BY_JOB: &str = "/w/dist/own.whl";
/// The job is in `/w`.
const FILES: [&str; 8] = [
    MADE_BY_JOB,
    "/w/package-lock.json",
    "/w/requirements.txt",
    "/w/a.yml",
    "/w/lib/setup.py",
    "/w/lists/test",
    "/w/venv/pyvenv.cfg",
    "/w/root/src/debian/control",
];

/// The job's first process is 1.
pub(crate) struct Story {
    analysis: Analysis<Costs>,
    time: f64,
    last_process: ProcessId,
    /// Each sample starts as a copy of this.
    pub sample: Sample,
    pub is_exact: bool,
    pub allows_remedies: bool,
    pub records_arguments: bool,
}

pub(crate) struct Told {
    pub outcome: Outcome<()>,
    pub findings: Vec<Finding>,
    pub run: Option<String>,
    pub saving: f64,
}

struct AnyHost(bool);

impl Host for AnyHost {
    fn allows(&self, _: &Plan) -> bool {
        self.0
    }

    fn lasting_directory(&self, directory: &Path) -> Option<PathBuf> {
        Some(if directory == MADE_BY_JOB { "/w".into() } else { directory.into() })
    }

    fn has_file(&self, path: &Path) -> bool {
        FILES.iter().any(|file| path == Path::new(file))
    }

    fn has_user_namespaces(&self) -> bool {
        self.0
    }

    fn has_native_rootwrap(&self) -> bool {
        self.0
    }
}

/// A thread that has run for long, with no files open.
pub(crate) fn thread(process: ProcessId, state: State) -> Observation {
    let usage = Usage { cpu_seconds: 1.0, ..Usage::default() };
    Observation { process, thread: process, state, usage, files: Some(OpenFiles::default()) }
}

pub(crate) fn running(process: ProcessId) -> Observation {
    thread(process, State::Running)
}

pub(crate) fn writing(process: ProcessId, path: &str) -> Observation {
    let files = Some(OpenFiles { writing: vec![path.into()], ..OpenFiles::default() });
    Observation { files, ..running(process) }
}

pub(crate) fn waiting(process: ProcessId, wait: Wait, since: f64) -> Observation {
    thread(process, State::Waiting { wait, since })
}

pub(crate) fn flushing(process: ProcessId, manner: Manner) -> Observation {
    let is_deferrable = manner == Manner::File;
    let flush =
        Flush { manner, directory: Some("/data".into()), is_deferrable, ..Flush::default() };
    thread(process, State::Flushing(flush))
}

impl Story {
    pub fn of(line: &str) -> Self {
        let analysis = Analysis::new("job".into(), CPUS, Some(Drawing::new(false)), Costs::new());
        let sample = Sample::default();
        let mut story = Self {
            analysis,
            time: 0.0,
            last_process: 0,
            sample,
            is_exact: true,
            allows_remedies: true,
            records_arguments: false,
        };
        story.spawn(0, line);
        story
    }

    fn tell(&mut self, what: What) {
        self.analysis.record(Event { time: self.time, what });
    }

    pub fn spawn(&mut self, parent: ProcessId, line: &str) -> ProcessId {
        self.last_process += 1;
        let process = self.last_process;
        self.tell(What::Started { process, parent });
        self.execute(process, line);
        process
    }

    /// After `chroot root`, it is what that has executed.
    pub fn execute(&mut self, process: ProcessId, line: &str) {
        let inner = line.strip_prefix("chroot root ");
        let words = inner.unwrap_or(line).split(' ').map(Vec::from).collect();
        let chroot = inner.map(|_| PathBuf::from("/w/root"));
        let program = Program::of_command(words, |word| word != b"x");
        let program = Program { directory: chroot.clone(), chroot, ..program };
        self.tell(What::Executed { process, program });
    }

    pub fn exit(&mut self, process: ProcessId) {
        self.tell(What::Exited { process });
    }

    pub fn did(&mut self, process: ProcessId, action: Action, seconds: f64) {
        self.time += seconds;
        self.tell(What::Did { process, action });
    }

    pub fn spend(&mut self, seconds: f64, threads: &[Observation]) {
        for _ in 0..(seconds / TICK).round() as usize {
            self.time += TICK;
            self.tell(What::Sampled(Sample { threads: threads.into(), ..self.sample.clone() }));
        }
    }

    /// Has a child of `parent` compute for so long, and end.
    pub fn run(&mut self, parent: ProcessId, line: &str, seconds: f64) {
        let process = self.spawn(parent, line);
        self.spend(seconds, &[running(process)]);
        self.exit(process);
    }

    pub fn end(self) -> Told {
        let Outcome { time, phases, timeline, counts, follower } = self.analysis.finish(self.time);
        let job = Job {
            line: "./job".into(),
            records_arguments: self.records_arguments,
            directory: "/w".into(),
            user: None,
            seconds: self.time,
            time: by_kind(&time),
            cores: Cores { available: CPUS as f64, used: counts.cpu_seconds / self.time },
            cpus: CPUS,
            quota: Some(0.5),
            manager: Manager::Docker,
            is_exact: self.is_exact,
            call_cost: CallCost { plain: 0.1e-6, added: 0.3e-6 },
            unwritten_bytes: 0,
            host: &AnyHost(self.allows_remedies),
        };
        let mut findings = follower.findings(&job);
        let prescription = crate::prescription::prescribe(&findings, &job);
        crate::prescription::shorten(&mut findings);
        let outcome = Outcome { time, phases, timeline, counts, follower: () };
        Told { outcome, findings, run: prescription.run, saving: prescription.saving }
    }
}

pub(crate) fn rounded(seconds: f64) -> f64 {
    (seconds * 100.0).round() / 100.0
}

impl Told {
    pub fn time(&self, kind: TimeKind, program: &str) -> f64 {
        let shares = self.outcome.time.iter();
        let own = shares.filter(|share| {
            share.kind == kind && share.program.as_deref().unwrap_or("") == program
        });
        rounded(own.map(|share| share.seconds).sum())
    }

    /// Each finding of this kind, as `PROGRAM SECONDS saves SECONDS: REMEDY`.
    pub fn of(&self, kind: &str) -> Vec<String> {
        let describe = |finding: &Finding| {
            let cure =
                finding.likely_saving_seconds.map(|saving| format!(" saves {}", rounded(saving)));
            let remedy = finding.remedy.as_ref().map(|remedy| format!(": {remedy}"));
            let program = finding.program.as_deref().unwrap_or("-");
            let seconds = rounded(finding.seconds.unwrap());
            format!("{program} {seconds}{}{}", cure.unwrap_or_default(), remedy.unwrap_or_default())
        };
        self.findings.iter().filter(|finding| finding.kind == kind).map(describe).collect()
    }
}
