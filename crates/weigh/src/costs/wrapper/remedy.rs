//! What to do about a wrapper.

use super::words::{Style, added_words};
use super::{KIND, Time};
use crate::costs::Job;
use crate::finding::Finding;
use crate::program::Program;
use crate::shell;
use crate::units::seconds;

pub(crate) const ROOTWRAP_ADVICE: &str = "this puts a native wrapper in its place, which reads the \
    same filters; try unladen rootwrap check first";

/// Where a program that starts itself again from memory seems to be, as runc does.
const DESCRIPTOR_PATHS: [&str; 3] = ["/dev/fd/", "/proc/", "/memfd:"];
/// The scripts here are the distribution's.
const SYSTEM_PATHS: [&str; 5] = ["/usr/bin/", "/usr/sbin/", "/usr/share/", "/usr/lib", "/bin/"];

/// Wrappers that mean the same around many commands as around each, unlike timeout or flock.
const SHAREABLE: [&str; 10] = [
    "sudo", "doas", "runuser", "setpriv", "chroot", "schroot", "nsenter", "ip", "fakeroot", "conda",
];

/// One call of a wrapper, which stands for all.
pub(super) struct Example {
    pub name: String,
    pub own_path: String,
    /// The words before the wrapped command, or those that a launcher puts before its arguments.
    prefix: Program,
    /// The command's path.
    target: String,
}

impl Example {
    /// The command starts `at` this word of the wrapper, and at the word `start` of its own.
    pub fn new(
        wrapper: &Program,
        command: &Program,
        style: Style,
        (at, start): (usize, usize),
    ) -> Self {
        let own = wrapper.script.filter(|&script| script <= at).unwrap_or(0);
        // Not the executable, since a link, such as a virtualenv's python, can be more than its target.
        let target = command.words.get(start).filter(|_| start > 0).unwrap_or(&command.path);
        let prefix = match added_words(wrapper, command).filter(|_| style == Style::Launcher) {
            Some(added) => &command.words[..=added.len()],
            None => &wrapper.words[own..at],
        };
        Self {
            name: if style == Style::EnvLine { wrapper.name_at(0) } else { wrapper.name.clone() },
            own_path: String::from_utf8_lossy(&wrapper.path).into_owned(),
            prefix: Program::of_command(prefix.into(), |_| false),
            target: String::from_utf8_lossy(target).into_owned(),
        }
    }

    pub fn can_be_changed(&self, style: Style) -> bool {
        let is_in =
            |path: &str, places: &[&str]| places.iter().any(|place| path.starts_with(place));
        match style {
            Style::Prefix => !self.own_path.contains("/debconf/") && self.name != "unladen",
            Style::Shim => self.target.contains('/') && !is_in(&self.target, &DESCRIPTOR_PATHS),
            Style::EnvLine => self.target.contains('/') && !is_in(&self.own_path, &SYSTEM_PATHS),
            Style::Launcher => true,
        }
    }
}

/// `program` is `SERVICE-rootwrap`.
pub(crate) fn rootwrap_remedy(program: &str) -> String {
    shell::line(["sudo", "unladen", "rootwrap", "install", program.trim_end_matches("-rootwrap")])
}

pub(super) fn finding(
    job: &Job<'_>,
    program: String,
    style: Style,
    example: &Example,
    time: Time,
) -> Finding {
    let prefix = if job.records_arguments {
        example.prefix.whole_line()
    } else {
        example.prefix.safe_line()
    };
    let target = &example.target;
    let each = time.seconds / time.count.max(1) as f64;
    let all_but_one = 1.0 - 1.0 / time.count.max(1) as f64;
    // No Python starts in 10 ms, and the native wrapper takes far less.
    let is_python_rootwrap = program.ends_with("-rootwrap") && each > 0.01;
    let (remedy, advice, part) = match style {
        Style::Prefix if is_python_rootwrap && job.host.has_native_rootwrap() => {
            (rootwrap_remedy(&program), ROOTWRAP_ADVICE, 0.95)
        }
        Style::Prefix if program.ends_with("rootwrap") => (
            format!("sudo {}", prefix.replacen("rootwrap ", "rootwrap-daemon ", 1)),
            "start this once, and send it the commands with oslo_rootwrap.client; in Neutron it is \
             the value of root_helper_daemon",
            all_but_one,
        ),
        Style::Prefix if !SHAREABLE.contains(&&*program) => {
            (String::new(), "call the command directly, if it can do without", 0.0)
        }
        Style::Prefix if time.count == 1 => (String::new(), "it is started only once", 0.0),
        Style::Prefix => (
            format!("{prefix} sh -e commands.sh"),
            "gather the commands that can share one start of the wrapper in a script",
            all_but_one,
        ),
        Style::Shim
            if let Some((first, rest)) = job.line.split_once(' ').or(Some((&job.line, "")))
                && first.ends_with(&format!("/{program}")) =>
        {
            (
                format!("{} {rest}", shell::quote(target.as_bytes())).trim_end().into(),
                "the job then goes without whatever the shim sets up",
                1.0,
            )
        }
        Style::Shim => {
            let directory = target.rsplit_once('/').map_or(".", |(directory, _)| directory);
            (
                format!("PATH={}:$PATH {}", shell::quote(directory.as_bytes()), job.line),
                "unless it gives the shim's path, the job then finds the real program first, and goes \
                 without whatever the shim sets up",
                1.0,
            )
        }
        Style::Launcher if prefix != example.prefix.whole_line() => {
            (String::new(), "call what the script does, which --command-lines shows", 0.0)
        }
        Style::Launcher => {
            (prefix, "call this in place of the script, with whatever that sets up for it", 1.0)
        }
        Style::EnvLine => (format!("#!{target}"), "make this the scripts' first line", 1.0),
    };
    let such_as = if target.is_empty() { String::new() } else { format!(", such as {target}") };
    let evidence = match job.is_exact && each > 0.0 {
        true => format!("adds {} to each command that it starts{such_as}", seconds(each)),
        false => format!("is there to start other commands{such_as}"),
    };
    Finding {
        evidence,
        remedy: (part > 0.0).then_some(remedy),
        advice: advice.into(),
        likely_saving_seconds: (part > 0.0).then_some(time.wall_seconds * part),
        ..job.finding(KIND, program, Some(time.count), time.seconds)
    }
}
