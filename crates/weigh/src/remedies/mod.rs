//! From what each cause has cost to findings, and to the plan that is worth running. No I/O.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use unladen_job::{Flush, KNOWN_SWEEPERS, Nofile, Plan};

use crate::analysis::{Bound, Cause, DISK_BYTES_PER_SECOND, Nature, Style};
use crate::event::SweepCall;
use crate::finding::{AtLimit, Finding, Kind};
use crate::shell;
use crate::units::{number, seconds};

/// The open-files limits of Docker, and of a runtime with `LimitNOFILE=infinity`.
pub(crate) const CONTAINER_LIMITS: [u64; 2] = [1_048_576, 1_073_741_816];

pub(crate) const ROOTWRAP_ADVICE: &str = "this puts a native wrapper in its place, which reads the \
    same filters; try unladen rootwrap check first";
/// With its advice.
pub(crate) const SUDO_REMEDY: (&str, &str) = (
    "echo 'Set probe_interfaces false' | sudo tee -a /etc/sudo.conf",
    "sudoers rules that name a host by its address or network then stop matching",
);

/// What it costs to start a supervised run.
const LAUNCH_SECONDS: f64 = 0.006;
/// A smaller part of the job's time is too little for `compare` to show.
const SMALLEST_GAIN: f64 = 0.02;

const MOST_FINDINGS: usize = 100;
const MOST_DIRECTORIES: usize = 5;

pub(crate) struct Job<'a> {
    pub command: &'a [OsString],
    pub user: Option<&'a str>,
    pub seconds: f64,
    /// What it left for the kernel to write, which a final flush has to wait for.
    pub unwritten_bytes: u64,
}

pub(crate) struct Prescription {
    pub findings: Vec<Finding>,
    /// `None` if no option is worth its cost.
    pub plan: Option<Plan>,
    pub saving: f64,
}

/// The option of `unladen run` that removes a cause.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cure<'a> {
    Defer,
    ShortSweeps(&'a str),
    LowerLimits,
}

impl Job<'_> {
    /// The command line that runs this job under `plan`.
    pub fn under(&self, plan: &Plan) -> String {
        let mut plan = plan.clone();
        plan.user = self.user.map(String::from);
        let flags = plan.to_flags();
        let flags = flags.iter().map(|flag| match flag.as_bytes() {
            flag if flag.starts_with(b"--short-sweeps") => shell::quote(flag),
            flag => shell::line(flag.splitn(2, |&byte| byte == b'=')),
        });
        format!("unladen run {} -- {}", flags.collect::<Vec<_>>().join(" "), self.line())
    }

    pub fn line(&self) -> String {
        shell::line(self.command.iter().map(|word| word.as_bytes()))
    }
}

pub(crate) fn prescribe(mut causes: Vec<Cause>, job: &Job<'_>) -> Prescription {
    causes.sort_by(|a, b| b.seconds.total_cmp(&a.seconds).then_with(|| a.program.cmp(&b.program)));
    causes.truncate(MOST_FINDINGS);
    charge_final_flush(&mut causes, job.unwritten_bytes as f64 / DISK_BYTES_PER_SECOND);

    // Deferring covers every program at once, while each sweeper has to be worth naming.
    let gain = |of: Cure<'_>| -> f64 {
        causes.iter().filter(|cause| cure(cause) == Some(of)).map(|cause| cause.saving).sum()
    };
    let is_worthwhile = |cure| gain(cure) >= job.seconds * SMALLEST_GAIN / 2.0;
    let cured = causes.iter().filter(|cause| cure(cause).is_some_and(is_worthwhile));
    let saving = cured.clone().map(|cause| cause.saving).sum::<f64>() - LAUNCH_SECONDS;
    let plan = (saving >= job.seconds * SMALLEST_GAIN).then(|| {
        let mut plan = plan_of(cured.filter_map(cure));
        plan.user = job.user.map(String::from);
        plan
    });
    let saving = if plan.is_some() { saving } else { 0.0 };
    Prescription {
        findings: causes.iter().map(|cause| finding(cause, job)).collect(),
        plan,
        saving,
    }
}

/// Shares out among the flushes what the final one will cost.
fn charge_final_flush(causes: &mut [Cause], seconds: f64) {
    causes.iter_mut().for_each(|cause| cause.saving = cause.saving.max(0.0));
    let flushes = causes.iter_mut().filter(|cause| cause.nature.kind() == Kind::Flush);
    let mut savings: Vec<_> = flushes.map(|cause| &mut cause.saving).collect();
    let total: f64 = savings.iter().map(|saving| **saving).sum();
    let left = if total > seconds { 1.0 - seconds / total } else { 0.0 };
    savings.iter_mut().for_each(|saving| **saving *= left);
}

fn cure(cause: &Cause) -> Option<Cure<'_>> {
    let name = cause.program.as_str();
    let can_be_named = name == name.trim() && !name.contains([',', '(', '\u{fffd}']);
    match cause.nature {
        Nature::Flush { .. } => Some(Cure::Defer),
        Nature::Sweep { bound: Bound::Asked, .. } if can_be_named => Some(Cure::ShortSweeps(name)),
        Nature::Sweep { bound: Bound::Heard, .. } => Some(Cure::LowerLimits),
        _ => None,
    }
}

fn plan_of<'a>(cures: impl IntoIterator<Item = Cure<'a>>) -> Plan {
    let mut plan = Plan::default();
    for cure in cures {
        match cure {
            Cure::Defer => plan.flush = Some(Flush::Defer),
            Cure::LowerLimits => plan.nofile = Some(Nofile::Auto),
            Cure::ShortSweeps(name) => {
                let names = plan.short_sweeps.get_or_insert_default();
                names.extend((!KNOWN_SWEEPERS.contains(&name)).then(|| name.into()));
            }
        }
    }
    plan
}

fn finding(cause: &Cause, job: &Job<'_>) -> Finding {
    let mut finding = Finding {
        kind: cause.nature.kind(),
        program: Some(cause.program.clone()),
        count: Some(cause.count),
        seconds: Some(cause.seconds),
        likely_saving_seconds: Some(cause.saving),
        evidence: String::new(),
        remedy: cure(cause).map(|cure| job.under(&plan_of([cure]))),
        advice: String::new(),
        directories: Vec::new(),
        at_limits: Vec::new(),
    };
    let each = seconds(cause.seconds / cause.count.max(1) as f64);
    match cause.nature {
        Nature::Sweep { bound, call, is_downward, descriptors } => {
            let call = if call == SweepCall::Close { "close" } else { "fcntl" };
            let way = if is_downward { "downward" } else { "upward" };
            let reach = number(descriptors / cause.count.max(1));
            let at_least = if bound == Bound::Fixed { "at least " } else { "" };
            finding.evidence = format!(
                "calls {call} on {at_least}{reach} descriptors, {way}, in {each} each time"
            );
            let calls_per_limit = cause.count as f64 / descriptors.max(1) as f64;
            let at =
                |limit| AtLimit { limit, seconds: cause.seconds * calls_per_limit * limit as f64 };
            finding
                .at_limits
                .extend(CONTAINER_LIMITS.map(at).into_iter().filter(|_| bound != Bound::Fixed));
            advise_on_sweep(&mut finding, cause, job);
        }
        Nature::Flush { ref directories, undeferrable, writing_seconds } => {
            finding.evidence = format!("waits {each} for each flush");
            finding.directories = directories.clone().summary(MOST_DIRECTORIES);
            finding.advice = if undeferrable > cause.count / 2 {
                "most of these stay real under defer, as on a network filesystem, a block device or \
                 a disk that the job mounts; if the data is thrown away, use --scratch or --flush drop"
            } else if writing_seconds > cause.seconds / 2.0 {
                "most of this is writing, which defer only moves to the end; if the data is thrown \
                 away, use --scratch"
            } else {
                "makes the flushes later, so a crash of the machine before the end can lose the job's data"
            }
            .into();
        }
        Nature::Wrapper { style, ref prefix, ref target } => {
            finding.evidence =
                format!("adds {each} to each command that it starts, such as {target}");
            advise_on_wrapper(&mut finding, cause, job, (style, prefix, target));
        }
        Nature::InterfaceDump => {
            finding.evidence = format!("lists every network interface, in {each} each time");
            advise_on_dump(&mut finding, cause);
        }
    }
    finding
}

fn advise_on_sweep(finding: &mut Finding, cause: &Cause, job: &Job<'_>) {
    finding.advice = match (cure(cause), &cause.nature) {
        (Some(Cure::ShortSweeps(name)), _) if KNOWN_SWEEPERS.contains(&name) => {
            "tells this program a small limit when it asks, and leaves the real one"
        }
        (Some(Cure::ShortSweeps(_)), _) => {
            "tells every program of this name a limit of 1,024, so check that none sizes itself by it"
        }
        (Some(_), _) => "it does not ask the kernel for its limit, so only a lower one helps",
        (None, Nature::Sweep { bound: Bound::Asked, .. }) => {
            finding.remedy = Some(job.under(&plan_of([Cure::LowerLimits])));
            finding.likely_saving_seconds = None;
            "--short-sweeps cannot take this name, so rename the program or lower the limit"
        }
        (None, _) => {
            finding.remedy = Some("close_range(3, ~0U, 0)".into());
            "the loop stops short of the limit, so put this in its place in the program; if it only \
             caps the limit, naming it in --short-sweeps helps too"
        }
    }
    .into();
}

/// `program` is `SERVICE-rootwrap`.
pub(crate) fn rootwrap_remedy(program: &str) -> String {
    shell::line(["sudo", "unladen", "rootwrap", "install", program.trim_end_matches("-rootwrap")])
}

fn advise_on_wrapper(
    finding: &mut Finding,
    cause: &Cause,
    job: &Job<'_>,
    (style, prefix, target): (Style, &str, &str),
) {
    let quoted = |text: &str| shell::quote(text.as_bytes());
    // No Python starts in 10 ms, and the native wrapper takes far less.
    let is_slow = cause.seconds > 0.01 * cause.count as f64;
    let (remedy, advice) = match style {
        Style::Prefix if cause.program.ends_with("-rootwrap") && is_slow => {
            (rootwrap_remedy(&cause.program), ROOTWRAP_ADVICE)
        }
        Style::Prefix if cause.program.ends_with("rootwrap") => (
            format!("sudo {}", prefix.replacen("rootwrap ", "rootwrap-daemon ", 1)),
            "start this once, and send it the commands with oslo_rootwrap.client; in Neutron it is \
             the value of root_helper_daemon",
        ),
        Style::Prefix => (
            format!("{prefix} sh -e commands.sh"),
            "gather the commands that can share one start of the wrapper in a script",
        ),
        Style::Shim
            if job.command[0].as_bytes().ends_with(format!("/{}", cause.program).as_bytes()) =>
        {
            let arguments = job.command[1..].iter().map(|word| word.as_bytes());
            (
                shell::line([target.as_bytes()].into_iter().chain(arguments)),
                "the job then goes without whatever the shim sets up",
            )
        }
        Style::Shim => (
            format!(
                "PATH={}:$PATH {}",
                quoted(target.rsplit_once('/').map_or(".", |(d, _)| d)),
                job.line()
            ),
            "unless it gives the shim's path, the job then finds the real program first, and goes \
             without whatever the shim sets up",
        ),
        Style::Launcher => {
            (prefix.into(), "call this in place of the script, with whatever that sets up for it")
        }
        Style::EnvLine => (format!("#!{target}"), "make this the scripts' first line"),
    };
    if style == Style::Prefix {
        let all_but_one = 1.0 - 1.0 / cause.count.max(1) as f64;
        finding.likely_saving_seconds = Some(cause.saving * all_but_one);
    }
    (finding.remedy, finding.advice) = (Some(remedy), advice.into());
}

fn advise_on_dump(finding: &mut Finding, cause: &Cause) {
    let (remedy, advice) = if cause.program == "sudo" {
        SUDO_REMEDY
    } else {
        finding.likely_saving_seconds = None;
        (
            "ip address show dev NAME",
            "have the program ask about the one interface that it needs, as this does",
        )
    };
    (finding.remedy, finding.advice) = (Some(remedy.into()), advice.into());
}

#[cfg(test)]
mod tests;
