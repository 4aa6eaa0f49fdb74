//! Runs the commands that its clients send, if the filters allow them.

fn main() -> std::process::ExitCode {
    unladen_rootwrap::internal::daemon()
}
