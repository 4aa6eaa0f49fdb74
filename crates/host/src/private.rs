//! Files that hold secrets, which only their writer may read.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::user;

/// Takes away what the mode lets others do. An owner could undo that, so the file must be ours, root's,
/// that of sudo's caller or that of `other_owner`.
pub fn make_private(file: &File, other_owner: Option<u32>) -> io::Result<()> {
    let metadata = file.metadata()?;
    let caller = user::sudo_caller();
    if ![Some(user::own_id()), Some(0), caller, other_owner].contains(&Some(metadata.uid())) {
        let owner = metadata.uid();
        return Err(io::Error::other(format!(
            "user {owner} owns it, and could read it; name a new file"
        )));
    } else if metadata.mode() & 0o077 == 0 {
        return Ok(());
    }
    file.set_permissions(Permissions::from_mode(0o600)).map_err(|_| {
        io::Error::other("others can read it, and it is not ours to make private; name a new file")
    })
}
