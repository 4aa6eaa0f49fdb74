//! Declaring what a test needs, and running its scripts in a directory of their own.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use libtest_mimic::{Completion, Trial};
use tempfile::TempDir;

const PROGRAMS: [&str; 4] = [
    env!("CARGO_BIN_EXE_unladen"),
    env!("CARGO_BIN_EXE_unladen-rootwrap"),
    env!("CARGO_BIN_EXE_unladen-rootwrap-client"),
    env!("CARGO_BIN_EXE_unladen-rootwrap-daemon"),
];

const SCRIPT_SECONDS: &str = "200";

/// Where `expect` of `fixtures/helpers.sh` notes its failures, beside the working directory.
const FAILED_EXPECTATIONS: &str = "failed-expectations";

/// Something that not every machine has.
#[derive(Clone, Copy)]
pub enum Need {
    Tool(&'static str),
    /// Root with CAP_SYS_ADMIN. The test's scripts get a mount namespace of their own.
    Root,
    LoopDevices,
    /// An ordinary user may mount in a user namespace.
    UserNamespaces,
    Docker,
    /// A name, and a script that succeeds if the machine has it.
    Other(&'static str, &'static str),
}

pub const PYTHON: Need = Need::Tool("python3");

impl Need {
    fn name_and_check(self) -> (&'static str, String) {
        let (name, check) = match self {
            Self::Tool(name) => return (name, format!("command -v {name}")),
            Self::Root => ("root with CAP_SYS_ADMIN", "[ $(id -u) = 0 ]; unshare -m true"),
            Self::LoopDevices => ("loop devices", "[ -w /dev/loop-control ]; command -v debugfs"),
            Self::UserNamespaces => ("user namespaces", "ordinary unshare -rpf --mount-proc true"),
            Self::Docker => ("a Docker engine", "docker info"),
            Self::Other(name, check) => (name, check),
        };
        (name, check.into())
    }
}

pub struct Case {
    pub name: &'static str,
    pub needs: &'static [Need],
    pub body: fn(&Shell),
}

/// Defines the functions, and lists them as `CASES`. Each may start with `#[needs(...)]`.
macro_rules! cases {
    ($($(#[needs($($need:expr),+)])? fn $name:ident($shell:ident: &Shell) $body:block)+) => {
        pub const CASES: &[$crate::harness::Case] = &[$($crate::harness::Case {
            name: concat!(module_path!(), "::", stringify!($name)),
            needs: &[$($($need),+)?],
            body: |$shell: &$crate::harness::Shell| $body,
        }),+];
    };
}
pub(crate) use cases;

impl Case {
    pub fn trial(&'static self) -> Trial {
        Trial::ignorable_test(self.name.trim_start_matches("cli::"), || {
            let mut shell = Shell::new();
            // Whatever a test says that it needs, none may mount anything on the host.
            shell.has_own_mounts = is_met(&Need::Root.name_and_check().1, &shell);
            for need in self.needs {
                let (name, check) = need.name_and_check();
                if is_met(&check, &shell) {
                    continue;
                } else if std::env::var_os("CI").is_some() && !matches!(need, Need::Docker) {
                    return Err(format!("needs {name}, and CI may not skip").into());
                } else {
                    return Ok(Completion::ignored_with(format!("needs {name}")));
                }
            }
            (self.body)(&shell);
            Ok(Completion::Completed)
        })
    }
}

/// Each check is run once for all tests, since some boot a guest.
fn is_met(check: &str, shell: &Shell) -> bool {
    static ANSWERS: Mutex<BTreeMap<String, Arc<OnceLock<bool>>>> = Mutex::new(BTreeMap::new());
    let answer = ANSWERS.lock().unwrap().entry(check.into()).or_default().clone();
    *answer.get_or_init(|| shell.run(check).status.success())
}

/// Runs bash scripts that stop at the first failure, with `unladen` on their `PATH`, the functions
/// of `fixtures/helpers.sh`, `$FIXTURES` and `$PROJECT`.
pub struct Shell {
    top: TempDir,
    has_own_mounts: bool,
}

impl Shell {
    fn new() -> Self {
        // On a disk, and where an ordinary user can reach it, which a checkout may not be.
        let top = tempfile::Builder::new().prefix("unladen-test.").tempdir_in("/var/tmp").unwrap();
        for directory in ["", "bin", "work"] {
            fs::create_dir_all(top.path().join(directory)).unwrap();
            fs::set_permissions(top.path().join(directory), Permissions::from_mode(0o777)).unwrap();
        }
        let failures = fs::File::create(top.path().join(FAILED_EXPECTATIONS)).unwrap();
        failures.set_permissions(Permissions::from_mode(0o666)).unwrap();
        for built in PROGRAMS.map(Path::new) {
            let ours = top.path().join("bin").join(built.file_name().unwrap());
            if fs::hard_link(built, &ours).is_err() {
                // Written from here, another thread's fork could hold it open and so unexecutable.
                assert!(Command::new("cp").arg(built).arg(&ours).status().unwrap().success());
            }
        }
        Self { top, has_own_mounts: false }
    }

    fn run(&self, script: &str) -> Output {
        let project = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut command = Command::new("timeout");
        command.args(["--kill-after=5", SCRIPT_SECONDS]);
        if self.has_own_mounts {
            command.args(["unshare", "--mount"]);
        }
        let path = format!("{}/bin:/usr/sbin:/usr/bin:/sbin:/bin:", self.top.path().display());
        let mut child = command
            .args(["bash", "-euo", "pipefail", "-c"])
            .arg(format!("umask 022; . \"$FIXTURES/helpers.sh\"; {script}"))
            .current_dir(self.top.path().join("work"))
            .env_clear()
            .env("PATH", path + &std::env::var("PATH").unwrap_or_default())
            .envs(std::env::vars_os().filter(|(name, _)| {
                ["HOME", "DOCKER_HOST", "IN_GUEST_KERNEL"].iter().any(|kept| name == kept)
            }))
            // Each test has one of the host's CPUs.
            .env("IN_GUEST_CPUS", "1")
            .env("PROJECT", project)
            .env("FIXTURES", project.join("tests/fixtures"))
            .env("FAILED_EXPECTATIONS", self.top.path().join(FAILED_EXPECTATIONS))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let stderr = thread::spawn(|| read_in_time(stderr));
        let (stdout, stderr) = (read_in_time(stdout), stderr.join().unwrap());
        Output { status: child.wait().unwrap(), stdout, stderr }
    }

    /// Asserts that the script succeeds and prints `expected`, ignoring the kind of white space,
    /// and that no `expect` failed, even where the script went on. Returns its standard error.
    #[track_caller]
    pub fn prints(&self, script: &str, expected: &str) -> Stderr {
        let output = self.run(script);
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|o| String::from_utf8_lossy(o));
        let failures = fs::read(self.top.path().join(FAILED_EXPECTATIONS)).unwrap();
        let failures = String::from_utf8_lossy(&failures);
        let expectations_held = failures.is_empty() && !stderr.contains("expect failed: ");
        assert!(
            output.status.success()
                && expectations_held
                && stdout.split_whitespace().eq(expected.split_whitespace()),
            "{failures}{script}\n--- {}\n--- expected:\n{expected}\n--- stdout:\n{stdout}--- stderr:\n{stderr}",
            output.status,
        );
        Stderr(stderr.into_owned())
    }

    /// Asserts that the script succeeds and prints nothing: it does its own checks, with `expect`.
    #[track_caller]
    pub fn passes(&self, script: &str) -> Stderr {
        self.prints(script, "")
    }

    /// Asserts that `unladen run OPTIONS` fails with 125 before its job starts.
    #[track_caller]
    pub fn refuses(&self, run_with_options: &str) -> Stderr {
        self.prints(&format!("status {run_with_options} -- echo started"), "125")
    }

    pub fn json(&self, file: &str) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.top.path().join("work").join(file)).unwrap()).unwrap()
    }
}

/// A process that has left the script's group outlives `timeout`, and may hold the stream open.
fn read_in_time(stream: impl Into<Stdio>) -> Vec<u8> {
    Command::new("timeout").args([SCRIPT_SECONDS, "cat"]).stdin(stream).output().unwrap().stdout
}

pub struct Stderr(String);

impl Stderr {
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.0.contains(text), "wanted {text:?} in:\n{}", self.0);
        self
    }

    #[track_caller]
    pub fn is_silent(&self) {
        assert_eq!(self.0, "");
    }
}
