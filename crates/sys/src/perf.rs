//! perf events on the kernel's tracepoints, and the rings that their records arrive in.
//!
//! A task that is followed in this way is never stopped, and cannot tell.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::{self as abi, perf_event_attr, perf_event_mmap_page};
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::process::Pid;

use crate::check;

/// Which hits of a tracepoint make a record.
///
/// Such a record holds the process and thread ids, the time on the monotonic clock, the
/// tracepoint's fields, and the caller's ABI. Every other record ends with the ids and the time.
#[derive(Clone, Copy)]
pub struct Probe<'a> {
    /// Its number in tracefs.
    pub tracepoint: u16,
    /// A condition on its fields, in ftrace's language.
    pub filter: Option<&'a CStr>,
    /// One hit in this many is recorded.
    pub period: u64,
}

impl Probe<'_> {
    /// Follows `task` and all that it starts from now on, while they are on the CPU of `ring`.
    pub fn follow(&self, task: Pid, ring: &Ring) -> io::Result<OwnedFd> {
        enable(inherited(self.attributes(), task, ring)?, self.filter)
    }

    /// Makes the calling thread pay for the probe as a followed one does, and records nothing.
    pub fn rehearse(&self) -> io::Result<OwnedFd> {
        enable(open(&mut self.attributes(), 0, -1)?, self.filter)
    }

    fn attributes(&self) -> perf_event_attr {
        let mut attributes = disabled(abi::PERF_TYPE_TRACEPOINT, self.tracepoint.into());
        attributes.__bindgen_anon_1.sample_period = self.period;
        attributes.sample_type = u64::from(
            abi::PERF_SAMPLE_TID
                | abi::PERF_SAMPLE_TIME
                | abi::PERF_SAMPLE_RAW
                | abi::PERF_SAMPLE_REGS_USER,
        );
        // The ABI comes only with at least one register.
        attributes.sample_regs_user = 1;
        attributes.set_sample_id_all(1);
        attributes
    }
}

/// Like [`Probe::follow`], for each fork, exec and exit.
pub fn follow_tasks(task: Pid, ring: &Ring) -> io::Result<OwnedFd> {
    let mut attributes = disabled(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
    attributes.sample_type = u64::from(abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME);
    attributes.set_sample_id_all(1);
    attributes.set_task(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    enable(inherited(attributes, task, ring)?, None)
}

fn inherited(mut attributes: perf_event_attr, task: Pid, ring: &Ring) -> io::Result<OwnedFd> {
    attributes.set_inherit(1);
    let event = open(&mut attributes, task.as_raw_pid(), ring.cpu)?;
    // SAFETY: no pointers are passed.
    check(unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), ring.owner.as_raw_fd()) })?;
    Ok(event)
}

fn enable(event: OwnedFd, filter: Option<&CStr>) -> io::Result<OwnedFd> {
    if let Some(filter) = filter {
        // SAFETY: the kernel only reads the string, which ends in a zero.
        check(unsafe { ioctls::SET_FILTER(event.as_raw_fd(), filter.as_ptr().cast_mut()) })?;
    }
    // SAFETY: no pointers are passed.
    check(unsafe { ioctls::ENABLE(event.as_raw_fd(), 0) })?;
    Ok(event)
}

fn disabled(kind: u32, config: u64) -> perf_event_attr {
    let mut attributes = perf_event_attr {
        type_: kind,
        size: size_of::<perf_event_attr>() as u32,
        config,
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.set_use_clockid(1);
    attributes.set_disabled(1);
    attributes
}

fn open(attributes: &mut perf_event_attr, task: i32, cpu: i32) -> io::Result<OwnedFd> {
    let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the structure is live and states its own size, and the new descriptor has no owner.
    unsafe { Ok(OwnedFd::from_raw_fd(check(perf_event_open(attributes, task, cpu, -1, flags))?)) }
}

/// The records of one CPU. Its descriptor is readable when enough of them are waiting.
pub struct Ring {
    /// An event of our own that never fires, so that the ring outlives any task that it serves.
    owner: OwnedFd,
    cpu: i32,
    /// A page of counters, and then the data.
    mapping: NonNull<u8>,
    data_bytes: usize,
}

// SAFETY: the mapping belongs to the process, and only `&mut self` reaches it.
unsafe impl Send for Ring {}

impl Ring {
    /// `data_bytes` is a power of two, and at least a page. It wakes its reader at `wake_bytes`.
    pub fn new(cpu: u32, data_bytes: usize, wake_bytes: u32) -> io::Result<Self> {
        let mut attributes = disabled(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
        attributes.set_watermark(1);
        attributes.__bindgen_anon_2.wakeup_watermark = wake_bytes;
        let owner = open(&mut attributes, 0, cpu as i32)?;
        let length = rustix::param::page_size() + data_bytes;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is mapped over.
        let mapping =
            unsafe { mmap(ptr::null_mut(), length, access, MapFlags::SHARED, &owner, 0)? };
        let mapping = NonNull::new(mapping.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { owner, cpu: cpu as i32, mapping, data_bytes })
    }

    /// Moves the waiting records, which are whole, to the end of `records`.
    pub fn drain(&mut self, records: &mut Vec<u8>) {
        let counters = self.mapping.as_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: both counters are aligned and inside the mapping, and the kernel too treats them
        // as atomic. It writes nothing between the tail and the head until the tail is moved, and
        // each of the two slices stays inside the data.
        unsafe {
            let head = AtomicU64::from_ptr(&raw mut (*counters).data_head).load(Ordering::Acquire);
            let tail = AtomicU64::from_ptr(&raw mut (*counters).data_tail);
            let start = tail.load(Ordering::Relaxed);
            let waiting = (head.wrapping_sub(start) as usize).min(self.data_bytes);
            let start = start as usize % self.data_bytes;
            let before_wrap = waiting.min(self.data_bytes - start);
            let data = self.mapping.as_ptr().add(rustix::param::page_size());
            records.extend_from_slice(std::slice::from_raw_parts(data.add(start), before_wrap));
            records.extend_from_slice(std::slice::from_raw_parts(data, waiting - before_wrap));
            tail.store(head, Ordering::Release);
        }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        let length = rustix::param::page_size() + self.data_bytes;
        // SAFETY: this is the whole mapping, and no reference into it outlives `drain`.
        let _ = unsafe { munmap(self.mapping.as_ptr().cast(), length) };
    }
}
