//! How a request fails.

use std::borrow::Cow;

/// The errors that the protocol has numbers for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errno {
    /// EPERM
    NotPermitted = 1,
    /// EIO
    Io = 5,
    /// ENOMEM
    NoMemory = 12,
    /// EINVAL
    Invalid = 22,
    /// ENOSPC
    NoSpace = 28,
    /// EOVERFLOW
    TooBig = 75,
    /// ENOTSUP
    NotSupported = 95,
}

impl Errno {
    /// Its name in C.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotPermitted => "EPERM",
            Self::Io => "EIO",
            Self::NoMemory => "ENOMEM",
            Self::Invalid => "EINVAL",
            Self::NoSpace => "ENOSPC",
            Self::TooBig => "EOVERFLOW",
            Self::NotSupported => "ENOTSUP",
        }
    }
}

/// A request that failed, after which the connection goes on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// What the client's program is told.
    pub errno: Errno,
    pub(crate) message: Cow<'static, str>,
}

impl Fault {
    /// The `message` reaches clients that take structured replies.
    pub fn new(errno: Errno, message: impl Into<Cow<'static, str>>) -> Self {
        Self { errno, message: message.into() }
    }
}
