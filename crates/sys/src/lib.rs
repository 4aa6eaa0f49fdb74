//! Safe wrappers over the Linux calls that rustix does not offer safely.
//!
//! This is the only crate of unladen that holds `unsafe` code, and it holds no policy. It serves
//! the other crates of the workspace and is not an interface for other programs.
#![doc(hidden)]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("unladen runs on Linux, on x86-64 and AArch64");

pub mod descriptors;
pub mod flush;
pub mod loop_device;
mod math;
pub mod memory;
pub mod network;
pub mod pages;
pub mod process;
pub mod seccomp;
pub mod signal;
pub mod startup;
mod static_names;
pub mod trace;
pub mod users;

use std::io;

/// An error's text as strerror(3) has it, without the " (os error N)" that std adds.
pub fn reason(error: impl std::fmt::Display) -> String {
    let text = error.to_string();
    let mut parts = text.split(" (os error ");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |bare, part| match part.split_once(')') {
        Some((number, rest)) if number.parse::<i32>().is_ok() => bare + rest,
        _ => bare + " (os error " + part,
    })
}

/// Turns the C convention of -1 and `errno` into a `Result`.
fn check<T: PartialEq + From<i8>>(status: T) -> io::Result<T> {
    if status == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(status) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_loses_only_the_numbers() {
        let absent = io::Error::from_raw_os_error(libc::ENOENT);
        assert_eq!(reason(format_args!("{absent}; make it")), "No such file or directory; make it");
        assert_eq!(reason("a file (os error or not)"), "a file (os error or not)");
    }
}
