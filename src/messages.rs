//! Lines for the user. A closed stream is never a reason to fail.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Context;
use unladen_sys::reason;

pub const EMPHASIS: Style = Style::new().bold();

pub fn notice(text: impl Display) {
    line(format_args!("{EMPHASIS}unladen:{EMPHASIS:#} {}", inert(text)));
}

pub fn error(text: impl Display) {
    let red = AnsiColor::Red.on_default().bold();
    line(format_args!("{red}unladen: error:{red:#} {}", inert(reason(text))));
}

/// Writes to standard error, dropping styles where they are unwanted.
pub fn line(text: impl Display) {
    let _ = anstream::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Writes a command's result to standard output, in the same way. That can fail, as on a full disk.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    let mut out = anstream::stdout();
    match out.write_all(text.to_string().as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints a command's result, unless a document has taken standard output.
pub fn report(text: &str, is_stdout_taken: bool) -> anyhow::Result<()> {
    if is_stdout_taken {
        line(text.trim_end());
        return Ok(());
    }
    print(text)
}

/// The lines that tell what to do about a finding.
pub fn remedy(remedy: Option<&str>, advice: &str) -> impl Iterator<Item = String> + use<> {
    let fix = remedy.map(|remedy| format!("    fix:  {}", inert(remedy)));
    fix.into_iter().chain([format!("    note: {}", inert(advice))])
}

/// Escapes control characters, so that a file's name cannot forge a line or drive the terminal.
pub fn inert(text: impl Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        match character {
            control if control.is_control() && control != '\t' => {
                escaped.extend(control.escape_default())
            }
            plain => escaped.push(plain),
        }
    }
    escaped
}
