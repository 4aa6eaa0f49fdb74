//! What to set up for one job, once its plan has been checked against this host.

use std::path::PathBuf;

use unladen_host::user::User;

use crate::option::Scratch;

/// All paths are absolute.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Sorted, so that a directory comes before those inside it.
    pub scratch: Vec<Scratch>,
    pub keep: Vec<PathBuf>,
    pub keep_on_failure: bool,
    /// Whose rights `keep` has, if not ours.
    pub user: Option<User>,
    pub needs_user_namespace: bool,
    /// Nothing can be held if our exit ends a container.
    pub is_init: bool,
}
