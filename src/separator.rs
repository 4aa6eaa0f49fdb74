//! Telling a job from a value that was meant for an option.

use std::ffi::OsString;

/// Refuses `run --keep a b -- make`, where `b` would be taken for the job.
pub fn check(command: &[OsString]) -> anyhow::Result<()> {
    let before_command = std::env::args_os().rev().nth(command.len());
    if command.iter().any(|word| word == "--") && before_command.is_none_or(|word| word != "--") {
        anyhow::bail!(
            "{:?} belongs to no option; repeat an option for each value, write \
             --short-sweeps=NAME with its =, and put -- before the job",
            command[0]
        );
    }
    Ok(())
}
