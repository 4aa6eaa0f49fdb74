//! Which calls stop for the tracer: as few as will show each cost.

use unladen_sys::flush::REAL;
use unladen_sys::seccomp::{Action, Call, Filter, Rule};

use super::netlink::SOCKETCALL_SOCKET;
use crate::sentinel::{self, FIRST, WIDEST_GAP};

pub(super) fn filter() -> Filter {
    let trace = |call| Rule::new(call, Action::Trace);
    let allow = |call| Rule::new(call, Action::Allow);
    let sweeping = [Call::Fcntl, Call::Close];
    // First, since a sweep passes here millions of times.
    let mut rules = Vec::from(sweeping.map(|call| allow(call).unless_bits(0, FIRST, FIRST)));
    for call in sweeping {
        rules.push(allow(call).if_negative(0));
        rules.push(trace(call).if_bits(0, WIDEST_GAP - 1, WIDEST_GAP - 1));
        let sentinels = std::iter::successors(Some(FIRST.into()), |&s| Some(sentinel::after(s)));
        let low = sentinels.map(|number| number as u32).take_while(|&s| s < WIDEST_GAP - 1);
        rules.extend(low.map(|number| trace(call).if_int(0, number)));
    }

    // The final flush of an unladen inside the job is a remedy's price, and no cost to remove.
    rules.extend([Call::Sync, Call::Syncfs, Call::Fsync].map(|call| allow(call).if_long(1, REAL)));
    rules.push(allow(Call::SyncFileRange).if_long(4, REAL));
    rules.push(trace(Call::Sync));
    for call in
        [Call::Fsync, Call::Fdatasync, Call::Syncfs, Call::SyncFileRange, Call::SyncFileRange2]
    {
        rules.extend([allow(call).if_negative(0), trace(call)]);
    }

    let nofile = rustix::process::Resource::Nofile as u32;
    rules.push(trace(Call::Getrlimit).if_int(0, nofile));
    rules.push(trace(Call::Prlimit).if_int(0, 0).if_int(1, nofile));

    let netlink = libc::AF_NETLINK as u32;
    let route = libc::NETLINK_ROUTE as u32;
    rules.push(trace(Call::Socket).if_int(0, netlink).if_int(2, route));
    rules.push(trace(Call::Socketcall).if_int(0, SOCKETCALL_SOCKET as u32));

    let attaching = [libc::PTRACE_TRACEME, libc::PTRACE_ATTACH, libc::PTRACE_SEIZE];
    rules.extend(attaching.map(|request| trace(Call::Ptrace).if_int(0, request)));
    // LeakSanitizer attaches from such a child, whose calls we cannot see.
    let untraced = libc::CLONE_UNTRACED as u32;
    rules.push(trace(Call::Clone).if_bits(0, untraced, untraced));
    Filter::new(&rules)
}
