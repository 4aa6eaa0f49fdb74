//! One thread, as three small files of `/proc` describe it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::OFlags;
use rustix::process::Pid;
use unladen_host::access::Access;

use super::calls::Invocation;
use crate::event::{Usage, Wait};

/// The kernel's flags for a task that is on its way out, and for one that has executed nothing.
const EXITING: u64 = 0x4;
const FORKED_ONLY: u64 = 0x40;

/// From `/proc/PID/stat`.
#[derive(Clone, Debug, Default)]
pub(super) struct Stat {
    pub name: Vec<u8>,
    pub state: char,
    pub parent: i32,
    pub threads: u64,
    /// Each exec moves it. 0 if we may not know, and until an exec is complete.
    pub environment_end: u64,
    flags: u64,
    usage: Usage,
}

impl Stat {
    pub fn of(access: &Access, process: i32) -> Option<Self> {
        Self::parse(&access.procfs().read(&format!("{process}/task/{process}/stat"), 1024).ok()?)
    }

    fn parse(text: &[u8]) -> Option<Self> {
        // The name may hold anything, brackets included.
        let start = text.iter().position(|&byte| byte == b'(')? + 1;
        let end = text.iter().rposition(|&byte| byte == b')')?;
        let fields: Vec<_> =
            str::from_utf8(&text[end + 1..]).ok()?.split_ascii_whitespace().collect();
        // Numbered as in proc_pid_stat(5).
        let field =
            |number: usize| fields.get(number - 3).and_then(|f| f.parse().ok()).unwrap_or(0u64);
        Some(Self {
            name: text.get(start..end)?.into(),
            state: fields.first()?.chars().next()?,
            parent: field(4) as i32,
            threads: field(20),
            environment_end: field(51),
            flags: field(9),
            usage: Usage {
                page_faults: field(10),
                user_ticks: field(14),
                system_ticks: field(15),
                caught_signals: field(34),
                is_fork: field(9) & FORKED_ONLY != 0,
                ..Usage::default()
            },
        })
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    pub fn is_exiting(&self) -> bool {
        self.flags & EXITING != 0 || self.is_dead()
    }

    pub fn is_fork(&self) -> bool {
        self.usage.is_fork
    }
}

/// From `/proc/PID/schedstat`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Schedule {
    ran: f64,
    queued: f64,
    turns: u64,
}

impl Schedule {
    fn parse(text: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(text).ok()?.split_ascii_whitespace();
        let mut next = || fields.next()?.parse::<u64>().ok();
        Some(Self { ran: next()? as f64 / 1e9, queued: next()? as f64 / 1e9, turns: next()? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Position {
    Running,
    In(Invocation),
    /// It is blocked, and we may not ask in which call.
    Hidden,
}

/// A file that is read again and again. Opening it costs more than reading it.
struct Reread {
    name: &'static str,
    file: Option<File>,
}

pub(super) struct Thread {
    id: Pid,
    directory: String,
    keeps_files: bool,
    files: [Reread; 3],
    schedule: Option<Schedule>,
    pub stat: Stat,
    pub position: Position,
    last_disk_wait: Option<Invocation>,
    /// When it was last seen to have run.
    pub last_ran: f64,
    /// How long it ran, and was queued, between the last two looks.
    pub ran: f64,
    pub queued: f64,
    /// What it waits for, once that has been worked out. The inner `None` is the job itself.
    pub wait: Option<Option<Wait>>,
}

const SCHEDSTAT: usize = 0;
const SYSCALL: usize = 1;
const STAT: usize = 2;

impl Thread {
    /// Without `keeps_files` it holds no descriptors.
    pub fn new(process: i32, id: Pid, keeps_files: bool) -> Self {
        Self {
            id,
            directory: format!("{process}/task/{id}"),
            keeps_files,
            files: ["schedstat", "syscall", "stat"].map(|name| Reread { name, file: None }),
            schedule: None,
            stat: Stat::default(),
            position: Position::Running,
            last_disk_wait: None,
            last_ran: 0.0,
            ran: 0.0,
            queued: 0.0,
            wait: None,
        }
    }

    pub fn id(&self) -> Pid {
        self.id
    }

    /// Looks again, `interval` after the last sample, and says whether it is still there.
    ///
    /// With `is_hurried`, a thread that has long been still is not asked whether it has just woken.
    pub fn update(&mut self, access: &Access, now: f64, interval: f64, is_hurried: bool) -> bool {
        let mut buffer = [0; 1024];
        let schedule = self.read(access, SCHEDSTAT, &mut buffer).ok().and_then(Schedule::parse);
        let has_run =
            schedule.is_none() || schedule != self.schedule || self.position == Position::Running;
        let current = schedule.unwrap_or_default();
        (self.ran, self.queued) = match std::mem::replace(&mut self.schedule, schedule) {
            Some(last) => {
                ((current.ran - last.ran).max(0.0), (current.queued - last.queued).max(0.0))
            }
            None => (current.ran.min(interval), current.queued.min(interval)),
        };
        if !has_run && is_hurried && now - self.last_ran > 1.0 {
            return true;
        }
        // It may have woken, and not have had a CPU yet.
        if !has_run && matches!(self.ask_position(access), Position::In(_)) {
            return true;
        }
        let Some(stat) = self.read(access, STAT, &mut buffer).ok().and_then(Stat::parse) else {
            return false;
        };
        self.position = match stat.state {
            'R' => Position::Running,
            state => match self.ask_position(access) {
                // The state is read in an instant, while the call shows only if the thread stays
                // blocked meanwhile. A short wait for the disk is then likely the same as the last.
                Position::Running if state == 'D' => {
                    self.last_disk_wait.map_or(Position::Hidden, Position::In)
                }
                position => position,
            },
        };
        if let ('D', Position::In(call)) = (stat.state, self.position) {
            self.last_disk_wait = Some(call);
        }
        self.stat = stat;
        if has_run || self.position == Position::Running {
            self.last_ran = now;
            self.wait = None;
        }
        !self.stat.is_dead()
    }

    fn ask_position(&mut self, access: &Access) -> Position {
        match self.read(access, SYSCALL, &mut [0; 256]).map(String::from_utf8_lossy) {
            Ok(text) => Invocation::parse(&text).map_or(Position::Running, Position::In),
            Err(_) => Position::Hidden,
        }
    }

    pub fn usage(&self) -> Usage {
        let schedule = self.schedule.unwrap_or_default();
        Usage { cpu_seconds: schedule.ran, turns: schedule.turns, ..self.stat.usage }
    }

    /// The processes that it has started, and that are still its own.
    pub fn children(&self, access: &Access) -> Vec<i32> {
        children_in(access, &self.directory)
    }

    /// The function of the kernel that it is blocked in. Empty for another user's thread.
    pub fn kernel_function(&self, access: &Access) -> String {
        let name = access.procfs().read(&format!("{}/wchan", self.directory), 128);
        String::from_utf8_lossy(&name.unwrap_or_default()).trim_matches('0').into()
    }

    fn read<'a>(
        &mut self,
        access: &Access,
        which: usize,
        into: &'a mut [u8],
    ) -> io::Result<&'a [u8]> {
        let Reread { name, file } = &mut self.files[which];
        let open = || access.procfs().file(&format!("{}/{name}", self.directory), OFlags::RDONLY);
        let opened = file.take().map_or_else(|| access.to(self.id, open), Ok)?;
        let length = match opened.read_at(into, 0) {
            // The process has changed users since the file was opened.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                access.to(self.id, || opened.read_at(&mut [0; 1], 0))?;
                opened.read_at(into, 0)?
            }
            read => read?,
        };
        *file = self.keeps_files.then_some(opened);
        Ok(&into[..length])
    }
}

/// Those of its first thread.
pub(super) fn children_of(access: &Access, process: i32) -> Vec<i32> {
    children_in(access, &format!("{process}/task/{process}"))
}

/// `directory` is that of a thread.
fn children_in(access: &Access, directory: &str) -> Vec<i32> {
    let text = access.procfs().read(&format!("{directory}/children"), 1 << 20).unwrap_or_default();
    String::from_utf8_lossy(&text).split_whitespace().filter_map(|id| id.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_the_rest_of_the_line() {
        let stat = Stat::parse(b"7 (a) S 1 (b) R 5 0 0 0 0 64 9 0 0 0 3 4 0 0 20 0 2 0").unwrap();
        assert_eq!((stat.name.as_slice(), stat.state), (&b"a) S 1 (b"[..], 'R'));
        assert_eq!((stat.parent, stat.threads, stat.usage.system_ticks), (5, 2, 4));
        assert!(stat.is_fork() && !stat.is_exiting());
    }

    #[test]
    fn any_line_is_read_or_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut line =
            |_| (0..random.usize(..12)).map(|_| *random.choice(b"() 9R\xff").unwrap()).collect();
        let lines: Vec<Vec<u8>> = (0..20_000).map(&mut line).collect();
        assert!(lines.iter().filter_map(|line| Stat::parse(line)).count() > 0);
        assert!(lines.iter().filter_map(|line| Schedule::parse(line)).all(|one| one.turns > 0));
    }
}
