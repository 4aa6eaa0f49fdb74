//! The original's lines in the system log.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::time::Duration;

use unladen_sys::users::{Account, login_name};

use crate::config::Config;
use crate::filter::base_name;
use crate::host::variable;
use crate::policy::Allowed;

const SOCKET: &str = "/dev/log";
const LONGEST_LINE: usize = 64 << 10;
/// A logger that has hung must not hang every command.
const PATIENCE: Duration = Duration::from_secs(1);

pub const OWN_FACILITY: u8 = 5;
const FACILITIES: &str = "kern user mail daemon auth syslog lpr news uucp cron authpriv ftp ntp \
    security console solaris-cron local0 local1 local2 local3 local4 local5 local6 local7";

pub fn facility(name: &str) -> Option<u8> {
    let constant = |known: &str| format!("LOG_{}", known.replace("aris-", "").to_uppercase());
    let number = FACILITIES.split(' ').position(|known| name == known || name == constant(known));
    number.map(|number| number as u8)
}

/// Numbered as in syslog(3).
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Level {
    Critical = 2,
    Error = 3,
    Warning = 4,
    Info = 6,
}

impl Level {
    pub fn named(name: &str) -> Option<Self> {
        match &*name.to_uppercase() {
            "CRITICAL" | "FATAL" => Some(Self::Critical),
            "ERROR" => Some(Self::Error),
            "WARNING" | "WARN" => Some(Self::Warning),
            "INFO" | "DEBUG" | "NOTSET" => Some(Self::Info),
            _ => None,
        }
    }
}

pub struct Syslog<'a> {
    pub program: &'a OsStr,
    pub config: &'a Config,
}

impl Syslog<'_> {
    /// Nothing fails for want of a logger.
    pub fn send(&self, level: Level, text: impl FnOnce() -> String) {
        if !self.config.use_syslog || level > self.config.level {
            return;
        }
        let priority = self.config.facility << 3 | level as u8;
        let program = shown(base_name(self.program.as_bytes()));
        let mut line = format!("<{priority}>");
        // A word must not be able to forge a line.
        for character in format!("{program}: {}", text()).chars() {
            match character {
                _ if line.len() >= LONGEST_LINE => break,
                control if control.is_control() => line += &escaped(control),
                plain => line.push(plain),
            }
        }
        line.push('\0');
        let _ = deliver(line.as_bytes());
    }

    pub fn executing(&self, allowed: &Allowed) {
        self.send(Level::Info, || {
            let named = || ["USER", "USERNAME", "LOGNAME"].into_iter().find_map(variable);
            let login = login_name().or_else(named).unwrap_or_else(|| "None".into());
            let uid = rustix::process::getuid().as_raw();
            let account = Account::by_id(uid).ok().flatten();
            let user = account.map_or_else(|| uid.to_string().into(), |account| account.name);
            let words: Vec<_> = allowed.argv().iter().map(|word| quoted(word.as_bytes())).collect();
            let login = login.display();
            let user = user.display();
            let words = words.join(", ");
            format!("({login} > {user}) Executing [{words}] (filter match = {})", allowed.filter())
        });
    }
}

fn deliver(line: &[u8]) -> std::io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(PATIENCE))?;
    match socket.send_to(line, SOCKET) {
        Err(error) if error.raw_os_error() == Some(libc::EPROTOTYPE) => {
            let mut stream = UnixStream::connect(SOCKET)?;
            stream.set_write_timeout(Some(PATIENCE))?;
            stream.write_all(line)
        }
        sent => sent.map(drop),
    }
}

/// As Python prints a string, with `\udcff` for a byte that is not UTF-8.
pub fn shown(bytes: &[u8]) -> String {
    spelled(bytes, |character| character.into())
}

/// As Python's `repr`.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    let bytes = text.as_ref();
    let quote = if bytes.contains(&b'\'') && !bytes.contains(&b'"') { '"' } else { '\'' };
    let inner = spelled(bytes, |character| match character {
        special if special == quote || special == '\\' => format!("\\{special}"),
        ' ' => ' '.into(),
        unseen if unseen.is_control() || unseen.is_whitespace() => escaped(unseen),
        plain => plain.into(),
    });
    format!("{quote}{inner}{quote}")
}

fn spelled(bytes: &[u8], spell: impl Fn(char) -> String) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.extend(chunk.valid().chars().map(&spell));
        text.extend(chunk.invalid().iter().map(|byte| format!("\\udc{byte:02x}")));
    }
    text
}

fn escaped(character: char) -> String {
    match character {
        '\t' | '\n' | '\r' => character.escape_default().to_string(),
        ..='\u{ff}' => format!("\\x{:02x}", character as u32),
        _ => format!("\\u{:04x}", character as u32),
    }
}
