//! Has the standing rootwrap service run a command, with no sudo.

fn main() -> std::process::ExitCode {
    unladen_rootwrap::internal::client()
}
