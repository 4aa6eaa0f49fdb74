//! oslo.rootwrap's filters, for a service that wants to check a command itself.
//!
//! Load a `rootwrap.conf` and its filter files once, as a [`Policy`], and ask it about any number of
//! requests. Asking has no side effects: it looks at files and at `/proc`, and runs nothing.
//!
//! ```
//! use unladen_rootwrap::{Policy, Verdict};
//!
//! # let top = tempfile::tempdir()?;
//! # let (conf, filters) = (top.path().join("rootwrap.conf"), top.path().join("rootwrap.d"));
//! # std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o755).create(&filters)?;
//! # std::fs::write(&conf, format!("[DEFAULT]\nfilters_path={}\nexec_dirs=/bin", filters.display()))?;
//! std::fs::write(filters.join("a.filters"), "[Filters]\nnap: RegExpFilter, sleep, root, sleep, \\d+")?;
//! let policy = Policy::load(&conf)?;
//!
//! let Verdict::Allow(allowed) = policy.decide(&["sleep", "5"]) else { panic!() };
//! assert_eq!(allowed.filter(), "nap");
//! assert_eq!(allowed.argv(), ["/bin/sleep", "5"]);
//! assert!(matches!(policy.decide(&["sleep", "forever"]), Verdict::Deny));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A verdict holds for the files, processes, working directory and `PATH` that the asking process
//! sees at that moment. The wrapper, as root, decides again for itself.
//!
//! To audit the crate, read `ini`, `config` and `load` for what the files mean; `pattern`, `filter`
//! and `policy` for what is allowed; `run` and `one_shot` for what is then done; and `daemon`.
//! The wrapper links neither that nor `native`, and only `unladen` itself links `audit`.
#![warn(missing_docs)]

#[doc(hidden)]
pub mod audit;
mod config;
mod daemon;
mod filter;
mod fuzzing;
mod host;
mod ini;
mod load;
mod native;
mod one_shot;
mod pattern;
mod policy;
mod problem;
mod program;
mod python_text;
mod run;
mod syslog;
mod syslog_names;
mod trust;

pub use self::policy::{Allowed, Policy, Verdict};
pub use self::problem::Problem;

/// For unladen's own programs and fuzzers. No interface for others.
#[doc(hidden)]
pub mod internal {
    pub use crate::daemon::client::main as client;
    pub use crate::daemon::{main as daemon, read_anything as read_any_message};
    pub use crate::fuzzing::read_any_file;
    pub use crate::one_shot::main as one_shot;
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
