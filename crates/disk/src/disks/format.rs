//! Running mkfs, or the operator's command, on an unnamed file, whose data then goes into a disk.
//!
//! Each disk gets a run of its own, since XFS and btrfs refuse or confuse filesystems with one UUID.
//! One image is made ahead, so that a client seldom waits for it.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Condvar, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use tempfile::TempDir;
use unladen_host::sync::{Lock, wait};
use unladen_host::{Context, Result, refuse_if};
use unladen_sys::process::end_with_parent;
use unladen_sys::signal::Inherited;

use crate::config::{Format, Storage};
use crate::store::{BLOCK, CHUNK, ExistingFile, Store};

/// Nothing has to survive a crash, so there is no journal or spare superblock. mkfs discards the
/// file first, and so marks the inode tables as zeroed, which saves the kernel from writing them.
const EXT4_OPTIONS: &str = "-q -F -m 0 -b 4096 -i 8192 -I 256 \
    -O ^has_journal,^resize_inode,sparse_super2 -E num_backup_sb=0,packed_meta_blocks=1";
const MOST_AT_ONCE: usize = 16;
const TIMEOUT: Timespec = Timespec { tv_sec: 600, tv_nsec: 0 };
const OUTPUT_READ: u64 = 16 << 10;
const WORDS_SHOWN: usize = 60;

pub struct Formatter {
    format: Format,
    label: Option<OsString>,
    size: u64,
    directory: PathBuf,
    signals: Inherited,
    state: Mutex<State>,
    changed: Condvar,
    /// The process groups of the runs under way. `None` once the server is ending.
    groups: Mutex<Option<Vec<Pid>>>,
}

#[derive(Default)]
struct State {
    spare: Option<ExistingFile>,
    wants_spare: bool,
    running: usize,
}

impl Formatter {
    pub fn new(storage: &Storage, size: u64, signals: Inherited) -> Option<Self> {
        let format = storage.mkfs.clone()?;
        let label = storage.label.clone();
        let (state, changed) = Default::default();
        let directory = storage.directory();
        let groups = Mutex::new(Some(Vec::new()));
        Some(Self { format, label, size, directory, signals, state, changed, groups })
    }

    pub fn image(&self) -> Result<ExistingFile> {
        let spare = self.state.locked().spare.take();
        spare.map_or_else(|| self.run_in_turn(), Ok)
    }

    /// Called once the client has its answer, so that the two do not compete.
    pub fn ask_for_spare(&self) {
        let mut state = self.state.locked();
        if state.spare.is_none() {
            state.wants_spare = true;
            self.changed.notify_all();
        }
    }

    /// A command is never run ahead: what it copies may change meanwhile.
    pub fn make_spare(&self) -> Result<()> {
        if matches!(self.format, Format::Filesystem(_)) {
            let image = self.run_in_turn()?;
            self.state.locked().spare = Some(image);
        }
        Ok(())
    }

    /// Never returns.
    pub fn make_spares_as_asked(&self) {
        loop {
            let mut state = self.state.locked();
            while !std::mem::take(&mut state.wants_spare) || state.spare.is_some() {
                state = wait(&self.changed, state, None);
            }
            drop(state);
            // The next client's own run will report a failure.
            let _ = self.make_spare();
        }
    }

    fn run_in_turn(&self) -> Result<ExistingFile> {
        let mut state = self.state.locked();
        while state.running >= MOST_AT_ONCE {
            state = wait(&self.changed, state, None);
        }
        state.running += 1;
        drop(state);
        let image = self.run();
        self.state.locked().running -= 1;
        self.changed.notify_all();
        image
    }

    /// For the server's end, since a command's own children would outlive it.
    pub fn kill_all(&self) {
        for group in self.groups.locked().take().unwrap_or_default() {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }

    fn run(&self) -> Result<ExistingFile> {
        let attempt = format!("cannot make a file to format in {}", self.directory.display());
        let way_out = "choose another --dir or a smaller --size";
        if let Format::Recipe(..) = self.format {
            let directory = private_directory(&self.directory).advise(attempt, way_out)?;
            let path = directory.path().join("disk");
            self.format_at(&path, Stdio::null())?;
            return ExistingFile::open(&path, true).context("the command made no disk");
        }
        let image = self.blank_image().advise(attempt, way_out)?;
        let process = std::fs::read_link("/proc/self").advise("--mkfs needs /proc", "mount it")?;
        if let Format::Filesystem(_) = self.format {
            // Its own entry, since ours is closed to it once the server has changed its user.
            self.format_at(
                "/proc/self/fd/0".as_ref(),
                image.try_clone().context("cannot format")?.into(),
            )?;
        } else {
            // Our entry, since the command's helpers may close what they inherit.
            let path = Path::new("/proc").join(process).join(format!("fd/{}", image.as_raw_fd()));
            self.format_at(&path, Stdio::null())?;
        }
        ExistingFile::over(image, false).context("cannot read the formatted disk")
    }

    fn format_at(&self, path: &Path, input: Stdio) -> Result<()> {
        let (name, mut command) = self.command(path);
        let (status, output) = self
            .finish(command.stdin(input))
            .advise(format_args!("cannot run {name}"), "install it, or choose another --mkfs")?;
        refuse_if(!status.success(), format_args!("{name} failed with {status}: {}", gist(&output)))
    }

    fn blank_image(&self) -> io::Result<File> {
        let file = match &self.format {
            // It writes little, and would wait for a real flush.
            Format::Filesystem(kind) if kind == "ext4" => in_memory()?,
            _ => tempfile::tempfile_in(&self.directory)?,
        };
        file.set_len(self.size).map(|()| file)
    }

    fn command(&self, disk: &Path) -> (String, Command) {
        let (name, mut command);
        match &self.format {
            Format::Command(script) | Format::Recipe(script, _) => {
                (name, command) = ("the --mkfs command".into(), Command::new("/bin/sh"));
                command.arg("-c").arg(script);
                if let Format::Recipe(_, variables) = &self.format {
                    command.envs(variables.iter().cloned());
                }
                command.env("disk", disk).env("size", self.size.to_string());
                command.env("label", self.label.clone().unwrap_or_default());
            }
            Format::Filesystem(kind) => {
                name = format!("mkfs.{kind}");
                command = Command::new(&name);
                let (options, label_option) = match kind.as_str() {
                    "ext4" => (EXT4_OPTIONS, "-L"),
                    "ext2" | "ext3" => ("-q -F", "-L"),
                    "xfs" | "btrfs" => ("-q -f", "-L"),
                    "fat" | "vfat" | "msdos" => ("-I", "-n"),
                    "ntfs" => ("-Q -F", "-L"),
                    _ => ("", "-L"),
                };
                command.args(options.split_whitespace());
                if let Some(label) = &self.label {
                    command.arg(label_option).arg(label);
                }
                command.arg(disk);
            }
        }
        // An ordinary user's PATH often lacks these.
        let mut path = std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
        path.push(":/usr/local/sbin:/usr/sbin:/sbin");
        command.env("PATH", path).env_remove("NOTIFY_SOCKET");
        (name, command)
    }

    /// Gives the last of the command's output too.
    fn finish(&self, command: &mut Command) -> io::Result<(ExitStatus, String)> {
        let output = in_memory()?;
        command.stdout(output.try_clone()?).stderr(output.try_clone()?);
        let child = self.start(command)?;
        let group = Pid::from_child(&child);
        let status = wait_with_timeout(child);
        if let Some(groups) = &mut *self.groups.locked() {
            groups.retain(|&other| other != group);
        }
        let length = output.metadata()?.len();
        let mut last = vec![0; length.min(OUTPUT_READ) as usize];
        output.read_exact_at(&mut last, length.saturating_sub(OUTPUT_READ))?;
        Ok((status?, String::from_utf8_lossy(&last).into()))
    }

    /// Under the lock, so that [`kill_all`](Self::kill_all) misses no run that has begun.
    fn start(&self, command: &mut Command) -> io::Result<Child> {
        let mut groups = self.groups.locked();
        let groups = groups.as_mut().ok_or_else(|| io::Error::other("the server is ending"))?;
        let child = end_with_parent(self.signals.pass_to(command)).process_group(0).spawn()?;
        groups.push(Pid::from_child(&child));
        Ok(child)
    }
}

/// The reason is last, unless the usage follows it.
fn gist(output: &str) -> String {
    let before_usage = output.split("\nUsage:").next().unwrap_or(output);
    let words: Vec<_> = before_usage.split_whitespace().collect();
    words[words.len().saturating_sub(WORDS_SHOWN)..].join(" ")
}

/// Only its owner can enter it.
pub fn private_directory(parent: &Path) -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("unladen.").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
}

fn in_memory() -> io::Result<File> {
    Ok(memfd_create("unladen-mkfs", MemfdFlags::CLOEXEC)?.into())
}

fn wait_with_timeout(mut child: Child) -> io::Result<ExitStatus> {
    let pid = Pid::from_child(&child);
    if let Ok(ended) = pidfd_open(pid, PidfdFlags::empty())
        && poll(&mut [PollFd::new(&ended, PollFlags::IN)], Some(&TIMEOUT)) == Ok(0)
    {
        kill_process_group(pid, Signal::KILL)?;
    }
    child.wait()
}

/// Leaves out blocks of zeroes, which a fresh disk has already.
pub fn copy_image(image: &ExistingFile, disk: &dyn Store) -> io::Result<()> {
    let mut offset = 0;
    let mut buffer = Vec::new();
    while offset < image.size {
        let extent = image.extent(offset..image.size)?;
        let end = offset + extent.length;
        while !extent.is_zero && offset < end {
            buffer.resize((end - offset).min(CHUNK as u64) as usize, 0);
            image.read(offset, &mut buffer)?;
            for block in buffer.chunks(BLOCK) {
                if *block != [0; BLOCK][..block.len()] {
                    disk.write(offset, block)?;
                }
                offset += block.len() as u64;
            }
        }
        offset = end;
    }
    Ok(())
}
