//! What the three programs do alike: how they start, and how they refuse.

use std::ffi::{OsStr, OsString};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getegid, geteuid, getgid, getrlimit, getuid, setrlimit};
use unladen_sys::{descriptors, reason, signal};

use crate::config::{Config, ConfigError};
use crate::filter::Miss;
use crate::load::{self, Loaded};
use crate::policy::{self, Allowed, Policy, Verdict};
use crate::python_text::shown;
use crate::syslog::{Level, Syslog};

pub const FAILED: u8 = 1;
/// The exit status when a filter accepts a command whose program is missing.
pub const NO_EXECUTABLE: u8 = 96;
/// The exit status when the files cannot be used.
pub const BAD_CONFIGURATION: u8 = 97;
pub const NO_COMMAND: u8 = 98;
/// The exit status when no filter accepts a command.
pub const UNAUTHORIZED: u8 = 99;

const VERSION: &str = concat!("unladen ", env!("CARGO_PKG_VERSION"));

const NOT_SETUID: &str = "unladen-rootwrap refuses to run setuid or setgid; run chmod ug-s on it, and start it with sudo";

/// An exit status, and the lines that explain it. The first is the original's.
#[derive(Debug)]
pub struct Refusal {
    pub status: u8,
    pub lines: Vec<String>,
}

impl Refusal {
    pub fn new(status: u8, line: impl ToString) -> Self {
        Self { status, lines: vec![line.to_string()] }
    }

    fn because(mut self, causes: impl IntoIterator<Item = impl ToString>) -> Self {
        self.lines.extend(causes.into_iter().map(|cause| cause.to_string()));
        self
    }

    pub fn text(&self, program: &OsStr) -> String {
        self.lines.iter().map(|line| format!("{}: {line}\n", shown(program.as_bytes()))).collect()
    }
}

/// Calls `body` with the program's name and its arguments, unless they only ask about the program.
pub fn main(help: &str, body: fn(&OsStr, &[OsString]) -> Result<u8, Refusal>) -> ExitCode {
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    let outcome = match &arguments.collect::<Vec<_>>()[..] {
        // The caller would choose the configuration, and with it the filters.
        _ if getuid() != geteuid() || getgid() != getegid() => {
            Err(Refusal::new(BAD_CONFIGURATION, NOT_SETUID))
        }
        [word] if word == "--help" || word == "-h" => print(help),
        [word] if word == "--version" || word == "-V" => print(VERSION),
        arguments => body(&program, arguments),
    };
    ExitCode::from(outcome.unwrap_or_else(|refusal| {
        let _ = std::io::stderr().write_all(refusal.text(&program).as_bytes());
        refusal.status
    }))
}

fn print(text: &str) -> Result<u8, Refusal> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Refusal::new(FAILED, format!("cannot write to standard output: {}", reason(error))))
        }
        _ => Ok(0),
    }
}

pub fn load(program: &OsStr, conf: &OsStr) -> Result<Policy, Refusal> {
    let name = shown(conf.as_bytes());
    let conf = Path::new(conf);
    let refusal = |line: String| Refusal::new(BAD_CONFIGURATION, line);
    let config = load::config(conf).map_err(|error| match error {
        ConfigError::Value(wrong) => {
            refusal(format!("Incorrect value in {name}: {}", wrong[0].text()))
        }
        error => refusal(format!("Incorrect configuration file: {name}"))
            .because(error.into_problems().first().filter(|_| conf.exists())),
    })?;
    let loaded = Loaded::read(&config);
    for class in loaded.skipped.iter().map(|skipped| skipped.text()) {
        let line =
            format!("Skipping unknown filter class ({class}) specified in filter definitions");
        match config.use_syslog {
            true => Syslog { program, config: &config }.send(Level::Warning, || line),
            false => drop(writeln!(std::io::stderr(), "{line}")),
        }
    }
    Policy::new(config, loaded).map_err(|problem| refusal(format!("Incorrect filters: {problem}")))
}

/// Gives this process the limit, descriptors and signals that its commands are to inherit.
pub fn settle(config: &Config) -> Result<(), Refusal> {
    let failed =
        |error| Refusal::new(FAILED, format!("cannot prepare for commands: {}", reason(error)));
    descriptors::close_on_exec_except(&[]).map_err(failed)?;
    signal::make_children_waitable();
    signal::set_ignored(libc::SIGXFSZ, false);
    let limits = getrlimit(Resource::Nofile);
    if limits.current.is_none_or(|soft| soft > config.open_files) {
        let lower = Rlimit { current: Some(config.open_files), ..limits };
        setrlimit(Resource::Nofile, lower).map_err(|error| failed(error.into()))?;
    }
    Ok(())
}

pub fn authorize(policy: &Policy, words: &[OsString]) -> Result<Allowed, Refusal> {
    let words = policy::as_bytes(words);
    let decision = policy.matcher().decide(&words);
    let refusal = match decision.verdict {
        Verdict::Allow(allowed) => return Ok(allowed),
        Verdict::NoExecutable { filter, executable } => {
            let line = format!("Executable not found: {executable} (filter match = {filter})");
            Refusal::new(NO_EXECUTABLE, line)
        }
        Verdict::Deny => {
            let words = shown(&words[decision.dropped..].join(&b' '));
            Refusal::new(UNAUTHORIZED, format!("Unauthorized command: {words} (no filter matched)"))
        }
    };
    let overwhelmed = decision.misses.last().filter(|(_, miss)| matches!(miss, Miss::LimitReached));
    let overwhelmed = overwhelmed
        .map(|(filter, _)| format!("a pattern of filter {} reached a limit", filter.name));
    Err(refusal.because(overwhelmed).because(&policy.config.unused_pieces))
}
