//! What a blocked thread is waiting for.
//!
//! Whether it is the disk must be known in every sample. Anything else matters only when the whole
//! job is still, which is as well, since it costs far more to find out.

use rustix::process::Pid;

use super::calls::Purpose;
use super::inspector::{Inspector, Object};
use super::peers::{End, Peers};
use super::thread::{Position, Thread};
use crate::event::{Flush, Manner, State, Wait};

/// Of a call that waits for more descriptors, the rest are not looked at.
const MOST_POLLED: usize = 64;

/// Parts of the names of the kernel's functions, for a thread whose call we may not see.
const FLUSH_FUNCTIONS: [&str; 6] = [
    "sync",
    "jbd2_log_wait_commit",
    "xlog_wait",
    "xlog_cil_force",
    "wb_wait_for",
    "submit_bio_wait",
];
const FILESYSTEM_FUNCTIONS: [&str; 4] = ["request_wait_answer", "fuse_", "rpc_wait", "p9_client"];
const JOB_FUNCTIONS: [&str; 7] =
    ["do_wait", "pipe_", "futex", "kernel_clone", "vfork", "msgrcv", "semtimedop"];
const NETWORK_FUNCTIONS: [&str; 4] = ["sk_wait_data", "sk_stream_wait", "tcp_", "wait_woken"];

/// The state of a thread that runs or waits for a disk, and otherwise `None`.
pub(super) fn activity(inspector: &mut Inspector, thread: &Thread) -> Option<State> {
    let task = thread.id();
    let call = match thread.position {
        Position::Running => return Some(State::Running),
        _ if is_stopped(thread) => return None,
        Position::Hidden => return activity_by_function(inspector, thread),
        Position::In(call) => call,
    };
    let is_stored = |descriptor| inspector.object(task, descriptor) == Some(Object::Stored);
    match call.purpose() {
        Purpose::Flush(manner) => {
            let status = (thread.usage().caught_signals != 0)
                .then(|| inspector.access.procfs().status(task).ok());
            let delays_signal = status.flatten().is_some_and(|status| {
                let pending = status.signals("SigPnd") | status.signals("ShdPnd");
                pending
                    & status.signals("SigCgt")
                    & !status.signals("SigBlk")
                    & !(1 << (libc::SIGCHLD - 1))
                    != 0
            });
            Some(State::Flushing(Flush { delays_signal, ..inspector.flush(task, manner, &call) }))
        }
        Purpose::Write { descriptor } if is_stored(descriptor) => {
            let is_flush = inspector.is_synchronous(task, descriptor);
            let flush = is_flush.then(|| inspector.flush(task, Manner::Write, &call));
            Some(flush.map_or(State::Disk, State::Flushing))
        }
        Purpose::Read { descriptor } if is_stored(descriptor) => Some(State::Disk),
        Purpose::PageFault => Some(State::Disk),
        Purpose::Splice { .. } if thread.stat.state == 'D' => Some(State::Disk),
        Purpose::Other => activity_by_function(inspector, thread),
        _ => None,
    }
}

fn is_stopped(thread: &Thread) -> bool {
    matches!(thread.stat.state, 'T' | 't')
}

fn activity_by_function(inspector: &Inspector, thread: &Thread) -> Option<State> {
    let function = thread.kernel_function(&inspector.access);
    let is_in = |parts: &[&str]| parts.iter().any(|part| function.contains(part));
    let is_hidden = thread.position == Position::Hidden;
    match thread.stat.state {
        _ if is_in(&JOB_FUNCTIONS) => None,
        'D' if is_hidden && is_in(&FLUSH_FUNCTIONS) && !function.contains("synchronize") => {
            Some(State::Flushing(Flush { is_deferrable: true, ..Flush::default() }))
        }
        // A thread that has woken since its call was read was in a short wait, as the disk's are.
        'D' | 'R' => Some(State::Disk),
        _ => is_in(&FILESYSTEM_FUNCTIONS).then_some(State::Disk),
    }
}

const SUPERVISORS: [&[u8]; 2] = [b"unladen", b"job-keeper"];

pub(super) struct Waits<'a> {
    pub inspector: &'a Inspector,
    pub peers: &'a mut Peers,
    /// The processes of the job.
    pub job: &'a [i32],
}

impl Waits<'_> {
    /// What a thread with no [`activity`] waits for. `None` if that is the job itself.
    pub fn of(&mut self, thread: &Thread, is_first_thread: bool) -> Option<Wait> {
        // An `unladen run` in the job wakes to look at its scratch, but waits only for its own job.
        let is_supervisor = SUPERVISORS.contains(&&*thread.stat.name);
        self.of_any(thread, is_first_thread).filter(|wait| !is_supervisor || *wait != Wait::Timer)
    }

    fn of_any(&mut self, thread: &Thread, is_first_thread: bool) -> Option<Wait> {
        let task = thread.id();
        // Runtimes keep threads that do little but sleep, whatever the program is waiting for.
        let sleep = Some(if is_first_thread { Wait::Sleep } else { Wait::Timer });
        let purpose = match thread.position {
            _ if is_stopped(thread) => return Some(Wait::Idle),
            Position::In(call) => call.purpose(),
            _ => Purpose::Other,
        };
        let (descriptors, has_timeout) = match purpose {
            Purpose::Sleep => return sleep,
            Purpose::Idle => return Some(Wait::Idle),
            Purpose::Lock => return Some(Wait::Lock),
            Purpose::Job { has_timeout } => return has_timeout.then_some(Wait::Timer),
            Purpose::Read { descriptor } | Purpose::Write { descriptor } => {
                (vec![descriptor], false)
            }
            Purpose::Splice { descriptors } => (descriptors.into(), false),
            Purpose::Poll { address, count, has_timeout } => {
                (self.polled(task, address, count), has_timeout)
            }
            Purpose::Select { sets, count, has_timeout } => {
                (self.selected(task, sets, count), has_timeout)
            }
            Purpose::Epoll { descriptor, has_timeout } => {
                (self.watched(task, descriptor), has_timeout)
            }
            Purpose::Flush(_) | Purpose::PageFault | Purpose::Other => {
                return self.by_function(thread, sleep);
            }
        };
        if descriptors.is_empty() && has_timeout {
            return sleep;
        }
        let waits = descriptors.into_iter().take(MOST_POLLED);
        let waits: Vec<_> =
            waits.filter_map(|number| self.on_descriptor(task, number, true)).collect();
        // A server's timeout is only for its housekeeping.
        let rank = |wait: &Wait| match wait {
            Wait::Network => 4,
            Wait::Outside { daemon } => 2 + u8::from(daemon.is_some()),
            Wait::Idle => 1,
            _ => 0,
        };
        waits.into_iter().max_by_key(rank).or(has_timeout.then_some(Wait::Timer))
    }

    pub fn on_descriptor(&mut self, task: Pid, descriptor: u64, may_nest: bool) -> Option<Wait> {
        let end = End { inspector: self.inspector, job: self.job, task, descriptor };
        match self.inspector.object(task, descriptor)? {
            Object::Pipe(link) => self.peers.of_pipe(end, link),
            Object::Socket(inode) => self.peers.of_socket(end, inode),
            Object::Device => Some(Wait::Outside { daemon: None }),
            Object::Timer => Some(Wait::Timer),
            Object::Epoll if may_nest => {
                let inner = self.watched(task, descriptor).into_iter().take(MOST_POLLED);
                inner.into_iter().find_map(|number| self.on_descriptor(task, number, false))
            }
            Object::Epoll | Object::Stored | Object::Other => None,
        }
    }

    fn by_function(&self, thread: &Thread, sleep: Option<Wait>) -> Option<Wait> {
        let function = thread.kernel_function(&self.inspector.access);
        let is_in = |parts: &[&str]| parts.iter().any(|part| function.contains(part));
        match () {
            () if is_in(&["nanosleep"]) => sleep,
            () if is_in(&NETWORK_FUNCTIONS) => Some(Wait::Network),
            () if is_in(&["lock"]) => Some(Wait::Lock),
            () if is_in(&["unix_stream"]) => Some(Wait::Outside { daemon: None }),
            () if is_in(&["sigsuspend", "accept", "wait_for_partner"]) => Some(Wait::Idle),
            () if is_in(&JOB_FUNCTIONS) || !thread.children(&self.inspector.access).is_empty() => {
                None
            }
            () => Some(Wait::Unknown),
        }
    }

    fn polled(&self, task: Pid, address: u64, count: u64) -> Vec<u64> {
        let length = (count as usize).min(MOST_POLLED) * size_of::<libc::pollfd>();
        let entries = self.inspector.peek(task, address, length).unwrap_or_default();
        let numbers = entries.as_chunks::<4>().0.iter().step_by(2);
        numbers.filter_map(|&number| i32::from_le_bytes(number).try_into().ok()).collect()
    }

    fn selected(&self, task: Pid, sets: [u64; 2], count: u64) -> Vec<u64> {
        let count = count.min(libc::FD_SETSIZE as u64);
        let sets = sets.map(|set| self.inspector.peek(task, set, count.div_ceil(8) as usize));
        let is_set = |&number: &u64| {
            let bytes = sets.iter().flatten().filter_map(|set| set.get(number as usize / 8));
            bytes.into_iter().any(|byte| byte >> (number % 8) & 1 == 1)
        };
        (0..count).filter(is_set).collect()
    }

    fn watched(&self, task: Pid, epoll: u64) -> Vec<u64> {
        let details =
            self.inspector.read(task, &format!("fdinfo/{epoll}"), 16 << 10).unwrap_or_default();
        let number =
            |line: &str| line.strip_prefix("tfd:")?.split_whitespace().next()?.parse().ok();
        String::from_utf8_lossy(&details).lines().filter_map(number).collect()
    }
}
