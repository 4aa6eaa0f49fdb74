//! The one error type.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a server cannot start or go on, worded for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

impl Error {
    pub(crate) fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }
}

/// Fails with `message` if something is amiss.
pub fn refuse_if(is_amiss: bool, message: impl Display) -> Result<()> {
    if is_amiss { Err(Error::new(message)) } else { Ok(()) }
}

pub trait Explain<T>: Sized {
    /// Puts what was being attempted before the cause.
    fn during(self, attempt: impl Display) -> Result<T>;

    /// Also puts the way out after it.
    fn explain(self, attempt: impl Display, way_out: impl Display) -> Result<T> {
        self.during(attempt).map_err(|Error(text)| Error(format!("{text}; {way_out}")))
    }
}

impl<T, E: Display> Explain<T> for Result<T, E> {
    fn during(self, attempt: impl Display) -> Result<T> {
        self.map_err(|cause| Error(format!("{attempt}: {}", unladen_sys::reason(cause))))
    }
}
