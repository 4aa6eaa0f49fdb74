//! `unladen-rootwrap-client`: has the standing service run a command, or a batch.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufWriter, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::stdio::{stderr, stdin, stdout};
use unladen_sys::reason;

use super::calls::{self, BatchCommand, Reply};
use super::{frames, json, service, stand_in};
use crate::program::{self, FAILED, NO_COMMAND, Refusal, UNAUTHORIZED};
use crate::run::Outcome;

/// How long a service may take to be back, once the last one has let go of its socket.
const RESTARTS_WITHIN: Duration = Duration::from_secs(5);
/// And to replace the socket, and give the new one its mode.
const LISTENS_WITHIN: Duration = Duration::from_millis(200);

const HELP: &str = "\
Have the standing rootwrap service run a command, with no sudo

Usage: unladen-rootwrap-client SOCKET COMMAND...
       unladen-rootwrap-client --batch [--keep-going] SOCKET

A batch is read from standard input, a command on each line: [WORD...] or
{\"argv\": [WORD...], \"stdin\": TEXT}. Each gets a line of JSON on standard output.

Example:
  unladen-rootwrap-client /run/neutron-rootwrap.sock ip netns list";

/// The whole of the client.
pub fn main() -> ExitCode {
    if stand_in::play_part() { ExitCode::SUCCESS } else { program::main(HELP, run) }
}

fn run(_: &OsStr, arguments: &[OsString]) -> Result<u8, Refusal> {
    let count = arguments.iter().take_while(|word| word.as_bytes().starts_with(b"-")).count();
    let (options, rest) = arguments.split_at(count);
    let mut options: Vec<_> = options.iter().map(|option| option.as_bytes()).collect();
    options.sort_unstable();
    match (&options[..], rest) {
        ([], [socket, words @ ..]) if !words.is_empty() => one(socket, words),
        ([b"--batch"], [socket]) => batch(socket, false),
        ([b"--batch", b"--keep-going"], [socket]) => batch(socket, true),
        ([], _) => Err(Refusal::new(NO_COMMAND, "No command specified; see --help")),
        _ => Err(Refusal::new(NO_COMMAND, format!("cannot take {arguments:?}; see --help"))),
    }
}

fn one(socket: &OsStr, words: &[OsString]) -> Result<u8, Refusal> {
    let command = BatchCommand { words: words.into(), stdin: Vec::new() };
    let mut outcomes = ask(socket, Some(words), |out| {
        out.write_all(br#"[null,"run_one_command",["#)?;
        command.write_words(out)?;
        out.write_all(b"],{}]")
    })?;
    let outcome =
        outcomes.pop().flatten().ok_or_else(|| Refusal::new(FAILED, "there is no result"))?;
    let _ = io::stdout().write_all(&outcome.stdout);
    let _ = io::stderr().write_all(&outcome.stderr);
    Ok(outcome.exit_status())
}

fn batch(socket: &OsStr, keep_going: bool) -> Result<u8, Refusal> {
    let mut text = Vec::new();
    let commands = match io::stdin().take(frames::LARGEST + 1).read_to_end(&mut text) {
        Ok(size) if size as u64 <= frames::LARGEST => calls::parse_lines(&text),
        Ok(_) => Err(format!("it is over {} MiB", frames::LARGEST >> 20)),
        Err(error) => Err(reason(error)),
    };
    let unread =
        |why| Refusal::new(NO_COMMAND, format!("nothing was run, for a fault in the batch: {why}"));
    let commands = commands.map_err(unread)?;
    let outcomes = ask(socket, None, |out| {
        out.write_all(br#"[null,"run_commands",["#)?;
        json::write_list(out, &commands, BatchCommand::write)?;
        write!(out, ",{keep_going}],{{}}]")
    })?;
    let mut out = BufWriter::new(io::stdout().lock());
    match outcomes
        .iter()
        .try_for_each(|outcome| write_line(&mut out, outcome))
        .and_then(|()| out.flush())
    {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Refusal::new(
            FAILED,
            format!("the batch ran, but its results cannot be written: {}", reason(error)),
        )),
        _ => Ok(outcomes.iter().flatten().map(Outcome::exit_status).find(|&s| s != 0).unwrap_or(0)),
    }
}

fn write_line(out: &mut dyn Write, outcome: &Option<Outcome>) -> io::Result<()> {
    let Some(outcome) = outcome else {
        return writeln!(out, r#"{{"schema":1,"status":null,"stdout":"","stderr":""}}"#);
    };
    write!(out, r#"{{"schema":1,"status":{},"stdout":"#, outcome.exit_status())?;
    json::write_text(out, &outcome.stdout)?;
    out.write_all(br#","stderr":"#)?;
    json::write_text(out, &outcome.stderr)?;
    out.write_all(b"}\n")
}

/// `words` are those of a single command.
fn ask(
    socket: &OsStr,
    words: Option<&[OsString]>,
    request: impl Fn(&mut dyn Write) -> io::Result<()>,
) -> Result<Vec<Option<Outcome>>, Refusal> {
    let failed = |why: String| Refusal::new(FAILED, format!("{}: {why}", socket.display()));
    let unreachable = |error: io::Error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            let user = rustix::process::geteuid().as_raw();
            let why = format!(
                "user {user} is not among the service_users, or may not enter the socket's directory"
            );
            Refusal { status: UNAUTHORIZED, ..failed(why) }
        }
        _ => {
            failed(format!("cannot reach the rootwrap service: {}; is it started?", reason(error)))
        }
    };
    let stream = connect(socket).map_err(unreachable)?;
    // A service that turns us away says why and hangs up, so its reply counts even if this fails.
    let _ = send_streams(&stream).and_then(|()| frames::send(&stream, request));
    // The command runs all the same if no process can be started.
    let _ = words.map(|words| stand_in::keep(&stream, words));
    let unanswered =
        |_| failed("the service gave no answer, so the command may or may not have run".into());
    let reply = frames::receive(&mut &stream, 8 * frames::LARGEST).map_err(unanswered)?;
    Reply::outcomes(&reply, words.is_none())
        .map_err(|(status, why)| Refusal { status, ..failed(why) })
}

fn connect(socket: &OsStr) -> io::Result<UnixStream> {
    let started = Instant::now();
    let mut last_refused = started;
    loop {
        match UnixStream::connect(socket) {
            Err(error)
                if error.kind() == io::ErrorKind::ConnectionRefused
                    && started.elapsed() < RESTARTS_WITHIN =>
            {
                last_refused = Instant::now()
            }
            Err(_) if last_refused.elapsed() < LISTENS_WITHIN => {}
            outcome => return outcome,
        }
        std::thread::sleep(LISTENS_WITHIN / 20);
    }
}

fn send_streams(stream: &UnixStream) -> io::Result<()> {
    let streams = [stdin(), stdout(), stderr()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&streams));
    sendmsg(stream, &[IoSlice::new(&[service::VERSION])], &mut attached, SendFlags::empty())?;
    Ok(())
}
