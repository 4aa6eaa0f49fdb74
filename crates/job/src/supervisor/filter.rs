//! Which calls are trapped: as few as the plan needs, since a signal can interrupt a trapped one.

use unladen_sys::flush::{CATCH_UP, QUESTION, REAL};
use unladen_sys::seccomp::{Action, Call, Filter, Rule};

use crate::decision::Settings;
use crate::plan::Flush;

/// The way out for a job that cannot have its calls trapped.
pub const WITHOUT_SUPERVISOR: &str = "use --scratch or --flush drop, with --nofile, in place of --fast, \
    --flush defer and --short-sweeps";

const FLUSHES_OF_A_DESCRIPTOR: [Call; 5] =
    [Call::Fsync, Call::Fdatasync, Call::Syncfs, Call::SyncFileRange, Call::SyncFileRange2];

/// Every call that a filter may hand to the supervisor.
const NAMES: [(Call, &str); 15] = [
    (Call::Fsync, "fsync"),
    (Call::Fdatasync, "fdatasync"),
    (Call::Sync, "sync"),
    (Call::Syncfs, "syncfs"),
    (Call::SyncFileRange, "sync_file_range"),
    (Call::SyncFileRange2, "sync_file_range"),
    (Call::Msync, "msync"),
    (Call::Fallocate, "fallocate"),
    (Call::Mount, "mount"),
    (Call::Umount, "umount"),
    (Call::Getrlimit, "getrlimit"),
    (Call::Setrlimit, "setrlimit"),
    (Call::Prlimit, "prlimit"),
    (Call::Ptrace, "ptrace"),
    (Call::Seccomp, "seccomp"),
];

pub(super) fn may_trap(call: Call) -> bool {
    NAMES.iter().any(|(listed, _)| *listed == call)
}

pub(super) fn name(call: Call) -> &'static str {
    NAMES.iter().find(|(listed, _)| *listed == call).map_or("a call", |(_, name)| name)
}

pub(crate) fn filter(settings: &Settings) -> Filter {
    let mut rules = Vec::new();
    if settings.listens() {
        for mark in [QUESTION, CATCH_UP] {
            rules.push(Rule::new(Call::Syncfs, Action::Notify).if_negative(0).if_long(1, mark));
        }
        for request in [libc::PTRACE_ATTACH, libc::PTRACE_SEIZE] {
            rules.push(Rule::new(Call::Ptrace, Action::Notify).if_int(0, request));
        }
        let listening = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32;
        rules.push(Rule::new(Call::Seccomp, Action::Notify).if_bits(1, listening, listening));
    }
    if settings.flush == Flush::Defer {
        // Not under `drop`, since the kernel alone cannot tell which would fail.
        for flags in [libc::MS_SYNC, libc::MS_SYNC | libc::MS_INVALIDATE] {
            rules.push(Rule::new(Call::Msync, Action::Notify).if_int(2, flags as u32));
        }
        // From 16 MiB, where it could need the space of a deleted file that we still hold.
        rules.push(Rule::new(Call::Fallocate, Action::Notify).unless_bits(3, u32::MAX << 24, 0));
        rules.push(Rule::new(Call::Fallocate, Action::Notify).if_wide(3));
        let remount = libc::MS_REMOUNT as u32;
        rules.push(Rule::new(Call::Mount, Action::Notify).if_bits(3, remount, remount));
        rules.push(Rule::new(Call::Umount, Action::Notify));
    }
    if settings.flush != Flush::Keep {
        let skip = if settings.flush == Flush::Drop { Action::Succeed } else { Action::Notify };
        for call in [Call::Sync, Call::Syncfs] {
            rules.push(Rule::new(call, Action::Allow).if_long(1, REAL));
        }
        for call in FLUSHES_OF_A_DESCRIPTOR {
            rules.push(Rule::new(call, Action::Allow).if_negative(0));
            rules.push(Rule::new(call, skip));
        }
        rules.push(Rule::new(Call::Sync, skip));
    }
    if !settings.sweepers.is_empty() {
        let nofile = rustix::process::Resource::Nofile as u32;
        rules.push(Rule::new(Call::Getrlimit, Action::Notify).if_int(0, nofile));
        rules.push(Rule::new(Call::Setrlimit, Action::Notify).if_int(0, nofile));
        // A process id of 0 means the caller.
        rules.push(Rule::new(Call::Prlimit, Action::Notify).if_int(0, 0).if_int(1, nofile));
    }
    Filter::new(&rules)
}
