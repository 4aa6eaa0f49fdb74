//! One overlay mount: a store's directory over some that are only read.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use rustix::fs::{StatVfsMountFlags, XattrFlags};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use unladen_tree::copy::{self, Copier};
use unladen_tree::{self as tree, Entry, INNER_PARENT, handle};

use crate::region::Region;

/// So that directories can be renamed, hard links hold, and chown copies no data. It takes root.
pub(crate) const FULL_FEATURES: &str = "redirect_dir=on,index=on,metacopy=on";

/// The attributes by which a directory that was renamed, or removed and made again, hides the one
/// beneath it.
const HIDING_MARKS: [&str; 3] =
    ["trusted.overlay.redirect", "trusted.overlay.opaque", "user.overlay.opaque"];

pub(crate) struct Overlay {
    pub upper: Rc<OwnedFd>,
    work: OwnedFd,
}

/// The options for an overlay in `home`, or `None` if it could not mark directories there.
pub(crate) fn features(home: &OwnedFd) -> Option<&'static str> {
    let can_set = |name| rustix::fs::fsetxattr(home, name, b"", XattrFlags::empty()).is_ok();
    if can_set("trusted.unladen") {
        Some(FULL_FEATURES)
    } else {
        can_set("user.unladen").then_some("userxattr")
    }
}

/// The values of the marks that an upper `directory` has.
pub(crate) fn hiding_marks(directory: Entry<'_>) -> Vec<Vec<u8>> {
    let read = |name| {
        let mut value = [0; 4096];
        let length = rustix::fs::lgetxattr(directory.path(), name, &mut value).ok()?;
        Some(value[..length].to_vec())
    };
    HIDING_MARKS.into_iter().filter_map(read).collect()
}

impl Overlay {
    /// Its top directory gets the owner, mode and times of `model`.
    pub fn prepare(model: BorrowedFd<'_>, home: &OwnedFd, name: &str) -> io::Result<Self> {
        let upper = tree::make_directory(home, name)?;
        Copier::default().copy_metadata(model, upper.as_fd())?;
        Ok(Self {
            upper: Rc::new(upper),
            work: tree::make_directory(home, format!("{name}-work"))?,
        })
    }

    /// Marks as deleted the stores that are inside the real directory, ours or other runs'.
    pub fn hide_stores(&self, region: &Region) -> io::Result<()> {
        let name = INNER_PARENT.as_ref();
        if (Entry { directory: region.real.as_fd(), name }).status().is_ok() {
            let before = rustix::fs::fstat(&self.upper)?;
            tree::make_whiteout(Entry { directory: self.upper.as_fd(), name })?;
            rustix::fs::futimens(&self.upper, &copy::times(&before))?;
        }
        Ok(())
    }

    /// Where it records the files with several names that were changed. The kernel quietly does
    /// without if a lower filesystem has no file handles, as another overlay has none.
    pub fn index(&self) -> io::Result<OwnedFd> {
        tree::open_directory(&self.work, "index")
    }

    /// The entries of the index, without the overlay's temporary files.
    pub fn indexed(&self) -> Vec<rustix::fs::Stat> {
        let Ok(index) = self.index() else { return Vec::new() };
        let names = tree::entries(&index).unwrap_or_default();
        let names = names.iter().filter(|name| !name.as_encoded_bytes().starts_with(b"#"));
        names.filter_map(|name| Entry { directory: index.as_fd(), name }.status().ok()).collect()
    }

    /// The first of `lowers` is on top. Without `xino`, files would seem to be on another device than
    /// their directory, and the likes of `tar --one-file-system` would skip them.
    fn options(&self, lowers: &[BorrowedFd<'_>], others: &str) -> io::Result<CString> {
        let lowers = Vec::from_iter(lowers.iter().map(|lower| handle(lower).display().to_string()));
        Ok(CString::new(format!(
            "lowerdir={},upperdir={},workdir={},xino=on,{others}",
            lowers.join(":"),
            handle(&self.upper).display(),
            handle(&self.work).display(),
        ))?)
    }

    pub fn mount(
        &self,
        region: &Region,
        source: &str,
        lowers: &[BorrowedFd<'_>],
        options: &str,
    ) -> io::Result<()> {
        mount(
            source,
            &region.point,
            "overlay",
            region.restrictions()?,
            &*self.options(lowers, options)?,
        )?;
        // If it cannot use the work directory, the kernel quietly mounts read-only.
        if rustix::fs::statvfs(&region.point)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
            unmount(&region.point, UnmountFlags::DETACH)?;
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        Ok(())
    }
}

/// The kernel refuses one lower directory beneath another, as layers are in `/root` under `/`. Seen
/// through an overlay of its own, the `real` one is another filesystem, which `using` may stack on.
pub(crate) fn with_alias<T>(
    real: &OwnedFd,
    home: &OwnedFd,
    source: &str,
    using: impl FnOnce(BorrowedFd<'_>) -> io::Result<T>,
) -> io::Result<T> {
    let unused = Overlay::prepare(real.as_fd(), home, "alias-upper")?;
    let point = handle(home).join("alias");
    std::fs::create_dir(&point)?;
    // The index of the overlay above needs file handles, which `nfs_export` gives, and a UUID, which
    // from Linux 6.6 an upper directory gives.
    let options =
        unused.options(&[real.as_fd()], "volatile,index=on,nfs_export=on,metacopy=off")?;
    mount(source, &point, "overlay", MountFlags::empty(), &*options)?;
    let outcome = tree::open_directory(home, "alias").and_then(|alias| using(alias.as_fd()));
    unmount(&point, UnmountFlags::DETACH)?;
    outcome
}
