//! `--own-accounting`: a user namespace whose owner no other job has.
//!
//! The kernel counts a namespace's signals, and its processes, against its owner. So an owner is in
//! use for exactly as long as it has a process to its name, and the kernel's own count is the only
//! record: there is no lock file to leak, and it holds across containers.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags, open, openat};
use rustix::process::{Resource, Rlimit, Uid, WaitOptions, getegid, getrlimit, setrlimit, waitpid};
use rustix::thread::{
    CapabilitySet, CapabilitySets, LinkNameSpaceType, capabilities, capabilities_secure_bits,
    capability_is_in_ambient_set, capability_is_in_bounding_set,
    configure_capability_in_ambient_set, move_into_link_name_space,
    remove_capability_from_bounding_set, set_capabilities, set_capabilities_secure_bits,
};
use unladen_host::channel::{Channel, fork_with_channel};
use unladen_host::user::borrow_ids;
use unladen_host::{Context, Error, Result};
use unladen_sys::process::{self, Namespace};
use unladen_sys::signal;
use unladen_sys::users::Account;

use crate::plan::OwnerUids;

const ATTEMPT: &str = "cannot give the job its own accounting";

/// Launches that try one id at the same moment both pass it over, so a small range is gone round.
const FEWEST_TRIES: u32 = 200;
const MOST_TRIES: u32 = 4096;

/// Moves this process into such a namespace, in which every user and group is itself.
pub fn enter(owners: OwnerUids) -> Result<()> {
    let was_child_pending = signal::is_pending(libc::SIGCHLD);
    let (pid, creator) = fork_with_channel(|job| {
        if let Err(error) = create(owners, &job) {
            job.send(&Err(error));
        }
    })
    .context(ATTEMPT)?;
    // Until we are in, the creator is the process that keeps the owner in use.
    let joined = join(&creator);
    drop(creator);
    let _ = waitpid(Some(pid), WaitOptions::empty());
    if !was_child_pending {
        signal::take_pending(libc::SIGCHLD);
    }
    joined
}

fn join(creator: &Channel<(), Result<()>>) -> Result<()> {
    let next_file = || -> Result<OwnedFd> {
        let (sent, file) =
            creator.receive_with().ok_or("its helper was killed").context(ATTEMPT)?;
        sent.and(file.ok_or("there are too many open files").context(ATTEMPT))
    };
    let directory = next_file()?;
    let namespace = next_file()?;
    for map in ["uid_map", "gid_map"] {
        copy_ids(&directory, map)
            .advise(ATTEMPT, "it needs a few free descriptors, and CAP_SETFCAP")?;
    }
    move_into(&namespace).context(ATTEMPT)
}

/// Entering a namespace brings every capability there and clears every restriction, so this puts
/// ours back.
fn move_into(namespace: &OwnedFd) -> io::Result<()> {
    let every = || CapabilitySet::all().iter();
    let barred =
        Vec::from_iter(every().filter(|&one| capability_is_in_bounding_set(one) == Ok(false)));
    let ambient =
        Vec::from_iter(every().filter(|&one| capability_is_in_ambient_set(one) == Ok(true)));
    let held = capabilities(None)?;
    let secure_bits = capabilities_secure_bits()?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))?;
    set_capabilities(
        None,
        CapabilitySets { inheritable: held.inheritable, ..capabilities(None)? },
    )?;
    ambient.into_iter().try_for_each(|one| configure_capability_in_ambient_set(one, true))?;
    barred.into_iter().try_for_each(remove_capability_from_bounding_set)?;
    set_capabilities_secure_bits(secure_bits)?;
    Ok(set_capabilities(None, held)?)
}

/// Gives the namespace of the `process` all the ids that ours has.
fn copy_ids(process: &OwnedFd, map: &str) -> io::Result<()> {
    let ours = std::fs::read_to_string(format!("/proc/self/{map}"))?;
    let identity = ours.lines().filter_map(|line| match *Vec::from_iter(line.split_whitespace()) {
        [first, _, count] => Some(format!("{first} {first} {count}\n")),
        _ => None,
    });
    let file = openat(process, map, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    std::fs::File::from(file).write_all(identity.collect::<String>().as_bytes())
}

/// Makes the namespace, and sends this process's `/proc` directory and then the namespace itself.
fn create(owners: OwnerUids, job: &Channel<Result<()>, ()>) -> Result<()> {
    signal::make_children_waitable();
    claim_any(owners)?;
    process::unshare(Namespace::User).advise(
        ATTEMPT,
        "allow user namespaces in the sysctl user.max_user_namespaces, and start unladen outside \
         any chroot",
    )?;
    for path in ["/proc/self", "/proc/self/ns/user"] {
        let file = open(path, OFlags::CLOEXEC, Mode::empty()).advise(ATTEMPT, "mount /proc")?;
        job.send_with(&Ok(()), Some(file.as_fd())).context(ATTEMPT)?;
    }
    job.receive();
    Ok(())
}

/// Becomes one of the `owners` that has no other process.
fn claim_any(owners: OwnerUids) -> Result<()> {
    let count = owners.last - owners.first + 1;
    let start = RandomState::new().hash_one(std::process::id()) % u64::from(count);
    for step in 0..u64::from(count.clamp(FEWEST_TRIES, MOST_TRIES)) {
        let uid = owners.first + ((start + step) % u64::from(count)) as u32;
        // Whoever can become the owner has every power in its namespace.
        if Account::by_id(uid).is_ok_and(|account| account.is_some()) {
            continue;
        }
        borrow_ids(Uid::from_raw_unchecked(uid), getegid()).advise(
            format_args!("{ATTEMPT}, as user {uid} cannot be had"),
            "give --owner-uids a range that this user namespace maps",
        )?;
        if is_users_only_process().advise(ATTEMPT, "check that ulimit -u allows two processes")? {
            return Ok(());
        }
        // Two launches that keep step would otherwise see each other every time.
        borrow_ids(Uid::ROOT, getegid()).context(ATTEMPT)?;
    }
    Err(Error::new(format_args!("{ATTEMPT}: no owner is free in {owners}")).way_out(
        "widen --owner-uids, end old jobs' daemons, or check that processes can be started",
    ))
}

/// Forks under a limit of two processes. We are counted before the test and stay so after it, so
/// of two that race, at least one sees the other.
fn is_users_only_process() -> io::Result<bool> {
    let limits = getrlimit(Resource::Nproc);
    let held = capabilities(None)?;
    setrlimit(Resource::Nproc, Rlimit { current: Some(2), ..limits })?;
    // Some capabilities would lift the limit.
    set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..held })?;
    let forked = process::fork(|| {});
    set_capabilities(None, CapabilitySets { effective: held.permitted, ..held })?;
    setrlimit(Resource::Nproc, limits)?;
    match forked {
        Ok(child) => Ok(waitpid(Some(child), WaitOptions::empty()).map(|_| true)?),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        Err(error) => Err(error),
    }
}
