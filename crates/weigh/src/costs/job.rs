//! What a kind of cost is told about the whole job, when it comes to give its findings.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use unladen_job::{Flush, KNOWN_SWEEPERS, Nofile, Plan};

use crate::event::CallCost;
use crate::finding::{Cure, Finding};
use crate::manager::Manager;
use crate::shell;
use crate::time::{ByKind, Cores};

/// What the host allows, so that no remedy is offered that it forbids.
pub(crate) trait Host {
    fn allows(&self, plan: &Plan) -> bool;
    /// `directory`, or the nearest above it that was there before the job, unless that is the root.
    fn lasting_directory(&self, directory: &Path) -> Option<PathBuf>;
    /// A regular one, now that the job has ended.
    fn has_file(&self, path: &Path) -> bool;
    /// Whether it was there before the job.
    fn had_file(&self, path: &Path) -> bool {
        self.has_file(path) && self.lasting_directory(path).as_deref() == Some(path)
    }
    fn has_user_namespaces(&self) -> bool;
    fn has_native_rootwrap(&self) -> bool;
}

pub(crate) struct Job<'a> {
    /// For a shell, with what is not safe to record left out.
    pub line: String,
    pub records_arguments: bool,
    /// Where `line` was typed.
    pub directory: PathBuf,
    pub user: Option<&'a str>,
    pub seconds: f64,
    pub time: ByKind,
    pub cores: Cores,
    pub cpus: usize,
    /// In cores.
    pub quota: Option<f64>,
    pub manager: Manager,
    /// Whether every process and flush was recorded.
    pub is_exact: bool,
    pub call_cost: CallCost,
    /// What it left for the kernel to write, which a final flush has to wait for.
    pub unwritten_bytes: u64,
    pub host: &'a dyn Host,
}

impl Job<'_> {
    /// A finding with no remedy yet. Its count is left out unless it is exact.
    pub fn finding(
        &self,
        kind: &'static str,
        program: String,
        count: Option<u64>,
        seconds: f64,
    ) -> Finding {
        let count = count.filter(|_| self.is_exact);
        Finding {
            kind,
            program: Some(program),
            count,
            seconds: Some(seconds),
            ..Finding::default()
        }
    }

    /// The command line that runs this job under `plan`, if the host allows that.
    pub fn under(&self, plan: &Plan) -> Option<String> {
        self.under_with(plan, "")
    }

    /// The same, with `more` for a shell after its options.
    pub fn under_with(&self, plan: &Plan, more: &str) -> Option<String> {
        let plan = Plan { user: self.user.map(String::from), ..plan.clone() };
        let flags = plan.to_flags();
        let flags = flags.iter().map(|flag| match flag.as_bytes() {
            flag if flag.starts_with(b"--short-sweeps") => shell::quote(flag),
            flag => shell::line(flag.splitn(2, |&byte| byte == b'=')),
        });
        let line =
            format!("unladen run {}{more} -- {}", flags.collect::<Vec<_>>().join(" "), self.line);
        self.host.allows(&plan).then_some(line)
    }
}

pub(crate) fn plan_of<'a>(cures: impl IntoIterator<Item = &'a Cure>) -> Plan {
    let mut plan = Plan::default();
    for cure in cures {
        match cure {
            Cure::Defer => plan.flush = Some(Flush::Defer),
            Cure::LowerLimits => plan.nofile = Some(Nofile::Auto),
            Cure::ShortSweeps(name) => {
                let names = plan.short_sweeps.get_or_insert_default();
                if !KNOWN_SWEEPERS.contains(&name.as_str()) && !names.contains(name) {
                    names.push(name.clone());
                }
            }
        }
    }
    plan
}
