//! Leaving the foreground as nbdkit does: the command returns once the server is ready.

use std::io::{self, PipeWriter, Read, Write};

use unladen_host::{Context, Error, Result};

const READY: &str = "\0";

/// The process that started the server, until it is told how that went.
pub struct Parent(Option<PipeWriter>);

impl Parent {
    pub const NONE: Self = Self(None);

    /// Says whether there was one, in which case standard error now leads nowhere, unless it is kept.
    pub fn release(&mut self, keeps_stderr: bool) -> io::Result<bool> {
        let Some(pipe) = &mut self.0 else { return Ok(false) };
        // A script that reads our output would otherwise wait for the server's end.
        let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&null)?;
        rustix::stdio::dup2_stdout(&null)?;
        if !keeps_stderr {
            rustix::stdio::dup2_stderr(&null)?;
        }
        pipe.write_all(READY.as_bytes())?;
        self.0 = None;
        Ok(true)
    }
}

/// Runs `serve` in a new session, and returns once that is ready or has failed.
pub fn start(serve: impl FnOnce(&mut Parent) -> Result<u8>) -> Result<()> {
    let attempt = "cannot go into the background";
    let (mut reader, writer) = io::pipe().context(attempt)?;
    let server = unladen_sys::process::fork(move || {
        let _ = rustix::process::setsid();
        let mut parent = Parent(Some(writer));
        if let (Err(error), Some(mut pipe)) = (serve(&mut parent), parent.0) {
            let _ = write!(pipe, "{error}");
        }
    });
    server.advise(attempt, "use -f")?;
    let mut report = String::new();
    reader.read_to_string(&mut report).context(attempt)?;
    match report.as_str() {
        READY => Ok(()),
        "" => Err(Error::new("the server ended before it was ready")),
        _ => Err(Error::new(report)),
    }
}
