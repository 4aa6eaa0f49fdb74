//! What system calls are for, by their numbers. No I/O.

use unladen_sys::flush::{CATCH_UP, QUESTION, REAL};
use unladen_sys::seccomp::{Call, Width};

use crate::event::{Manner, Reach};

/// A system call with its arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Invocation {
    /// -1 for a thread that is in no call, as during a page fault.
    pub number: i64,
    pub width: Width,
    pub arguments: [u64; 6],
}

/// What a thread that is blocked in a call waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Purpose {
    Flush(Manner),
    Read {
        descriptor: u64,
    },
    Write {
        descriptor: u64,
    },
    /// A copy between two descriptors.
    Splice {
        descriptors: [u64; 2],
    },
    Poll {
        address: u64,
        count: u64,
        has_timeout: bool,
    },
    Select {
        sets: [u64; 2],
        count: u64,
        has_timeout: bool,
    },
    Epoll {
        descriptor: u64,
        has_timeout: bool,
    },
    Sleep,
    /// A child, another thread, or a message, all of which are likely the job's own.
    Job {
        has_timeout: bool,
    },
    /// A signal, or a client.
    Idle,
    Lock,
    PageFault,
    Other,
}

/// The calls that [`Invocation::flush`] knows.
pub(super) const FLUSHES: [Call; 7] = [
    Call::Fsync,
    Call::Fdatasync,
    Call::SyncFileRange,
    Call::SyncFileRange2,
    Call::Sync,
    Call::Syncfs,
    Call::Msync,
];

/// The calls with which a program can test whether a descriptor is open.
const PROBES: &[(i64, &str)] = &[
    (libc::SYS_close, "close"),
    (libc::SYS_fcntl, "fcntl"),
    (libc::SYS_fstat, "fstat"),
    (libc::SYS_newfstatat, "fstat"),
    (libc::SYS_statx, "statx"),
    (libc::SYS_fstatfs, "fstatfs"),
    (libc::SYS_ioctl, "ioctl"),
    (libc::SYS_lseek, "lseek"),
    (libc::SYS_read, "read"),
    (libc::SYS_write, "write"),
    (libc::SYS_flock, "flock"),
    (libc::SYS_dup, "dup"),
    (libc::SYS_dup3, "dup3"),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_dup2, "dup2"),
    (libc::SYS_getsockname, "getsockname"),
    (libc::SYS_getpeername, "getpeername"),
    (libc::SYS_getsockopt, "getsockopt"),
    (libc::SYS_shutdown, "shutdown"),
];

/// i386 and 32-bit ARM agree on these.
const PROBES_32_BIT: &[(i64, &str)] =
    &[(6, "close"), (41, "dup"), (54, "ioctl"), (55, "fcntl"), (197, "fstat"), (221, "fcntl")];

impl Invocation {
    /// Reads `/proc/PID/syscall`. `None` for a thread that is running.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split_whitespace();
        let number = fields.next()?.parse().ok()?;
        let hexadecimal = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
        let mut arguments = [0; 6];
        for argument in arguments.iter_mut().filter(|_| number >= 0) {
            *argument = hexadecimal(fields.next()?)?;
        }
        let stack = hexadecimal(fields.next()?)?;
        let width = if stack >> 32 == 0 { Width::Bits32 } else { Width::Bits64 };
        Some(Self { number, width, arguments })
    }

    fn call(&self) -> Option<Call> {
        Call::of(self.width, self.number.try_into().ok()?)
    }

    fn is(&self, native_number: i64) -> bool {
        self.width == Width::Bits64 && self.number == native_number
    }

    pub fn flush(&self) -> Option<Manner> {
        match self.call().filter(|call| FLUSHES.contains(call))? {
            // An inner `unladen run` is making up for those that it has skipped.
            _ if [REAL, QUESTION, CATCH_UP].contains(&self.arguments[1]) => None,
            Call::Sync | Call::Syncfs => Some(Manner::Filesystem),
            Call::Msync if self.arguments[2] as i32 & libc::MS_SYNC == 0 => None,
            Call::Msync => Some(Manner::Mapping),
            _ => Some(Manner::File),
        }
    }

    /// For a flush or a write, the descriptor that it is for.
    pub fn descriptor(&self) -> Option<u32> {
        (!matches!(self.call(), Some(Call::Sync | Call::Msync))).then_some(self.arguments[0] as u32)
    }

    pub fn asks_open_files_limit(&self) -> bool {
        let [first, second, _, old, ..] = self.arguments;
        match self.call() {
            Some(Call::Getrlimit) => first == libc::RLIMIT_NOFILE as u64,
            Some(Call::Prlimit) => second == libc::RLIMIT_NOFILE as u64 && old != 0,
            _ => false,
        }
    }

    pub fn opens_routing_socket(&self) -> bool {
        let [family, _, protocol, ..] = self.arguments.map(|argument| argument as i32);
        self.is(libc::SYS_socket) && family == libc::AF_NETLINK && protocol == libc::NETLINK_ROUTE
    }

    /// The call's name and descriptors, if a sweep could be made of it.
    pub fn probe(&self) -> Option<(&'static str, Reach)> {
        if let Purpose::Poll { count, .. } = self.purpose() {
            return Some(("poll", Reach::Many(count)));
        }
        let probes = if self.width == Width::Bits64 { PROBES } else { PROBES_32_BIT };
        let (_, name) = probes.iter().find(|(number, _)| *number == self.number)?;
        Some((name, Reach::Number(u64::try_from(self.arguments[0] as i32).ok()?)))
    }

    pub fn purpose(&self) -> Purpose {
        use Purpose::*;
        if let Some(manner) = self.flush() {
            return Flush(manner);
        }
        let [first, second, third, fourth, fifth, _] = self.arguments;
        let descriptor = u64::from(first as u32);
        let count = u64::from(second as u32);
        match self.number {
            -1 => PageFault,
            _ if self.width == Width::Bits32 => Other,
            libc::SYS_read
            | libc::SYS_readv
            | libc::SYS_pread64
            | libc::SYS_preadv
            | libc::SYS_preadv2
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_recvmmsg
            | libc::SYS_connect => Read { descriptor },
            libc::SYS_write
            | libc::SYS_writev
            | libc::SYS_pwrite64
            | libc::SYS_pwritev
            | libc::SYS_pwritev2
            | libc::SYS_sendto
            | libc::SYS_sendmsg
            | libc::SYS_sendmmsg => Write { descriptor },
            libc::SYS_splice => Splice { descriptors: [descriptor, third] },
            libc::SYS_sendfile | libc::SYS_tee => Splice { descriptors: [descriptor, count] },
            #[cfg(target_arch = "x86_64")]
            libc::SYS_poll => Poll { address: first, count, has_timeout: third as i32 >= 0 },
            libc::SYS_ppoll => Poll { address: first, count, has_timeout: third != 0 },
            #[cfg(target_arch = "x86_64")]
            libc::SYS_select => Self { number: libc::SYS_pselect6, ..*self }.purpose(),
            libc::SYS_pselect6 => {
                Select { sets: [second, third], count: descriptor, has_timeout: fifth != 0 }
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_epoll_wait => Epoll { descriptor, has_timeout: fourth as i32 >= 0 },
            libc::SYS_epoll_pwait => Epoll { descriptor, has_timeout: fourth as i32 >= 0 },
            libc::SYS_epoll_pwait2 => Epoll { descriptor, has_timeout: fourth != 0 },
            libc::SYS_nanosleep | libc::SYS_clock_nanosleep => Sleep,
            libc::SYS_futex | libc::SYS_semtimedop => Job { has_timeout: fourth != 0 },
            libc::SYS_rt_sigtimedwait if third != 0 => Job { has_timeout: true },
            #[cfg(target_arch = "x86_64")]
            libc::SYS_vfork => Job { has_timeout: false },
            libc::SYS_wait4
            | libc::SYS_waitid
            | libc::SYS_clone
            | libc::SYS_clone3
            | libc::SYS_semop
            | libc::SYS_msgrcv
            | libc::SYS_msgsnd => Job { has_timeout: false },
            #[cfg(target_arch = "x86_64")]
            libc::SYS_pause => Idle,
            libc::SYS_rt_sigsuspend
            | libc::SYS_rt_sigtimedwait
            | libc::SYS_accept
            | libc::SYS_accept4 => Idle,
            libc::SYS_flock | libc::SYS_fcntl => Lock,
            _ => Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_thread_shows_its_call() {
        let parsed = |text: &str| Invocation::parse(text).map(|call| call.purpose());
        let text = format!("{} 0x7 0x0 0x0 0x0 0x0 0x0 0x7ffc00000000 0x1\n", libc::SYS_read);
        assert_eq!(parsed(&text), Some(Purpose::Read { descriptor: 7 }));
        let narrow = "118 0x3 0x0 0x0 0x0 0x0 0x0 0xffd00000 0x1\n";
        assert_eq!(parsed(narrow), Some(Purpose::Flush(Manner::File)));
        assert_eq!(parsed("-1 0x7ffc00000000 0x1\n"), Some(Purpose::PageFault));
        assert_eq!(parsed("running\n"), None);
    }

    #[test]
    fn any_text_is_read_or_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let fields = ["-1", "7", "0x0", "0xffffffffffffffff", "0x", "9999999999999999999999", "é"];
        let mut read = 0;
        for _ in 0..20_000 {
            let text: Vec<_> =
                (0..random.usize(..10)).map(|_| random.choice(fields).unwrap()).collect();
            read +=
                Invocation::parse(&text.join(" ")).inspect(|call| _ = call.probe()).iter().count();
        }
        assert!(read > 0);
    }
}
