//! The error for a flush that was put off, and then failed.

use std::fmt::Display;
use std::io;

use unladen_host::Error;

const DO_NOT_TRUST: &str = "do not trust what the job wrote there, and see the kernel's log";

pub fn failure(what: impl Display, cause: &io::Error) -> Error {
    let cause = unladen_sys::reason(cause);
    Error::new(format_args!("the final flush of {what} failed: {cause}")).way_out(DO_NOT_TRUST)
}
