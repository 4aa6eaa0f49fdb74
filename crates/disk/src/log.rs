//! The request log, in the line format of nbdkit's log filter.
//!
//! A connection formats its own lines and hands them over in batches. One thread writes them, so a
//! slow log delays no request.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use unladen_host::private::make_private;
use unladen_host::sync::{Lock, wait};
use unladen_host::user::User;
use unladen_nbd::{ADVERTISED_PAYLOAD, Command, Errno, Export, Extent, Request};

use crate::disks::Lease;
use crate::notices::Notices;

/// Lines gather for this long, unless a connection starts or ends.
const DELAY: Duration = Duration::from_millis(20);
/// Past this, lines are dropped.
const LARGEST_BACKLOG: usize = 16 << 20;

pub struct Log {
    file: File,
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    lines: Vec<u8>,
    is_urgent: bool,
    is_being_written: bool,
    writer_sleeps: bool,
    has_gap: bool,
}

impl Log {
    /// `-` is standard error. The file is made private, because an export's name is the key to its disk.
    /// It may belong to the `user` that the server will become.
    pub fn open(path: &Path, user: Option<&User>) -> io::Result<Self> {
        let file = match path == "-" {
            true => io::stderr().as_fd().try_clone_to_owned()?.into(),
            false => File::options().append(true).create(true).mode(0o600).open(path)?,
        };
        let is_stream = path == "-" || path.starts_with("/dev") && !path.starts_with("/dev/shm");
        if file.metadata()?.is_file() && !is_stream {
            make_private(&file, user.map(|user| user.uid.as_raw()))?;
        }
        let mut ready = Vec::new();
        Clock::default().stamp(now(), &mut ready);
        // nbdkit's number for a server whose requests run in parallel.
        ready.extend(b" Ready thread_model=3\n");
        let backlog = Mutex::new(Backlog { lines: ready, ..Backlog::default() });
        Ok(Self { file, backlog, changed: Condvar::new() })
    }

    pub fn truncate(&self) -> io::Result<()> {
        if self.file.metadata()?.is_file() { self.file.set_len(0) } else { Ok(()) }
    }

    fn add(&self, lines: &[u8], is_urgent: bool) {
        let mut backlog = self.backlog.locked();
        if backlog.lines.len() < LARGEST_BACKLOG {
            backlog.lines.extend_from_slice(lines);
        } else {
            backlog.has_gap = true;
        }
        backlog.is_urgent |= is_urgent;
        if std::mem::take(&mut backlog.writer_sleeps) || is_urgent {
            self.changed.notify_all();
        }
    }

    /// Never returns.
    pub fn write_as_lines_come(&self, notices: &Notices) {
        let mut lines = Vec::new();
        let mut is_failing = false;
        loop {
            let mut backlog = self.backlog.locked();
            backlog.is_being_written = false;
            self.changed.notify_all();
            if !backlog.is_urgent {
                backlog = wait(&self.changed, backlog, Some(DELAY));
            }
            while backlog.lines.is_empty() {
                (lines, backlog.lines, backlog.writer_sleeps) = (Vec::new(), Vec::new(), true);
                backlog = wait(&self.changed, backlog, None);
            }
            std::mem::swap(&mut lines, &mut backlog.lines);
            (backlog.is_being_written, backlog.is_urgent) = (true, false);
            let has_gap = std::mem::take(&mut backlog.has_gap);
            drop(backlog);
            let outcome = (&self.file).write_all(&lines);
            lines.clear();
            if let (Err(error), false) = (&outcome, is_failing) {
                notices.sparingly(format_args!(
                    "cannot write the log, so it will have a gap: {error}"
                ));
            } else if has_gap {
                notices.sparingly("the log's file is too slow, so lines were left out");
            }
            is_failing = outcome.is_err();
        }
    }

    /// Waits until the lines handed over so far are written.
    pub fn finish(&self, timeout: Duration) {
        self.add(&[], true);
        let is_behind =
            |backlog: &mut Backlog| backlog.is_being_written || !backlog.lines.is_empty();
        drop(self.changed.wait_timeout_while(self.backlog.locked(), timeout, is_behind));
    }
}

/// The time since 1970.
pub fn now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Writes times in UTC, as nbdkit does, working out the date once a second.
#[derive(Default)]
struct Clock {
    second: u64,
    text: String,
}

impl Clock {
    fn stamp(&mut self, time: Duration, out: &mut Vec<u8>) {
        if time.as_secs() != self.second || self.text.is_empty() {
            self.second = time.as_secs();
            let text = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + time).to_string();
            self.text = text.replace('T', " ").replace('Z', ".");
        }
        out.extend_from_slice(self.text.as_bytes());
        let micros = time.subsec_micros();
        out.extend(
            [100_000, 10_000, 1000, 100, 10, 1].map(|unit| b'0' + (micros / unit % 10) as u8),
        );
    }
}

/// One connection's lines.
pub struct Journal<'a> {
    log: &'a Log,
    clock: Clock,
    prefix: String,
    transactions: u64,
    lines: Vec<u8>,
}

impl<'a> Journal<'a> {
    pub fn open(
        log: &'a Log,
        connection: u64,
        name: &str,
        export: &Export,
        is_tls: bool,
        lease: &Lease<'_>,
    ) -> Self {
        let clock = Clock::default();
        let prefix = format!(" connection={connection} ");
        let mut journal = Self { log, clock, prefix, transactions: 0, lines: Vec::new() };
        let tls = u8::from(is_tls);
        let write = u8::from(!export.is_read_only);
        let Export { size, preferred_block, .. } = export;
        // 2 is nbdkit's word for native support.
        let zero = 2 * write;
        let fua = 2 * u8::from(export.offers_fua);
        // These two are not nbdkit's. They tell a reader when a disk's blocks are gone.
        let disk = &lease.disk.id[..16];
        let grace = lease
            .grace()
            .map(|grace| format!(" grace={}", grace.as_secs_f64()))
            .unwrap_or_default();
        journal.event(&format!(
            "Connect export={} tls={tls} size={size:#x} minsize=0x1 prefsize={preferred_block:#x} \
             maxsize={ADVERTISED_PAYLOAD:#x} write={write} flush=1 rotational=0 trim={write} \
             zero={zero} fua={fua} extents=1 cache=2 fast_zero={write} disk={disk}{grace}",
            quoted(name)
        ));
        journal
    }

    fn event(&mut self, text: &str) {
        self.start_line(now());
        self.text(text).text("\n");
        self.log.add(&std::mem::take(&mut self.lines), true);
    }

    /// Adds the lines for the start and the end of a request.
    pub fn record(
        &mut self,
        request: &Request,
        started: Duration,
        outcome: Result<&[Extent], Errno>,
    ) {
        let action = match request.command {
            Command::Read { .. } => "Read",
            Command::Write => "Write",
            Command::Flush => "Flush",
            Command::Trim => "Trim",
            Command::Cache => "Cache",
            Command::Zero { .. } => "Zero",
            Command::Status { .. } => "Extents",
            Command::Disconnect | Command::Unknown => return,
        };
        self.transactions += 1;
        let mut id = itoa::Buffer::new();
        let id = id.format(self.transactions);
        self.start_line(started);
        self.text(action).text(" id=").text(id);
        if request.command != Command::Flush {
            self.text(" offset=").hex(request.offset).text(" count=").hex(request.length);
        }
        let fua = request.has_fua();
        match request.command {
            Command::Write | Command::Trim => self.flag(" fua=", fua),
            Command::Zero { provision, fast } => {
                self.flag(" trim=", !provision).flag(" fua=", fua).flag(" fast=", fast)
            }
            Command::Status { only_one } => self.flag(" req_one=", only_one),
            _ => self,
        };
        self.text(" ...\n");
        self.start_line(now());
        self.text("...").text(action).text(" id=").text(id);
        match outcome {
            Ok([]) => self.text(" return=0\n"),
            Ok(extents) => self.extents(request.offset, extents).text(" return=0\n"),
            Err(errno) => self.text(" return=-1 error=").text(errno.name()).text("\n"),
        };
    }

    pub fn hand_over(&mut self) {
        if !self.lines.is_empty() {
            self.log.add(&self.lines, false);
            self.lines.clear();
        }
    }

    pub fn shrink(&mut self) {
        self.lines.shrink_to_fit();
    }

    fn extents(&mut self, mut offset: u64, extents: &[Extent]) -> &mut Self {
        for (index, extent) in extents.iter().enumerate() {
            let state = match (extent.is_hole, extent.is_zero) {
                (true, true) => " \"hole,zero\"",
                (true, false) => " \"hole\"",
                (false, true) => " \"zero\"",
                (false, false) => " \"\"",
            };
            self.text(if index == 0 { " extents=(" } else { " " });
            self.hex(offset).text(" ").hex(extent.length).text(state);
            offset += extent.length;
        }
        self.text(")")
    }

    fn start_line(&mut self, time: Duration) {
        self.clock.stamp(time, &mut self.lines);
        self.lines.extend_from_slice(self.prefix.as_bytes());
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.lines.extend_from_slice(text.as_bytes());
        self
    }

    fn flag(&mut self, key: &str, is_set: bool) -> &mut Self {
        self.text(key).text(if is_set { "1" } else { "0" })
    }

    fn hex(&mut self, number: u64) -> &mut Self {
        let digit = |place: u32| b"0123456789abcdef"[(number >> (4 * place)) as usize % 16];
        self.text("0x").lines.extend((0..=(number | 1).ilog2() / 4).rev().map(digit));
        self
    }
}

impl Drop for Journal<'_> {
    fn drop(&mut self) {
        self.event(&format!("Disconnect transactions={}", self.transactions));
    }
}

/// Quotes for a shell as nbdkit does. Unlike there, a name cannot break the line.
fn quoted(name: &str) -> String {
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_=,:/".contains(c))
    {
        return name.into();
    }
    let mut text = String::from('"');
    for character in name.chars() {
        match character {
            '$' | '`' | '\\' | '"' => text.extend(['\\', character]),
            _ if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') => {
                text.extend(character.escape_default())
            }
            _ => text.push(character),
        }
    }
    text + "\""
}
