//! Checking and running the commands that a client sends.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::caller::Limits;
use super::calls::{BatchCommand, Reply};
use super::server::Server;
use super::{frames, supervise};
use crate::native::{self, Begun};
use crate::policy::{self, Allowed, Policy};
use crate::program::{self, FAILED, NO_EXECUTABLE, Refusal};
use crate::python_text::shown;
use crate::run::{self, Outcome, Work};
use crate::syslog::Level;

/// For all the output of one request.
const MOST_OUTPUT: usize = frames::LARGEST as usize;

#[derive(Clone, Copy)]
pub struct Executor<'a> {
    pub server: &'a Server<'a>,
    /// The service's client, which a command does not outlive.
    pub caller: Option<BorrowedFd<'a>>,
    /// Those that it has lower than ours.
    pub limits: &'a Limits,
}

impl Executor<'_> {
    /// Without `streams`, the command gets pipes.
    pub fn one(self, command: &BatchCommand, streams: Option<[OwnedFd; 3]>) -> Reply {
        let policy = self.server.policy();
        match self.server.busy(|| self.run(&policy, command, streams, MOST_OUTPUT)) {
            Ok(outcome) => Reply::One(outcome),
            Err(refusal) if refusal.status == FAILED => Reply::Failed(refusal.lines.concat()),
            Err(refusal) => Reply::One(self.refused(refusal)),
        }
    }

    pub fn batch(self, commands: &[BatchCommand], keep_going: bool) -> Reply {
        let policy = self.server.policy();
        self.server.busy(|| {
            let refusal = |command| self.check(&policy, command).err().map(|why| self.refused(why));
            let mut outcomes: Vec<_> = commands.iter().map(refusal).collect();
            let mut goes_on = outcomes.iter().all(Option::is_none);
            let mut room = MOST_OUTPUT;
            for (command, place) in commands.iter().zip(&mut outcomes) {
                if !goes_on || self.caller.is_some_and(supervise::has_hung_up) {
                    break;
                }
                // This checks again, since an earlier command may have moved a link or a process.
                let outcome =
                    self.run(&policy, command, None, room).unwrap_or_else(|why| self.refused(why));
                room = room.saturating_sub(outcome.stdout.len() + outcome.stderr.len());
                goes_on = keep_going || outcome.status == 0;
                *place = Some(outcome);
            }
            Reply::Batch(outcomes)
        })
    }

    fn check(self, policy: &Policy, command: &BatchCommand) -> Result<Allowed, Refusal> {
        program::authorize(policy, &command.words).inspect_err(|refusal| {
            self.server.syslog(policy).send(Level::Warning, || match refusal.status {
                NO_EXECUTABLE => {
                    let words = policy::as_bytes(&command.words).join(&b' ');
                    format!("Executable not found for: {}", shown(&words))
                }
                _ => refusal.lines[0].clone(),
            });
        })
    }

    /// The Python client expects a refusal to be silent, and ours prints it as the wrapper would.
    fn refused(self, mut refusal: Refusal) -> Outcome {
        if self.caller.is_none() && refusal.status != FAILED {
            refusal.lines.remove(0);
        }
        Outcome::complaint(refusal.status, refusal.text("unladen-rootwrap".as_ref()))
    }

    fn run(
        self,
        policy: &Policy,
        command: &BatchCommand,
        streams: Option<[OwnedFd; 3]>,
        room: usize,
    ) -> Result<Outcome, Refusal> {
        let allowed = self.check(policy, command)?;
        self.server.syslog(policy).executing(&allowed);
        let start = |mut command: Command| {
            let stream = |n: usize| {
                streams
                    .as_ref()
                    .map_or(Ok(Stdio::piped()), |all| all[n].try_clone().map(Stdio::from))
            };
            command.stdin(stream(0)?).stdout(stream(1)?).stderr(stream(2)?);
            if self.caller.is_some() {
                unladen_sys::descriptors::ACTIVATION_VARIABLES
                    .iter()
                    .fold(command.process_group(0), Command::env_remove);
            }
            // Otherwise a faster way to start it can be used.
            if !self.limits.is_empty() {
                unladen_sys::process::set_limits(&mut command, self.limits.clone());
            }
            command.spawn()
        };
        let failed = |error| run::cannot_run(&allowed, error);
        let child = match policy.config.native_commands.then(|| native::attempt(&allowed, &start)) {
            Some(Some(Begun::Done(outcome))) => return Ok(outcome),
            Some(Some(Begun::Started(child))) => child,
            _ => match run::begin(&allowed)? {
                Work::Done(outcome) => return Ok(outcome),
                Work::Start(command) => start(*command).map_err(failed)?,
            },
        };
        drop(streams);
        supervise::until_done(child, &command.stdin, room, self.caller).map_err(failed)
    }
}
