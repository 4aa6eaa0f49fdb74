//! What was decided for one launch.

use std::path::PathBuf;

use unladen_host::Error;
use unladen_host::user::User;

use crate::limits::Limits;
use crate::plan::{Flush, OwnerUids, Scratch};

/// Everything that a launch does. All paths are absolute.
#[derive(Clone, Debug, Default)]
pub(crate) struct Setup {
    pub limits: Option<Limits>,
    /// If set, leaked descriptors are closed, except these.
    pub close_fds_except: Option<Vec<u32>>,
    pub user: Option<User>,
    /// Set if the job gets its own accounting.
    pub owners: Option<OwnerUids>,
    /// What our own filter does with flushes.
    pub flush: Flush,
    /// How an outer unladen already skips the flushes that we were asked to skip.
    pub outer_flush: Option<Flush>,
    /// Set if that is by deferring, and it can be asked to catch up: its failed flushes so far.
    pub outer_failed_flushes: Option<u64>,
    pub keep_flush: Vec<PathBuf>,
    pub sweepers: Vec<String>,
    pub no_new_privs: bool,
    /// Sorted, so that a directory comes before those inside it.
    pub scratch: Vec<Scratch>,
    pub needs_user_namespace: bool,
    pub keep: Vec<PathBuf>,
    pub keep_on_failure: bool,
    pub is_init: bool,
    /// The job leads a process group, whether or not it would without unladen.
    pub own_group: bool,
    /// The job gets our environment as it is, even with a `user`.
    pub keeps_environment: bool,
    /// Tells the user something while the job runs. Otherwise that waits for the report.
    pub tell: Option<fn(&str)>,
}

impl Setup {
    pub fn for_scratch(&self) -> unladen_scratch::Settings {
        unladen_scratch::Settings {
            scratch: self.scratch.clone(),
            keep: self.keep.clone(),
            keep_on_failure: self.keep_on_failure,
            user: self.user.clone(),
            needs_user_namespace: self.needs_user_namespace,
            is_init: self.is_init,
        }
    }

    pub fn listens(&self) -> bool {
        self.flush == Flush::Defer || !self.sweepers.is_empty()
    }

    pub fn has_filter(&self) -> bool {
        self.listens() || self.flush == Flush::Drop
    }

    pub fn flushes_at_end(&self) -> bool {
        self.flush != Flush::Keep || self.outer_flush.is_some()
    }

    /// Whether flushes are skipped unseen, so that only a flush of everything makes up for them.
    pub fn flushes_everything(&self) -> bool {
        self.flush == Flush::Drop
            || (self.outer_flush.is_some() && self.outer_failed_flushes.is_none())
    }

    pub fn needs_supervision(&self) -> bool {
        self.listens() || self.flushes_at_end() || !self.scratch.is_empty()
    }
}

/// A setup, and what the user has to hear before it is used.
#[derive(Debug, Default)]
pub(crate) struct Decision {
    pub setup: Setup,
    pub notices: Vec<String>,
    /// What was asked for and cannot be had. With any, the job must not start.
    pub obstacles: Vec<Error>,
}
