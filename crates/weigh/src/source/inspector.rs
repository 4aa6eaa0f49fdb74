//! What `/proc` says about a process's program and descriptors.
//!
//! The process goes on meanwhile, so any answer may be missing.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, statat};
use rustix::process::Pid;
use unladen_host::access::Access;
use unladen_host::mounts::identify;
use unladen_job::DeferForecast;

use super::calls::Invocation;
use super::thread::Stat;
use crate::event::{DescriptorTable, Flush, Manner, OpenFiles};
use crate::program::Program;

const MOST_COMMAND_BYTES: u64 = 64 << 10;
const MOST_MAP_BYTES: u64 = 1 << 20;
/// Of a process with more, only the highest are looked at in each sample.
const MOST_DESCRIPTORS: usize = 16;

pub(super) struct Inspector {
    pub access: Access,
    forecast: DeferForecast,
    /// The last address that was looked up, in which process, and the directory of its file.
    mapping: Option<((Pid, u64), Option<PathBuf>)>,
    flushed: (u64, DirectoryByDescriptor),
}

type DirectoryByDescriptor = HashMap<(Pid, Option<u32>), Option<PathBuf>>;

/// What a descriptor refers to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Object {
    /// A file, a directory or a disk.
    Stored,
    /// A pipe with or without a name, as its link spells it.
    Pipe(PathBuf),
    Socket(u64),
    /// A terminal, most likely.
    Device,
    Epoll,
    Timer,
    Other,
}

impl Inspector {
    /// To be made before the job starts, since it tells the job's own mounts from the others.
    pub fn new() -> io::Result<Self> {
        let access = Access::new()?;
        Ok(Self {
            forecast: DeferForecast::new(access.procfs())?,
            access,
            mapping: None,
            flushed: Default::default(),
        })
    }

    pub fn read(&self, task: Pid, name: &str, most: u64) -> io::Result<Vec<u8>> {
        self.access.to(task, || self.access.procfs().read(&format!("{task}/{name}"), most))
    }

    pub fn text(&self, task: Pid, name: &str) -> String {
        String::from_utf8_lossy(&self.read(task, name, 16 << 20).unwrap_or_default()).into_owned()
    }

    pub fn link(&self, task: Pid, name: &str) -> io::Result<PathBuf> {
        let path = self.access.to(task, || self.access.procfs().link(&format!("{task}/{name}")))?;
        let living = path.as_os_str().as_bytes().strip_suffix(b" (deleted)");
        Ok(living.map(|path| OsStr::from_bytes(path).into()).unwrap_or(path))
    }

    /// The names in one of the directories of `task`, which are numbers.
    pub fn numbers(&self, task: Pid, directory: &str) -> io::Result<Vec<u64>> {
        let path = format!("{task}/{directory}");
        let listing = self.access.to(task, || self.access.procfs().file(&path, OFlags::RDONLY))?;
        let entries = Dir::new(listing)?.flatten();
        Ok(entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect())
    }

    /// At most `length` bytes of its memory.
    pub fn peek(&self, task: Pid, address: u64, length: usize) -> Option<Vec<u8>> {
        let open = || self.access.procfs().file(&format!("{task}/mem"), OFlags::RDONLY);
        let mut bytes = vec![0; length];
        let read = self.access.to(task, open).ok()?.read_at(&mut bytes, address).ok()?;
        bytes.truncate(read);
        Some(bytes)
    }

    /// `None` in the midst of an exec, and once it is exiting.
    pub fn program(&self, process: Pid, stat: &Stat) -> Option<Program> {
        let line = self.read(process, "cmdline", MOST_COMMAND_BYTES).ok()?;
        let words = line.strip_suffix(b"\0").unwrap_or(&line).split(|&byte| byte == 0);
        let words = words.map(Vec::from).collect();
        let directory = (!line.is_empty()).then(|| self.link(process, "cwd").ok())?;
        let path = self.executed_path(process, stat, directory.as_deref());
        let is_file = |word: &[u8]| {
            let base = if word.starts_with(b"/") { "root" } else { "cwd/" };
            let path = [format!("{process}/{base}").as_bytes(), word].concat();
            self.access
                .to(process, || identify(self.access.procfs(), OsStr::from_bytes(&path).as_ref()))
                .is_ok()
        };
        let chroot = self.link(process, "root").ok().filter(|root| root.parent().is_some());
        let mut program = Program::new(&stat.name, path.unwrap_or_default(), words, is_file);
        if program.has_made_up_name(is_file)
            && let Ok(file) = self.link(process, "exe")
        {
            program = program.renamed(file.as_os_str().as_bytes());
        }
        Some(Program {
            is_cut_short: line.len() as u64 == MOST_COMMAND_BYTES,
            directory,
            chroot,
            ..program
        })
    }

    /// The path given to `execve`, which the kernel leaves just after the environment.
    fn executed_path(
        &self,
        process: Pid,
        stat: &Stat,
        directory: Option<&Path>,
    ) -> Option<Vec<u8>> {
        // The exec may have been completed since.
        let end = match stat.environment_end {
            0 => Stat::of(&self.access, process.as_raw_pid())?.environment_end,
            end => end,
        };
        let bytes = self.peek(process, end, libc::PATH_MAX as usize)?;
        let path = Path::new(OsStr::from_bytes(bytes.split(|&byte| byte == 0).next()?));
        let whole = if path.is_absolute() { path.into() } else { directory?.join(path) };
        Some(whole.components().collect::<PathBuf>().into_os_string().into_vec())
    }

    pub fn descriptor_table(&self, task: Pid) -> Option<DescriptorTable> {
        let size = self.access.procfs().status(task).ok()?.numbers("FDSize").next()?;
        let (soft_limit, hard_limit) = self.access.procfs().open_files_limits(task).ok()?;
        // It has no table while it exits.
        (size > 0).then_some(DescriptorTable { size, soft_limit, hard_limit })
    }

    pub fn object(&self, task: Pid, descriptor: u64) -> Option<Object> {
        let link = self.link(task, &format!("fd/{descriptor}")).ok()?;
        if link.is_relative() {
            return Some(unnamed_object(link));
        }
        let path = format!("{task}/fd/{descriptor}");
        let file = self.access.to(task, || identify(self.access.procfs(), path.as_ref())).ok()?;
        Some(match FileType::from_raw_mode(file.stx_mode.into()) {
            FileType::Fifo => Object::Pipe(link),
            FileType::CharacterDevice => Object::Device,
            _ => Object::Stored,
        })
    }

    /// The kernel shows in a link's own mode how its descriptor was opened.
    pub fn is_writable(&self, task: Pid, descriptor: u64) -> bool {
        let path = format!("{task}/fd/{descriptor}");
        statat(self.access.procfs(), path, AtFlags::SYMLINK_NOFOLLOW)
            .is_ok_and(|link| Mode::from_raw_mode(link.st_mode).contains(Mode::WUSR))
    }

    pub fn open_files(&self, task: Pid) -> Option<OpenFiles> {
        let mut files = OpenFiles::default();
        let mut sockets = Vec::new();
        let descriptors = self.numbers(task, "fd").ok()?;
        for descriptor in descriptors.into_iter().filter(|&n| n > 2).rev().take(MOST_DESCRIPTORS) {
            let Ok(link) = self.link(task, &format!("fd/{descriptor}")) else { continue };
            if link.is_relative() {
                if let Object::Socket(inode) = unnamed_object(link)
                    && self.protocol(task, descriptor) == "NETLINK"
                {
                    sockets.push(inode.to_string());
                }
            } else if self.is_writable(task, descriptor) {
                files.writing.push(link.to_string_lossy().into_owned());
            } else if !files.has_directory {
                let file =
                    identify(self.access.procfs(), format!("{task}/fd/{descriptor}").as_ref());
                files.has_directory =
                    file.is_ok_and(|file| FileType::from_raw_mode(file.stx_mode.into()).is_dir());
            }
        }
        files.is_dumping =
            !sockets.is_empty() && is_dumping(&self.text(task, "net/netlink"), &sockets);
        if let Ok(counters) = self.access.procfs().table(&format!("{task}/task/{task}/io")) {
            files.transfers = counters.numbers("syscr").chain(counters.numbers("syscw")).sum();
        }
        files.soft_limit = self.access.procfs().open_files_limits(task).ok()?.0;
        Some(files)
    }

    /// Such as `TCP` or `UNIX-STREAM`.
    pub fn protocol(&self, task: Pid, socket: u64) -> String {
        let mut name = [0; 32];
        let path = format!("/proc/{task}/fd/{socket}");
        let length = rustix::fs::getxattr(path, "system.sockprotoname", &mut name).unwrap_or(0);
        String::from_utf8_lossy(&name[..length]).trim_end_matches('\0').into()
    }

    /// Whether each write to `descriptor` waits for the disk.
    pub fn is_synchronous(&self, task: Pid, descriptor: u64) -> bool {
        let details = self.text(task, &format!("fdinfo/{descriptor}"));
        let flags = details.lines().find_map(|line| line.strip_prefix("flags:"));
        let flags = flags.and_then(|flags| i32::from_str_radix(flags.trim(), 8).ok());
        flags.is_some_and(|flags| flags & libc::O_DSYNC != 0)
    }

    pub fn flush(&mut self, task: Pid, manner: Manner, call: &Invocation) -> Flush {
        let mut flush = Flush { manner, ..Flush::default() };
        match call.descriptor() {
            None if manner == Manner::Mapping => {
                flush.directory = self.mapped_directory(task, call.arguments[0])
            }
            None => {
                flush.is_deferrable = self.forecast.defers_sync(&self.access, task).unwrap_or(false)
            }
            Some(descriptor) => {
                let is_syncfs = manner == Manner::Filesystem;
                let Ok(file) = self.forecast.file(&self.access, task, descriptor, is_syncfs) else {
                    // It has been closed already, and most files are on ordinary disks.
                    return Flush { is_deferrable: manner != Manner::Write, ..flush };
                };
                let path =
                    self.link(task, &format!("fd/{descriptor}")).ok().filter(|p| p.is_absolute());
                flush.directory = match file.is_directory {
                    true => path,
                    false => path.and_then(|path| path.parent().map(Path::to_owned)),
                };
                flush.file = (!is_syncfs).then_some((file.identity, file.bytes));
                flush.is_deferrable = file.is_deferrable && manner != Manner::Write;
            }
        }
        flush
    }

    /// The directory of a flush that perf has recorded. Those of one `batch` are looked up once.
    pub fn flush_directory(
        &mut self,
        task: Pid,
        manner: Manner,
        call: &Invocation,
        batch: u64,
    ) -> Option<PathBuf> {
        if self.flushed.0 != batch {
            self.flushed = (batch, HashMap::new());
        }
        let key = (task, call.descriptor());
        if !self.flushed.1.contains_key(&key) {
            let directory = self.flush(task, manner, call).directory;
            self.flushed.1.insert(key, directory);
        }
        self.flushed.1[&key].clone()
    }

    fn mapped_directory(&mut self, task: Pid, address: u64) -> Option<PathBuf> {
        if self.mapping.as_ref().is_none_or(|(known, _)| *known != (task, address)) {
            let maps = self.read(task, "maps", MOST_MAP_BYTES).unwrap_or_default();
            let directory = String::from_utf8_lossy(&maps).lines().find_map(|line| {
                let (start, end) = line.split(' ').next()?.split_once('-')?;
                let range =
                    u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
                let file = Path::new(&line[line.find('/')?..]);
                file.parent().filter(|_| range.contains(&address)).map(Path::to_owned)
            });
            self.mapping = Some(((task, address), directory));
        }
        self.mapping.as_ref()?.1.clone()
    }
}

/// From a link such as `socket:[1234]`.
pub(super) fn unnamed_object(link: PathBuf) -> Object {
    let text = link.to_str().unwrap_or_default();
    match text.strip_suffix(']').and_then(|text| text.split_once(":[")) {
        Some(("socket", inode)) => inode.parse().map_or(Object::Other, Object::Socket),
        Some(("pipe", _)) => Object::Pipe(link),
        Some((_, "eventpoll")) => Object::Epoll,
        Some((_, "timerfd")) => Object::Timer,
        _ => Object::Other,
    }
}

/// Whether the `table` of netlink sockets shows a routing dump under way on one of `inodes`.
fn is_dumping(table: &str, inodes: &[String]) -> bool {
    table.lines().any(|line| match *Vec::from_iter(line.split_whitespace()) {
        [_, "0", _, _, _, _, "1", _, _, inode] => inodes.iter().any(|own| own == inode),
        _ => false,
    })
}
