//! Commands that the user gives as one word, for a shell.

use std::ffi::{OsStr, OsString};

/// The words that run `script` in a shell.
pub fn shell_command(script: &OsStr) -> [OsString; 3] {
    ["/bin/sh".into(), "-c".into(), script.into()]
}
