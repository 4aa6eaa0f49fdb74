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
use crate::python_text::{escaped, quoted, shown};
pub use crate::syslog_names::Level;

const SOCKET: &str = "/dev/log";
const LONGEST_LINE: usize = 64 << 10;
/// A logger that has hung must not hang every command.
const TIMEOUT: Duration = Duration::from_secs(1);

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
    socket.set_write_timeout(Some(TIMEOUT))?;
    match socket.send_to(line, SOCKET) {
        Err(error) if error.raw_os_error() == Some(libc::EPROTOTYPE) => {
            let mut stream = UnixStream::connect(SOCKET)?;
            stream.set_write_timeout(Some(TIMEOUT))?;
            stream.write_all(line)
        }
        sent => sent.map(drop),
    }
}
