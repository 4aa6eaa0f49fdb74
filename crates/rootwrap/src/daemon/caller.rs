//! What a command would have inherited from its caller through sudo, and gets from the service too.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::calls::BatchCommand;
use crate::host::{Host, ThisHost};

/// Those that oslo.concurrency's `prlimit` sets, which are the first in `/proc/PID/limits`.
const RESOURCES: [Resource; 10] = [
    Resource::Cpu,
    Resource::Fsize,
    Resource::Data,
    Resource::Stack,
    Resource::Core,
    Resource::Rss,
    Resource::Nproc,
    Resource::Nofile,
    Resource::Memlock,
    Resource::As,
];
/// The width of a limit's name there.
const NAME_COLUMNS: usize = 26;

pub type Limits = Vec<(Resource, Rlimit)>;

pub struct Caller {
    uid: u32,
    /// Its directory in `/proc`, which never comes to stand for another process.
    directory: File,
}

impl Caller {
    /// `None` if it has gone, or is outside our PID namespace.
    pub fn at(stream: &UnixStream) -> Option<Self> {
        let peer = unladen_sys::network::peer(stream.as_fd()).ok()?;
        Some(Self { uid: peer.uid, directory: File::open(format!("/proc/{}", peer.pid?)).ok()? })
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.directory.as_raw_fd()).into()
    }

    pub fn lower_limits(&self) -> Limits {
        let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
        lower_of(&read("/proc/self/limits".as_ref()), &read(&self.path("limits")))
    }

    /// Moves this thread for good into the caller's mounts, if the commands name a temporary file and
    /// the caller has such directories of its own, as under systemd's `PrivateTmp=`.
    pub fn share_temporary_files(&self, commands: &[BatchCommand]) -> io::Result<()> {
        let mut words = commands.iter().flat_map(|command| &command.words);
        let names_one = words.any(|word| word.as_bytes().windows(5).any(|part| part == b"/tmp/"));
        let is_ours = |directory: &str| self.shares(&format!("root{directory}"), directory);
        if !names_one || (is_ours("/tmp") && is_ours("/var/tmp")) {
            return Ok(());
        }
        // Before the check, since the caller can move into a user namespace at any time, but never back.
        let mounts = File::open(self.path("ns/mnt")).ok();
        let Some(mounts) = mounts.filter(|_| self.could_use_sudo()) else { return Ok(()) };
        let directory = std::env::current_dir()?;
        unladen_sys::process::unshare_directories()?;
        move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))?;
        // That left the thread in the root.
        let _ = std::env::set_current_dir(directory);
        Ok(())
    }

    /// Root runs the programs that it finds in those mounts, so root must have made them, on this
    /// host's root. A user namespace lets anyone mount, and a setuid sandbox sets `no_new_privs`.
    fn could_use_sudo(&self) -> bool {
        let status = fs::read_to_string(self.path("status")).unwrap_or_default();
        let field = |name: &str, index: usize| {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_whitespace().nth(index)?.parse::<u32>().ok()
        };
        field("Uid:", 1) == Some(self.uid)
            && field("NoNewPrivs:", 0) == Some(0)
            && self.shares("ns/user", "/proc/self/ns/user")
            && self.shares("root", "/")
    }

    fn shares(&self, theirs: &str, ours: &str) -> bool {
        ThisHost.is_same_file(&self.path(theirs), ours.as_ref())
    }
}

/// Each limit that `theirs` has lower than `ours`. Both are as `/proc` gives them.
fn lower_of(ours: &str, theirs: &str) -> Limits {
    let parse = |line: &str| {
        let values = line.get(NAME_COLUMNS..)?.split_whitespace();
        let mut values = values.map(|value| value.parse().unwrap_or(u64::MAX));
        Some([values.next()?, values.next()?])
    };
    let lower = |(resource, (ours, theirs))| {
        let ours = parse(ours)?;
        let theirs = parse(theirs)?;
        let least = [ours[0].min(theirs[0]), ours[1].min(theirs[1])];
        let [current, maximum] = least.map(|value| Some(value).filter(|&value| value < u64::MAX));
        (least != ours).then_some((resource, Rlimit { current, maximum }))
    };
    RESOURCES.into_iter().zip(ours.lines().zip(theirs.lines()).skip(1)).filter_map(lower).collect()
}
