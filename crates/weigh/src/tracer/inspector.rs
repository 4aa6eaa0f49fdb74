//! What `/proc` says about a task that has stopped.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, Mode, StatxFlags, statx};
use rustix::process::Pid;
use unladen_host::access::Access;
use unladen_host::program::script_position;
use unladen_job::DeferForecast;
use unladen_sys::seccomp::Call;
use unladen_sys::trace::{self, Invocation};

use crate::event::{FlushTarget, Probe, Program, SweepCall};

const MOST_COMMAND_BYTES: u64 = 256 << 10;

pub(super) struct Inspector {
    access: Access,
    forecast: DeferForecast,
}

impl Inspector {
    pub fn new() -> io::Result<Self> {
        let access = Access::new()?;
        Ok(Self { forecast: DeferForecast::new(access.procfs())?, access })
    }

    /// Must be called before the program runs: after that its command line can be made to spill
    /// over into its environment.
    pub fn program(&self, process: Pid) -> Program {
        let read = |file, most| {
            self.access.procfs().read(&format!("{process}/{file}"), most).unwrap_or_default()
        };
        let line = read("cmdline", MOST_COMMAND_BYTES);
        let words: Vec<_> = line.strip_suffix(b"\0").unwrap_or(&line).split(|&b| b == 0).collect();
        let executable = self.link(process, "exe").unwrap_or_default();
        Program {
            script: (words.len() > 1).then(|| script_position(&words, &read("comm", 16))).flatten(),
            words: words.into_iter().map(Vec::from).collect(),
            path: self
                .executed_path(process)
                .unwrap_or(executable.clone())
                .into_os_string()
                .into_vec(),
            executable: executable.into_os_string().into_vec(),
            is_cut_short: line.len() as u64 == MOST_COMMAND_BYTES,
        }
    }

    /// The path given to `execve`, which the kernel leaves on the new program's stack.
    fn executed_path(&self, process: Pid) -> Option<PathBuf> {
        let vector = self.access.procfs().read(&format!("{process}/auxv"), 1024).ok()?;
        let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let address = [8, 4].into_iter().find_map(|width| {
            let mut pairs = vector.chunks_exact(2 * width).map(|pair| pair.split_at(width));
            pairs.find(|(key, _)| number(key) == libc::AT_EXECFN).map(|(_, value)| number(value))
        })?;
        let words = (address..).step_by(8).map_while(|at| trace::peek(process, at));
        let bytes = words.flat_map(u64::to_le_bytes).take_while(|&byte| byte != 0);
        let path = PathBuf::from(OsString::from_vec(bytes.take(libc::PATH_MAX as usize).collect()));
        match path.components().next()? {
            Component::RootDir => Some(path),
            _ => Some(self.link(process, "cwd").ok()?.join(path).components().collect()),
        }
    }

    pub fn missed_privilege(&self, process: Pid) -> bool {
        let procfs = self.access.procfs();
        // A FUSE server must not be asked, since it may be waiting for us.
        let flags = AtFlags::STATX_DONT_SYNC;
        let wanted = StatxFlags::MODE | StatxFlags::UID | StatxFlags::GID;
        let look = || Ok(statx(procfs, format!("{process}/exe"), flags, wanted)?);
        let Ok(file) = self.access.to(process, look) else { return false };
        let effective = |key| procfs.status(process).ok()?.numbers(key).nth(1);
        [(Mode::SUID, "Uid", file.stx_uid), (Mode::SGID, "Gid", file.stx_gid)].into_iter().any(
            |(bit, key, owner)| {
                Mode::from_raw_mode(file.stx_mode.into()).contains(bit)
                    && effective(key).is_some_and(|id| id != u64::from(owner))
            },
        )
    }

    /// Whether `task` belongs to the first process of a PID namespace, with no handler for `signal`.
    pub fn is_spared(&self, task: Pid, signal: i32) -> bool {
        self.access.procfs().status(task).is_ok_and(|status| {
            let caught = status.signals("SigCgt");
            status.numbers("NStgid").last() == Some(1) && caught >> (signal - 1) & 1 == 0
        })
    }

    /// The process that `task` is a thread of, and the parent of that.
    pub fn family(&self, task: Pid) -> Option<(i32, i32)> {
        let status = self.access.procfs().status(task).ok()?;
        let id = |key| status.numbers(key).next()?.try_into().ok();
        id("Tgid").zip(id("PPid"))
    }

    /// How long `task` has run or been ready to, where the kernel counts that.
    pub fn busy_seconds(&self, task: Pid) -> Option<f64> {
        let text = self.access.procfs().read(&format!("{task}/schedstat"), 80).ok()?;
        let mut fields = str::from_utf8(&text).ok()?.split(' ').map(str::parse::<f64>);
        Some((fields.next()?.ok()? + fields.next()?.ok()?) / 1e9).filter(|&seconds| seconds > 0.0)
    }

    /// `None` for a descriptor that is open, since closing or changing that is work.
    pub fn probe(&self, thread: Pid, invocation: &Invocation) -> Option<Probe> {
        let descriptor = invocation.arguments[0] as u32;
        if self.link(thread, &format!("fd/{descriptor}")).is_ok() {
            return None;
        }
        Some(Probe {
            thread: thread.as_raw_pid(),
            descriptor: descriptor.into(),
            call: if invocation.call == Call::Close { SweepCall::Close } else { SweepCall::Fcntl },
            limits: self.access.procfs().open_files_limits(thread).ok()?,
        })
    }

    pub fn flush_target(&mut self, thread: Pid, invocation: &Invocation) -> FlushTarget {
        if invocation.call == Call::Sync {
            let is_deferrable = self.forecast.defers_sync(&self.access, thread).unwrap_or(false);
            return FlushTarget { is_deferrable, ..FlushTarget::default() };
        }
        let descriptor = invocation.arguments[0] as u32;
        let Ok(file) =
            self.forecast.file(&self.access, thread, descriptor, invocation.call == Call::Syncfs)
        else {
            return FlushTarget::default();
        };
        let path = self.link(thread, &format!("fd/{descriptor}")).ok();
        FlushTarget {
            directory: path.and_then(|path| match file.is_directory {
                true => Some(path),
                false => path.parent().map(Path::to_owned),
            }),
            file: (invocation.call != Call::Syncfs).then_some((file.identity, file.bytes)),
            is_deferrable: file.is_deferrable,
        }
    }

    fn link(&self, task: Pid, name: &str) -> io::Result<PathBuf> {
        let path = self.access.to(task, || self.access.procfs().link(&format!("{task}/{name}")))?;
        let living = path.as_os_str().as_bytes().strip_suffix(b" (deleted)");
        Ok(living.map(|path| OsStr::from_bytes(path).into()).unwrap_or(path))
    }
}
