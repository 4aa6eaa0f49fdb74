//! Running a set-up, or the command that gives its key, on the layers so far.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use rustix::stdio::{dup2_stdin, dup2_stdout};
use serde::{Deserialize, Serialize};
use unladen_host::channel::wait_for_input;
use unladen_host::{Context, Error, Result};
use unladen_layers::{Draft, MOST_PIPED_BYTES};
use unladen_sys::{process, signal};

use super::child::{self, Child};
use crate::decision::Settings;
use crate::shell::shell_command;

/// Runs a command to its end on a scratch, and takes the process over to do so.
pub(crate) type Launcher = fn(&Settings, &unladen_scratch::Settings, &[OsString]) -> Result<Ended>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Ended {
    pub wait_status: i32,
    pub notices: Vec<String>,
    pub errors: Vec<Error>,
}

/// The commands of one set-up.
pub(super) struct Commands<'a> {
    pub settings: &'a Settings,
    pub scratch: &'a unladen_scratch::Settings,
    pub launcher: Launcher,
    pub number: usize,
}

/// What `--key-from` has printed.
struct Output {
    pipe: Option<PipeReader>,
    hasher: blake3::Hasher,
}

impl Commands<'_> {
    /// Its output goes to standard error, so that the job's own is the same whether it runs or not.
    pub fn run_setup(&self, script: &OsStr, draft: &Rc<Draft>) -> Result<()> {
        let what = format!("set-up {}", self.number);
        let stderr = io::stderr().as_fd().try_clone_to_owned().context(&what)?;
        let mut output = Output { pipe: None, hasher: blake3::Hasher::new() };
        let ended = self.run(script, Some(draft.clone()), stderr, &mut output)?;
        self.judge(&what, ended)
    }

    /// Gives a digest of its output. What it writes is thrown away.
    pub fn run_key_from(&self, script: &OsStr) -> Result<[u8; 32]> {
        let what = format!("the --key-from of set-up {}", self.number);
        let (pipe, stdout) = io::pipe().context(&what)?;
        let mut output = Output { pipe: Some(pipe), hasher: blake3::Hasher::new() };
        let ended = self.run(script, None, stdout.into(), &mut output)?;
        if output.hasher.count() > MOST_PIPED_BYTES {
            return Err(Error::new(format_args!("{what} printed over 64 MiB"))
                .way_out("pipe it into sha256sum"));
        }
        self.judge(&what, ended).map(|()| output.hasher.finalize().into())
    }

    fn judge(&self, what: &str, ended: Ended) -> Result<()> {
        let status = ExitStatus::from_raw(ended.wait_status);
        if status.success() && ended.errors.is_empty() {
            return Ok(());
        }
        // Otherwise the job's own scratch will say the same.
        self.settings
            .tell
            .iter()
            .for_each(|tell| ended.notices.iter().for_each(|notice| tell(notice)));
        let as_user =
            self.settings.setup_user().map_or("", |_| ", and is not root without --setup-as-root");
        match ended.errors.first() {
            Some(error) => {
                Err(error).context(format_args!("{what} saved nothing, so the job did not start"))
            }
            None => {
                let failure = format!("{what} failed ({status}), so the job did not start");
                let left_out = match self.scratch.covers_root() {
                    true => " (which leaves out homes and the working directory)",
                    false => "",
                };
                Err(Error::new(failure).way_out(format_args!(
                    "if it was refused a write: it can write only to the scratch{left_out}, /tmp and \
                     each --setup-cache{as_user}"
                )))
            }
        }
    }

    fn run(
        &self,
        script: &OsStr,
        draft: Option<Rc<Draft>>,
        stdout: OwnedFd,
        output: &mut Output,
    ) -> Result<Ended> {
        let inherited = signal::block(&child::ending_signals());
        let signals = child::watch_ending_signals()?;
        let mut child = Child::start(|parent| {
            inherited.restore();
            output.pipe = None;
            parent.send(&self.launch(script, draft, stdout));
        })?;
        let mut ended = None;
        let mut ending_signal = None;
        loop {
            let others = [Some(signals.as_fd()), output.pipe.as_ref().map(AsFd::as_fd)];
            let has_spoken = child.wait(&Vec::from_iter(others.into_iter().flatten()), None);
            while let Some(received) = signals.take() {
                child.signal(received.number);
                ending_signal = Some(received.number);
            }
            output.take_what_has_come();
            match has_spoken.then(|| child.receive()) {
                Some(None) => break,
                message => ended = ended.or(message.flatten()),
            }
        }
        drop(child);
        output.take_what_has_come();
        if let Some(number) = ending_signal {
            signal::die_by(number);
        }
        inherited.restore();
        ended
            .ok_or("its launcher was killed")
            .context(format_args!("set-up {} was lost", self.number))?
    }

    fn launch(&self, script: &OsStr, draft: Option<Rc<Draft>>, stdout: OwnedFd) -> Result<Ended> {
        const ATTEMPT: &str = "cannot start a set-up";
        // The job's input is the job's.
        dup2_stdin(File::open("/dev/null").context(ATTEMPT)?).context(ATTEMPT)?;
        dup2_stdout(stdout).context(ATTEMPT)?;
        let mut scratch = self.scratch.for_setup(&self.settings.layering.setup_cache, draft);
        scratch.user = self.settings.setup_user().cloned();
        let is_read_only = |path: &OsStr| {
            Path::new(path).canonicalize().is_ok_and(|path| scratch.scratch_of(&path).is_none())
        };
        let variables: Vec<_> = std::env::vars_os()
            .filter(|(name, value)| name != "TMPDIR" || !is_read_only(value))
            .collect();
        process::set_environment(&Vec::from_iter(
            variables.iter().map(|(name, value)| (&**name, &**value)),
        ))
        .context(ATTEMPT)?;
        let settings = Settings {
            user: scratch.user.clone(),
            keep: Vec::new(),
            tell: None,
            ..self.settings.clone()
        };
        (self.launcher)(&settings, &scratch, &shell_command(script))
    }
}

impl Output {
    /// Hangs up on a command that prints too much.
    fn take_what_has_come(&mut self) {
        let mut buffer = [0; 64 << 10];
        while let Some(pipe) =
            self.pipe.as_mut().filter(|it| wait_for_input(&[it.as_fd()], Some(Duration::ZERO)))
        {
            let length = pipe.read(&mut buffer).unwrap_or(0);
            if length == 0 || self.hasher.update(&buffer[..length]).count() > MOST_PIPED_BYTES {
                self.pipe = None;
            }
        }
    }
}
