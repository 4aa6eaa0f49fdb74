//! Looking into the job's processes, whichever users they belong to.

use std::io;

use rustix::process::{Gid, Pid, Uid, getegid, geteuid};

use crate::procfs::Procfs;
use crate::user::borrow_ids;

pub struct Access {
    procfs: Procfs,
    /// Set if we are root, and so can borrow other ids and come back.
    root_group: Option<Gid>,
}

impl Access {
    pub fn new() -> io::Result<Self> {
        Ok(Self { procfs: Procfs::open()?, root_group: geteuid().is_root().then(getegid) })
    }

    pub fn procfs(&self) -> &Procfs {
        &self.procfs
    }

    /// Makes this thread root again, if it has borrowed other ids.
    pub fn give_back_ids(&self) {
        if let Some(root_group) = self.root_group.filter(|_| !geteuid().is_root()) {
            let _ = borrow_ids(Uid::ROOT, root_group);
        }
    }

    /// Runs `look`, and if it is denied, again as root and then with the ids of `thread`.
    ///
    /// Root in a container lacks the capabilities to look into other users' processes. Whichever
    /// ids worked are kept, as the next call is likely to come from the same user.
    pub fn to<T>(&self, thread: Pid, look: impl Fn() -> io::Result<T>) -> io::Result<T> {
        let denied = |outcome: &io::Result<T>| {
            outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        };
        let outcome = look();
        let Some(root_group) = self.root_group.filter(|_| denied(&outcome)) else { return outcome };
        borrow_ids(Uid::ROOT, root_group)?;
        let outcome = look();
        if !denied(&outcome) {
            return outcome;
        }
        let status = self.procfs.status(thread)?;
        let effective = |key| status.numbers(key).nth(1).ok_or(io::ErrorKind::InvalidData);
        let uid = effective("Uid")? as u32;
        let gid = effective("Gid")? as u32;
        borrow_ids(Uid::from_raw_unchecked(uid), Gid::from_raw_unchecked(gid))?;
        look()
    }
}
