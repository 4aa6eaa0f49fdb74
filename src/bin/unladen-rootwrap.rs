//! Runs one command, if the filters allow it.

fn main() -> std::process::ExitCode {
    unladen_rootwrap::internal::one_shot()
}
