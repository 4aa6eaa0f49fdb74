//! What was decided for one launch.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use unladen_host::Error;
use unladen_host::user::User;

use crate::limits::Limits;
use crate::plan::{Flush, Layering, OwnerUids, Scratch, Setup};

/// Everything that a launch does. All paths are absolute.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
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
    /// What stays real under `--scratch /`.
    pub real: Vec<PathBuf>,
    pub setups: Vec<Setup>,
    pub layering: Layering,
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
    pub announcer: Option<Announcer>,
}

/// How the user hears of set-ups, which can take a while.
#[derive(Clone, Copy, Debug)]
pub struct Announcer {
    /// Says whether a layer is reused, and if not, why.
    pub line: fn(&str),
    /// Shows a layer's way to or from a registry. `None` ends that.
    pub transfer: fn(Option<Transfer>),
}

/// How far a layer has got.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Transfer {
    /// Otherwise it is being pulled.
    pub is_push: bool,
    /// In bytes.
    pub done: u64,
    /// In bytes.
    pub total: u64,
}

impl Settings {
    pub fn for_scratch(&self) -> unladen_scratch::Settings {
        unladen_scratch::Settings {
            scratch: self.scratch.clone(),
            keep: self.keep.clone(),
            keep_on_failure: self.keep_on_failure,
            user: self.user.clone(),
            needs_user_namespace: self.needs_user_namespace,
            is_init: self.is_init,
            real: self.real.clone(),
            ..Default::default()
        }
    }

    /// Whose rights the set-ups have, if not ours.
    pub fn setup_user(&self) -> Option<&User> {
        self.user.as_ref().filter(|_| !self.layering.setup_as_root)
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

/// The settings, and what the user has to hear before they are used.
#[derive(Debug, Default)]
pub(crate) struct Decision {
    pub settings: Settings,
    pub notices: Vec<String>,
    /// What was asked for and cannot be had. With any, the job must not start.
    pub obstacles: Vec<Error>,
}
