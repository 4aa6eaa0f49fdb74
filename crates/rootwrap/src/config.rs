//! What `rootwrap.conf` says.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::ini::{self, DEFAULT, Entry, Ini};
use crate::problem::Problem;
use crate::python_text::quoted;
use crate::syslog_names::{self, Level};

/// The standard streams, and the pipe that starting a command takes.
const FEWEST_OPEN_FILES: i64 = 5;

#[derive(Debug)]
pub struct Config {
    pub filters_path: Vec<PathBuf>,
    pub exec_dirs: Vec<PathBuf>,
    pub use_syslog: bool,
    pub facility: u8,
    pub level: Level,
    pub daemon_timeout: Duration,
    pub open_files: u64,
    pub allow_privsep_helper: bool,
    pub native_commands: bool,
    /// Names or ids.
    pub service_users: Vec<String>,
    /// Pieces of the two lists that a typo keeps from being used.
    pub unused_pieces: Vec<Problem>,
}

#[derive(Debug)]
pub enum ConfigError {
    Unreadable(Problem),
    Syntax(Vec<Problem>),
    Value(Vec<Problem>),
}

impl ConfigError {
    /// At least one.
    pub fn into_problems(self) -> Vec<Problem> {
        match self {
            Self::Unreadable(problem) => vec![problem],
            Self::Syntax(problems) | Self::Value(problems) => problems,
        }
    }
}

impl Config {
    pub const KEYS: &[&str] = &[
        "filters_path",
        "exec_dirs",
        "use_syslog",
        "syslog_log_facility",
        "syslog_log_level",
        "daemon_timeout",
        "rlimit_nofile",
        "allow_privsep_helper",
        "native_commands",
        "service_users",
    ];

    /// `search_path` is the value of `PATH`.
    pub fn parse(
        file: &Path,
        bytes: &[u8],
        search_path: Option<&OsStr>,
    ) -> Result<Self, ConfigError> {
        let ini = Ini::parse(file, bytes).map_err(ConfigError::Syntax)?;
        let syntax = |problem| ConfigError::Syntax(vec![problem]);
        if let Some(line) = ini.first_repeat() {
            return Err(syntax(Problem::new(file, line, "this is given twice; remove one")));
        }
        let entries = ini.members(DEFAULT).0;
        let mut values = Values { file, entries, wrong: Vec::new(), unused_pieces: Vec::new() };
        let no_path = || syntax(ini.lacks(file, DEFAULT, "filters_path under [DEFAULT]"));
        let searched = search_path.iter().flat_map(|all| all.as_bytes().split(|&b| b == b':'));
        let searched = searched.map(|piece| OsStr::from_bytes(piece).into());
        let config = Self {
            filters_path: values.directories("filters_path").ok_or_else(no_path)?,
            exec_dirs: values.directories("exec_dirs").unwrap_or_else(|| searched.collect()),
            facility: values
                .get("syslog_log_facility", facility)
                .unwrap_or(syslog_names::OWN_FACILITY),
            level: values.get("syslog_log_level", level).unwrap_or(Level::Error),
            use_syslog: values.get("use_syslog", boolean).unwrap_or(false),
            daemon_timeout: Duration::from_secs(
                values.get("daemon_timeout", integer).unwrap_or(600).clamp(0, u32::MAX.into())
                    as u64,
            ),
            open_files: values.get("rlimit_nofile", open_files).unwrap_or(1024),
            allow_privsep_helper: values.get("allow_privsep_helper", boolean).unwrap_or(true),
            native_commands: values.get("native_commands", boolean).unwrap_or(false),
            service_users: values.get("service_users", names).unwrap_or_default(),
            unused_pieces: values.unused_pieces,
        };
        if values.wrong.is_empty() { Ok(config) } else { Err(ConfigError::Value(values.wrong)) }
    }
}

struct Values<'a> {
    file: &'a Path,
    entries: Vec<&'a Entry<'a>>,
    wrong: Vec<Problem>,
    unused_pieces: Vec<Problem>,
}

impl Values<'_> {
    fn get<T>(&mut self, key: &str, read: fn(&str) -> Result<T, String>) -> Option<T> {
        let entry = self.entries.iter().find(|entry| entry.key == key)?;
        let complain = |why| self.wrong.push(Problem::new(self.file, entry.line, why));
        read(&entry.value).map_err(complain).ok()
    }

    fn directories(&mut self, key: &str) -> Option<Vec<PathBuf>> {
        let entry = self.entries.iter().find(|entry| entry.key == key)?;
        let mut used = Vec::new();
        for piece in entry.value.split(',') {
            match typo_in(piece) {
                Some(way_out) => {
                    let why = format!("{piece:?} in {key} is not used; {way_out}");
                    self.unused_pieces.push(Problem::new(self.file, entry.line, why));
                }
                None => used.push(piece.into()),
            }
        }
        Some(used)
    }
}

/// The original takes each of these for part of a directory's name, and finds nothing there.
fn typo_in(piece: &str) -> Option<&'static str> {
    if ini::trim(piece) != piece {
        Some("remove the blank beside its comma")
    } else if piece.starts_with(['"', '\'']) {
        Some("remove the quotes")
    } else {
        let has_comment =
            piece.split(ini::is_blank).skip(1).any(|word| word.starts_with(['#', ';']));
        has_comment.then_some("put the comment on a line of its own")
    }
}

fn boolean(text: &str) -> Result<bool, String> {
    match &*text.to_lowercase() {
        "1" | "yes" | "true" | "on" => Ok(true),
        "0" | "no" | "false" | "off" => Ok(false),
        _ => Err(format!("Not a boolean: {text}")),
    }
}

fn names(text: &str) -> Result<Vec<String>, String> {
    let names = text.split(|character| character == ',' || ini::is_blank(character));
    Ok(names.filter(|name| !name.is_empty()).map(String::from).collect())
}

fn integer(text: &str) -> Result<i64, String> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    if !digits.split('_').all(|run| !run.is_empty() && run.bytes().all(|b| b.is_ascii_digit())) {
        return Err(format!("invalid literal for int() with base 10: {}", quoted(text)));
    }
    let size = digits.replace('_', "").parse().unwrap_or(i64::MAX);
    Ok(if text.starts_with('-') { -size } else { size })
}

fn open_files(text: &str) -> Result<u64, String> {
    match integer(text)? {
        limit @ FEWEST_OPEN_FILES.. => Ok(limit as u64),
        _ => Err(format!("rlimit_nofile must be at least {FEWEST_OPEN_FILES}")),
    }
}

fn facility(text: &str) -> Result<u8, String> {
    syslog_names::facility(text).ok_or_else(|| format!("Unexpected syslog_log_facility: {text}"))
}

fn level(text: &str) -> Result<Level, String> {
    let unknown = || format!("Unexpected syslog_log_level: {}", quoted(text));
    Level::named(text).ok_or_else(unknown)
}
