//! Exact records of a job's forks, execs, signals and flushes, from the kernel's tracepoints.
//!
//! Each fork copies every probe for every CPU, at about 9 µs a copy, so there are only three. Two
//! are on the entry to all system calls: one picks the few that are always wanted, and one takes
//! every 127th of any kind, which is how a sweep shows.

mod records;

use std::ffi::CString;
use std::fs::File;
use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::Pid;
use unladen_sys::descriptors;
use unladen_sys::perf::{Probe, Ring, follow_tasks};
use unladen_sys::seccomp::Call;

use self::records::Layout;
pub(super) use self::records::{Body, Record};
use super::calls::FLUSHES;
use super::clock::Clock;
use crate::event::{CALL_PERIOD, CallCost};

const RING_BYTES: usize = 512 << 10;

/// The rings of one CPU.
struct Rings {
    /// Forks, execs and exits wake us at once, since a program's words are soon gone.
    tasks: Ring,
    /// The others wait for the next sample. A wake-up for each would cost more than a flush does.
    counted: Ring,
    periodic: Ring,
}

pub(super) struct Perf {
    layout: Layout,
    filter: CString,
    rings: Vec<Rings>,
    /// The probes on each task that was followed by name.
    probes: Vec<OwnedFd>,
    /// Those that were too new at the last drain to be put in order.
    early: Vec<Record>,
    pub call_cost: CallCost,
}

impl Perf {
    /// Fails where we lack the privilege, or the kernel lacks the tracepoints.
    pub fn open() -> io::Result<Self> {
        let layout = read_layout()?;
        let rings = online_cpus()?.into_iter().map(|cpu| {
            let patient = || Ring::new(cpu, RING_BYTES, RING_BYTES as u32 / 4);
            Ok(Rings {
                tasks: Ring::new(cpu, RING_BYTES, 1)?,
                counted: patient()?,
                periodic: patient()?,
            })
        });
        let mut perf = Self {
            layout,
            filter: CString::new(filter())?,
            rings: rings.collect::<io::Result<_>>()?,
            probes: Vec::new(),
            early: Vec::new(),
            call_cost: CallCost::default(),
        };
        let plain = time_a_call();
        let rehearsals = perf.wanted().iter().map(Probe::rehearse).collect::<io::Result<_>>()?;
        perf.call_cost = CallCost { plain, added: (time_a_call() - plain).max(0.0) };
        // They stay, so that no other is the last on its tracepoint.
        perf.probes = rehearsals;
        Ok(perf)
    }

    /// The second is the periodic one.
    fn wanted(&self) -> [Probe<'_>; 3] {
        let tracepoint = self.layout.call_tracepoint;
        let all = Probe { tracepoint, filter: None, period: 1 };
        [
            Probe { filter: Some(&self.filter), ..all },
            Probe { period: CALL_PERIOD, ..all },
            Probe { tracepoint: self.layout.signal_tracepoint, ..all },
        ]
    }

    /// How many descriptors this would hold after following so many more threads.
    pub fn descriptors_after(&self, threads: usize) -> usize {
        self.probes.len() + self.rings.len() * (3 + threads * (1 + self.wanted().len()))
    }

    /// Follows these threads, and all that they start. If it fails, it follows none.
    pub fn follow(&mut self, threads: &[Pid]) -> io::Result<()> {
        let mut probes = Vec::new();
        for &thread in threads {
            for Rings { tasks, counted, periodic } in &self.rings {
                probes.push(follow_tasks(thread, tasks)?);
                for (probe, ring) in self.wanted().iter().zip([counted, periodic, counted]) {
                    probes.push(probe.follow(thread, ring)?);
                }
            }
        }
        self.probes.append(&mut probes);
        Ok(())
    }

    /// What to wait on. Without `is_eager`, records wait until there are many.
    pub fn wakers(&self, is_eager: bool) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().flat_map(move |Rings { tasks, counted, periodic }| {
            [counted, periodic].into_iter().chain(is_eager.then_some(tasks)).map(AsFd::as_fd)
        })
    }

    /// The records so far, in order.
    pub fn drain(&mut self) -> Vec<Record> {
        // A newer record could have an older one before it, in a ring that we have already read.
        let cutoff = Clock::nanoseconds();
        let mut records = std::mem::take(&mut self.early);
        let mut bytes = Vec::new();
        for Rings { tasks, counted, periodic } in &mut self.rings {
            for (ring, is_periodic) in [(tasks, false), (counted, false), (periodic, true)] {
                bytes.clear();
                ring.drain(&mut bytes);
                records::parse(&bytes, &self.layout, is_periodic, &mut records);
            }
        }
        records.sort_by_key(|record| record.time);
        self.early = records.split_off(records.partition_point(|record| record.time <= cutoff));
        records
    }

    /// Closing the last probe on a tracepoint takes a tenth of a second, which this leaves to the kernel.
    ///
    /// One probe on each is sent into a socket along with that socket. Nothing can reach them then,
    /// so the kernel's collector closes them, when it is woken by the closing of another socket.
    pub fn close_in_background(self) {
        let Ok((sender, receiver)) = UnixStream::pair() else { return };
        let last = self.probes.iter().take(self.wanted().len()).map(AsFd::as_fd);
        let descriptors = Vec::from_iter(last.chain([receiver.as_fd()]));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let _ = sendmsg(&sender, &[IoSlice::new(&[0])], &mut control, SendFlags::empty());
        drop(self);
        drop(receiver);
        drop(sender);
    }
}

/// Each comparison is paid for at every call, so the commonest calls are ruled out first.
fn filter() -> String {
    let calls = FLUSHES.into_iter().chain([Call::Getrlimit, Call::Prlimit]);
    let mut numbers: Vec<_> =
        calls.flat_map(Call::numbers).chain([libc::SYS_socket as u32]).collect();
    numbers.sort_unstable();
    numbers.dedup();
    search(&numbers)
}

/// A binary search for the call's number among `numbers`, which are in order.
fn search(numbers: &[u32]) -> String {
    if numbers.len() <= 2 {
        return Vec::from_iter(numbers.iter().map(|number| format!("id=={number}"))).join("||");
    }
    let (low, high) = numbers.split_at(numbers.len() / 2);
    format!("(id<{0}&&({1}))||(id>={0}&&({2}))", high[0], search(low), search(high))
}

fn time_a_call() -> f64 {
    const CALLS: i32 = 200;
    let batch = |_| {
        let started = Instant::now();
        (0..CALLS).for_each(|number| _ = descriptors::is_open(i32::MAX - number));
        started.elapsed().as_secs_f64() / f64::from(CALLS)
    };
    (0..4).map(batch).fold(f64::INFINITY, f64::min)
}

pub(super) fn online_cpus() -> io::Result<Vec<u32>> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online")?;
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    Ok(list.trim().split(',').filter_map(range).flatten().collect())
}

fn read_layout() -> io::Result<Layout> {
    let tracefs = open_tracefs()?;
    let format = |name: &str| -> io::Result<String> {
        let path = format!("events/{name}/format");
        let file = openat(&tracefs, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let mut text = String::new();
        File::from(file).read_to_string(&mut text).map(|_| text)
    };
    let calls = format("raw_syscalls/sys_enter")?;
    let signals = format("signal/signal_deliver")?;
    Ok(Layout {
        call_tracepoint: number_after(&calls, "ID: ")?,
        call_number: number_after(&calls, " id;\toffset:")?.into(),
        signal_tracepoint: number_after(&signals, "ID: ")?,
        signal_number: number_after(&signals, " sig;\toffset:")?.into(),
        signal_handler: number_after(&signals, " sa_handler;\toffset:")?.into(),
    })
}

fn number_after(text: &str, label: &str) -> io::Result<u16> {
    let digits = text.split_once(label).and_then(|(_, rest)| rest.split([';', '\n']).next());
    digits.and_then(|digits| digits.parse().ok()).ok_or(io::ErrorKind::InvalidData.into())
}

/// Where the host has not mounted it, this makes a mount that is attached nowhere.
fn open_tracefs() -> io::Result<OwnedFd> {
    if std::fs::exists("/sys/kernel/tracing/events")? {
        return Ok(File::open("/sys/kernel/tracing")?.into());
    }
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)?)
}
