//! Safe wrappers over the Linux calls that rustix does not offer safely.
//!
//! This is the only crate of unladen that holds `unsafe` code, and it holds no policy. It serves
//! the other crates of the workspace and is not an interface for other programs.
#![doc(hidden)]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("unladen runs on Linux, on x86-64 and AArch64");

pub mod descriptors;
pub mod flush;
pub mod locks;
pub mod loop_device;
pub mod mappings;
pub mod mark;
pub mod network;
pub mod pages;
pub mod perf;
pub mod process;
pub mod restart;
pub mod scheduling;
pub mod seccomp;
pub mod signal;
pub mod startup;
mod static_names;
pub mod users;
mod wording;

use std::io;

pub use self::wording::{reason, show_size};

/// Turns the C convention of -1 and `errno` into a `Result`.
fn check<T: PartialEq + From<i8>>(status: T) -> io::Result<T> {
    if status == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(status) }
}
