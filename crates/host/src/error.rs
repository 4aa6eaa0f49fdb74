//! The one error type: what went wrong, the way out, and the exit status that reports it.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use unladen_sys::reason;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of unladen's own, worded for the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    status: u8,
}

impl Error {
    /// The exit status of a failure that is not the command's.
    pub const STATUS: u8 = 125;

    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), status: Self::STATUS }
    }

    /// Says why `program` could not be executed, with the status that a shell would give.
    pub fn cannot_execute(program: &std::ffi::OsStr, cause: &std::io::Error) -> Self {
        let whole = program.to_string_lossy();
        // What follows is an argument or a variable's value, and may be a secret.
        // A path can have a space too, but then its directory is there.
        let path = std::path::Path::new(program);
        let is_in_directory = |start: &str| {
            path.parent().is_some_and(|it| it.as_os_str().len() > start.len() && it.is_dir())
        };
        let start = whole.split_once([' ', '=']).map(|(start, _)| start);
        let start = start.filter(|start| !is_in_directory(start) && !path.exists());
        let (status, name, way_out) = match (cause.kind(), start) {
            (std::io::ErrorKind::NotFound, Some(start)) => (
                127,
                format!("{start}…"),
                "that is one word, so put sh -c before a line, or env before a variable",
            ),
            (std::io::ErrorKind::NotFound, None) => {
                (127, whole.to_string(), "check its name, PATH and any #! line")
            }
            _ => (126, whole.to_string(), "check that it is an executable file"),
        };
        let message = format!("cannot run {name}: {}; {way_out}", reason(cause));
        Self { message, status }
    }

    /// 127 if the command was not found, 126 if it could not be executed, and otherwise 125.
    pub fn exit_status(&self) -> u8 {
        self.status
    }

    pub fn way_out(mut self, advice: impl Display) -> Self {
        self.message = format!("{}; {advice}", self.message);
        self
    }
}

/// Fails with `message` if something is amiss.
pub fn refuse_if(is_amiss: bool, message: impl Display) -> Result<()> {
    if is_amiss { Err(Error::new(message)) } else { Ok(()) }
}

pub trait Context<T> {
    /// Prefixes the cause with what was being attempted.
    fn context(self, attempt: impl Display) -> Result<T>;

    /// Like `context`, and adds what the user can do.
    fn advise(self, attempt: impl Display, way_out: impl Display) -> Result<T>
    where
        Self: Sized,
    {
        self.context(attempt).map_err(|error| error.way_out(way_out))
    }
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, attempt: impl Display) -> Result<T> {
        self.map_err(|cause| Error::new(format_args!("{attempt}: {}", reason(cause))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_was_given_as_a_program_is_cut_before_its_arguments() {
        for line in ["./build.sh --token s3cret", "TOKEN=s3cret/x", "make -C /tmp/s3cret"] {
            let error = Error::cannot_execute(line.as_ref(), &std::io::ErrorKind::NotFound.into());
            assert!(!error.to_string().contains("s3cret"), "{error}");
        }
    }
}
