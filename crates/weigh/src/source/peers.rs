//! Who is at the other end of a pipe or a socket.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::process::Pid;

use super::inspector::Inspector;
use super::thread::{Stat, children_of};
use crate::event::Wait;

const MOST_REMEMBERED: usize = 4096;
/// The search for the other end gives up after this many descriptors.
const MOST_SEARCHED: usize = 50_000;

const TCP_LISTEN: u8 = 10;

/// Remembers its answers, since finding one can take a search through every process.
///
/// An answer of `None` is that the other end is the job's own.
#[derive(Default)]
pub(super) struct Peers {
    known: HashMap<(PathBuf, bool), Option<Wait>>,
    /// An answer held only for that instant, and is not remembered. The asker clears this.
    pub was_unsure: bool,
}

struct Unsure(Option<Wait>);

/// One end, and the processes of the job.
#[derive(Clone, Copy)]
pub(super) struct End<'a> {
    pub inspector: &'a Inspector,
    pub job: &'a [i32],
    pub task: Pid,
    pub descriptor: u64,
}

impl Peers {
    pub fn of_pipe(&mut self, end: End<'_>, link: PathBuf) -> Option<Wait> {
        let writes = end.inspector.is_writable(end.task, end.descriptor);
        self.remembered((link.clone(), writes), || {
            let is_other_end = |task, number| end.inspector.is_writable(task, number) != writes;
            match holder(end.inspector, end.job, &link, is_other_end) {
                // A named pipe is often open both ways, as make's job server is.
                Search::NotFound if link.is_absolute() => Ok(Some(Wait::Idle)),
                Search::NotFound if may_have_missed_holder(end, &link) => Err(Unsure(None)),
                Search::NotFound => Ok(Some(Wait::Outside { daemon: None })),
                Search::Found(_) | Search::Incomplete => Ok(None),
            }
        })
    }

    pub fn of_socket(&mut self, end: End<'_>, inode: u64) -> Option<Wait> {
        self.remembered((socket_link(inode), false), || {
            Ok(match &*end.inspector.protocol(end.task, end.descriptor) {
                "NETLINK" => Some(Wait::Idle),
                unix if unix.starts_with("UNIX") => of_unix_socket(end, inode)?,
                "TCP" | "TCPv6" => of_internet_socket(end, inode, "tcp"),
                "UDP" | "UDPv6" => of_internet_socket(end, inode, "udp"),
                _ => Some(Wait::Network),
            })
        })
    }

    fn remembered(
        &mut self,
        key: (PathBuf, bool),
        find: impl FnOnce() -> Result<Option<Wait>, Unsure>,
    ) -> Option<Wait> {
        if self.known.len() >= MOST_REMEMBERED {
            self.known.clear();
        }
        match self.known.get(&key).cloned().map_or_else(find, Ok) {
            Ok(wait) => self.known.entry(key).or_insert(wait).clone(),
            Err(Unsure(wait)) => {
                self.was_unsure = true;
                wait
            }
        }
    }
}

/// As with a shell's `$(...)`, whose child is not known yet, is ending, or has ended and woken the shell.
fn may_have_missed_holder(End { inspector, job, task, descriptor }: End<'_>, link: &Path) -> bool {
    let stat = |id| Stat::of(&inspector.access, id);
    let is_in_passing = |&child: &i32| {
        stat(child)
            .is_none_or(|stat| !stat.is_dead() && (stat.is_exiting() || !job.contains(&child)))
    };
    children_of(&inspector.access, task.as_raw_pid()).iter().any(is_in_passing)
        || stat(task.as_raw_pid()).is_none_or(|stat| stat.state != 'S')
        || !inspector.link(task, &format!("fd/{descriptor}")).is_ok_and(|now| now == link)
}

fn socket_link(inode: u64) -> PathBuf {
    format!("socket:[{inode}]").into()
}

enum Search {
    Found(Pid),
    NotFound,
    /// Some of the processes could not be looked into.
    Incomplete,
}

fn holder(
    inspector: &Inspector,
    processes: &[i32],
    link: &Path,
    accepts: impl Fn(Pid, u64) -> bool,
) -> Search {
    let mut outcome = Search::NotFound;
    let mut searched = 0;
    for process in processes.iter().filter_map(|&id| Pid::from_raw(id)) {
        let descriptors = inspector.numbers(process, "fd").unwrap_or_else(|error| {
            if error.kind() == std::io::ErrorKind::PermissionDenied {
                outcome = Search::Incomplete;
            }
            Vec::new()
        });
        for number in descriptors {
            searched += 1;
            if searched > MOST_SEARCHED {
                return Search::Incomplete;
            }
            let target = inspector.link(process, &format!("fd/{number}"));
            if target.is_ok_and(|target| target == link) && accepts(process, number) {
                return Search::Found(process);
            }
        }
    }
    outcome
}

fn of_unix_socket(end: End<'_>, inode: u64) -> Result<Option<Wait>, Unsure> {
    // We cannot ask about another network namespace, where most sockets are the job's own.
    let Some(socket) = describe_unix_socket(inode) else { return Ok(None) };
    let peer = match socket.peer {
        None if socket.state == TCP_LISTEN || socket.name.is_some() => return Ok(Some(Wait::Idle)),
        // It has not been accepted yet.
        None | Some(0) => return Err(Unsure(Some(Wait::Outside { daemon: None }))),
        Some(peer) => peer,
    };
    let link = socket_link(peer);
    if let Search::Found(_) = holder(end.inspector, end.job, &link, |_, _| true) {
        return Ok(None);
    }
    let everyone = end.inspector.access.procfs().process_ids().unwrap_or_default();
    let everyone: Vec<_> = everyone.into_iter().map(|id| id as i32).collect();
    let daemon = match holder(end.inspector, &everyone, &link, |_, _| true) {
        Search::Found(daemon) => Stat::of(&end.inspector.access, daemon.as_raw_pid()).map(|stat| {
            let program = end.inspector.program(daemon, &stat);
            program.map_or_else(|| "(unnamed)".into(), |program| program.name)
        }),
        // Another user's daemon still goes by the name of its socket.
        _ => describe_unix_socket(peer).and_then(|peer| peer.name),
    };
    Ok(Some(Wait::Outside { daemon }))
}

#[derive(Debug, Default, PartialEq)]
struct UnixSocket {
    state: u8,
    name: Option<String>,
    peer: Option<u64>,
}

/// Asks the kernel, as sock_diag(7) describes.
fn describe_unix_socket(inode: u64) -> Option<UnixSocket> {
    const SOCK_DIAG_BY_FAMILY: u32 = 20;
    const SHOW_NAME_AND_PEER: u32 = 0x1 | 0x4;
    let header = [40, SOCK_DIAG_BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16, 0, 0];
    let any = u32::MAX;
    let request = [libc::AF_UNIX as u32, any, inode.try_into().ok()?, SHOW_NAME_AND_PEER, any, any];
    let message: Vec<_> = header.into_iter().chain(request).flat_map(u32::to_le_bytes).collect();
    let protocol = Some(netlink::SOCK_DIAG);
    let kernel = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        protocol,
    )
    .ok()?;
    rustix::net::send(&kernel, &message, SendFlags::empty()).ok()?;
    let mut reply = [0; 512];
    let (length, _) = rustix::net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT).ok()?;
    parse_unix_socket(&reply[..length]).filter(|_| u32::from(reply[4]) == SOCK_DIAG_BY_FAMILY)
}

fn parse_unix_socket(reply: &[u8]) -> Option<UnixSocket> {
    let mut socket = UnixSocket { state: *reply.get(18)?, ..UnixSocket::default() };
    let mut attributes = reply.get(32..)?;
    while let [low, high, kind, _, ..] = *attributes {
        let length = usize::from(u16::from_le_bytes([low, high]));
        let value = attributes.get(4..length)?;
        match kind {
            0 => {
                let path = String::from_utf8_lossy(value);
                socket.name = path.trim_matches('\0').rsplit('/').next().map(String::from);
            }
            2 => socket.peer = Some(u32::from_le_bytes(value.try_into().ok()?).into()),
            _ => {}
        }
        attributes = attributes.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(socket)
}

fn of_internet_socket(end: End<'_>, inode: u64, table: &str) -> Option<Wait> {
    let tables =
        ["", "6"].map(|version| end.inspector.text(end.task, &format!("net/{table}{version}")));
    match far_end(&tables.concat(), inode) {
        FarEnd::None => Some(Wait::Idle),
        FarEnd::Local(peer) => {
            match holder(end.inspector, end.job, &socket_link(peer), |_, _| true) {
                Search::Found(_) => None,
                _ => Some(Wait::Network),
            }
        }
        FarEnd::Remote => Some(Wait::Network),
    }
}

#[derive(Debug, PartialEq)]
enum FarEnd {
    /// It listens.
    None,
    Local(u64),
    Remote,
}

/// `table` has the lines of `/proc/net/tcp` and `tcp6`, or of `udp` and `udp6`.
fn far_end(table: &str, inode: u64) -> FarEnd {
    // An IPv4 address as a socket of IPv6 shows it.
    let unmapped = |address| str::trim_start_matches(address, "0000000000000000FFFF0000");
    let sockets = || {
        table.lines().filter_map(|line| {
            let mut fields = line.split_whitespace().skip(1);
            let ends = (unmapped(fields.next()?), unmapped(fields.next()?));
            Some((ends, fields.nth(6)?.parse::<u64>().ok()?))
        })
    };
    match sockets().find(|(_, number)| *number == inode) {
        Some(((_, far), _)) if far.ends_with(":0000") => FarEnd::None,
        Some(((near, far), _)) => sockets()
            .find(|(ends, _)| *ends == (far, near))
            .map_or(FarEnd::Remote, |(_, peer)| FarEnd::Local(peer)),
        None => FarEnd::Remote,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_on_this_host_has_its_other_end_in_the_table() {
        let table = "\
            0: 00000000:1F90 00000000:0000 0A 0:0 0:0 0 0 0 11\n\
            1: 0100007F:C000 0100007F:1F90 01 0:0 0:0 0 0 0 12\n\
            2: 0100007F:C001 0202A8C0:0050 01 0:0 0:0 0 0 0 13\n\
            0: 0000000000000000FFFF00000100007F:1F90 0000000000000000FFFF00000100007F:C000 01 0:0 0:0 0 0 0 14";
        let ends = [11, 12, 13].map(|inode| far_end(table, inode));
        assert_eq!(ends, [FarEnd::None, FarEnd::Local(14), FarEnd::Remote]);
    }

    #[test]
    fn any_reply_is_read_or_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut reply =
            |_| (0..random.usize(..48)).map(|_| random.choice([0, 0, 2, 8]).unwrap()).collect();
        let replies: Vec<Vec<u8>> = (0..20_000).map(&mut reply).collect();
        let peers = replies.iter().filter_map(|reply| parse_unix_socket(reply)?.peer);
        assert!(peers.count() > 0);
    }
}
