//! Which calls are trapped: as few as the plan needs, since a signal can interrupt a trapped one.

use unladen_sys::flush::{QUESTION, REAL};
use unladen_sys::seccomp::{Action, Call, Filter, Rule};

use crate::plan::Flush;
use crate::setup::Setup;

const FLUSHES_OF_A_DESCRIPTOR: [Call; 5] =
    [Call::Fsync, Call::Fdatasync, Call::Syncfs, Call::SyncFileRange, Call::SyncFileRange2];

pub(crate) fn filter(setup: &Setup) -> Filter {
    let mut rules = Vec::new();
    if setup.listens() {
        rules.push(Rule::new(Call::Syncfs, Action::Notify).if_negative(0).if_long(1, QUESTION));
    }
    if setup.flush != Flush::Keep {
        let skip = if setup.flush == Flush::Drop { Action::Succeed } else { Action::Notify };
        for call in [Call::Sync, Call::Syncfs] {
            rules.push(Rule::new(call, Action::Allow).if_long(1, REAL));
        }
        for call in FLUSHES_OF_A_DESCRIPTOR {
            rules.push(Rule::new(call, Action::Allow).if_negative(0));
            rules.push(Rule::new(call, skip));
        }
        rules.push(Rule::new(Call::Sync, skip));
    }
    if !setup.sweepers.is_empty() {
        let nofile = rustix::process::Resource::Nofile as u32;
        rules.push(Rule::new(Call::Getrlimit, Action::Notify).if_int(0, nofile));
        rules.push(Rule::new(Call::Setrlimit, Action::Notify).if_int(0, nofile));
        // A process id of 0 means the caller.
        rules.push(Rule::new(Call::Prlimit, Action::Notify).if_int(0, 0).if_int(1, nofile));
    }
    Filter::new(&rules)
}
