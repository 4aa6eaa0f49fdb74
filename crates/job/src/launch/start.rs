//! The steps by which a process becomes the job.

use std::ffi::OsString;
use std::os::fd::OwnedFd;

use rustix::process::{Pid, Resource, Rlimit, setrlimit};
use unladen_host::user::User;
use unladen_host::{Context, Error, Result};
use unladen_sys::{descriptors, process, startup};

use super::inherited;
use crate::decision::Settings;
use crate::limits::Limits;
use crate::supervisor::filter;

/// Variables by which systemd addresses one process. If that was unladen, it is now the job.
const ADDRESSED_BY_PID: [&str; 2] = ["LISTEN_PID", "WATCHDOG_PID"];

/// Called in the launching process with the job's id, before the job starts. It may start threads.
pub type Observer<'a> = &'a dyn Fn(Pid) -> Result<()>;

/// What the job's process does once it is set up.
#[derive(Clone, Copy)]
pub(super) enum Body<'a> {
    Command(&'a [OsString]),
    /// Ends the process itself, or returns why it could not start.
    Function(&'a dyn Fn() -> Error),
    /// Nothing: this is a rehearsal.
    Empty,
}

pub(super) struct Job<'a> {
    pub settings: &'a Settings,
    pub body: Body<'a>,
    pub observer: Option<Observer<'a>>,
    launcher: u32,
}

impl<'a> Job<'a> {
    pub fn new(settings: &'a Settings, body: Body<'a>) -> Self {
        Self { settings, body, observer: None, launcher: std::process::id() }
    }

    pub fn observed_by(self, observer: Observer<'a>) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// Must come before [`take_on_plan`](Self::take_on_plan), which may give up the privilege.
    pub fn install_filter(&self) -> Result<Option<OwnedFd>> {
        if !self.settings.has_filter() {
            return Ok(None);
        }
        if self.settings.no_new_privs {
            rustix::thread::set_no_new_privs(true).context("cannot set no_new_privs")?;
        }
        let installed = filter(self.settings).install();
        installed.advise(
            "cannot install the seccomp filter",
            "allow the seccomp call, or use --nofile and --scratch",
        )
    }

    pub fn take_on_plan(&self) -> Result<()> {
        if let Some(kept) = &self.settings.close_fds_except {
            let command = if let Body::Command(command) = self.body { command } else { &[] };
            let mut spared = inherited::wanted(command, |name| std::env::var_os(name));
            spared.extend(kept.iter().filter_map(|&number| i32::try_from(number).ok()));
            descriptors::close_on_exec_except(&spared)
                .advise("cannot close descriptors", "mount /proc, or leave out --close-fds")?;
        }
        if let Some(Limits { soft, hard }) = self.settings.limits {
            setrlimit(Resource::Nofile, Rlimit { current: Some(soft), maximum: Some(hard) })
                .advise(
                    format_args!("cannot set the open-files limits to {soft}:{hard}"),
                    "give --nofile no more than the present hard limit",
                )?;
        }
        // After all that takes a host-wide power.
        self.settings.owners.map_or(Ok(()), crate::accounting::enter)?;
        self.settings.user.as_ref().map_or(Ok(()), User::switch)
    }

    /// Returns only in a rehearsal, or if the job cannot start.
    pub fn begin(&self) -> Result<()> {
        match self.body {
            Body::Command(command) => Err(self.exec(command)),
            Body::Function(function) => Err(function()),
            Body::Empty => Ok(()),
        }
    }

    /// Returns only if `command` cannot be executed.
    pub fn exec(&self, command: &[OsString]) -> Error {
        let environment = self.environment();
        startup::restore();
        let cause = process::exec(command, environment.as_deref());
        Error::cannot_execute(command.first().map_or("".as_ref(), OsString::as_os_str), &cause)
    }

    /// `None` if the job gets our environment as it is.
    fn environment(&self) -> Option<Vec<OsString>> {
        let user = self.settings.user.iter().filter(|_| !self.settings.keeps_environment);
        let mut changes: Vec<_> = user.flat_map(User::environment).collect();
        for name in ADDRESSED_BY_PID {
            if std::env::var(name).is_ok_and(|pid| pid.parse() == Ok(self.launcher)) {
                changes.push((name, std::process::id().to_string().into()));
            }
        }
        if changes.is_empty() {
            return None;
        }
        let is_changed = |name: &OsString| changes.iter().any(|(changed, _)| name == changed);
        let unchanged = std::env::vars_os().filter(|(name, _)| !is_changed(name));
        let changed = changes.iter().map(|(name, value)| (name.into(), value.clone()));
        Some(
            unchanged
                .chain(changed)
                .map(|(name, value)| [name, value].join("=".as_ref()))
                .collect(),
        )
    }
}
