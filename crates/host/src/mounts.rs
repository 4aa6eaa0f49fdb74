//! The mount table, and what a flush means on each kind of filesystem.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Statx, StatxFlags, statx};
use rustix::mount::MountFlags;
use serde::{Deserialize, Serialize};

use crate::procfs::Procfs;

/// The source of every scratch mount, by which a nested unladen knows one. That of a lasting one goes
/// on with a colon and the id of the process that holds it.
pub const SCRATCH_SOURCE: &str = "unladen-scratch";
/// How the name of a store that is a plain directory starts. A bind mount of one shows that name.
pub const SCRATCH_DIRECTORY: &str = ".unladen-scratch";

/// Filesystems that hold no data of their own.
const VIRTUAL: &str = "autofs binfmt_misc bpf cgroup cgroup2 configfs debugfs devpts devtmpfs \
    efivarfs fusectl hugetlbfs mqueue nfsd nsfs proc pstore rpc_pipefs securityfs selinuxfs sysfs \
    tracefs";

/// A filesystem's major and minor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Device(pub u32, pub u32);

impl Device {
    pub fn of(file: &Statx) -> Self {
        Self(file.stx_dev_major, file.stx_dev_minor)
    }
}

/// Where a filesystem's data ends up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// On a disk, and `syncfs` puts it there.
    Disk,
    /// In files of another local filesystem, which only `sync` reaches.
    Layered,
    /// Nowhere lasting.
    Disposable,
    /// It has none.
    Virtual,
    /// On a server or somewhere unknown, where one late flush may not stand in for many.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub id: u64,
    /// The id of the mount that it is mounted on.
    pub parent: u64,
    pub device: Device,
    /// The directory of the filesystem that is mounted: `/`, except for a bind mount.
    pub root: PathBuf,
    pub point: PathBuf,
    pub read_only: bool,
    /// Those of nosuid, nodev, noexec and nosymfollow that it has.
    pub restrictions: MountFlags,
    pub kind: String,
    /// The device's node, or any word for a filesystem that has none.
    pub source: PathBuf,
    /// An overlay's upper directory, as it was named to `mount`.
    pub upper: Option<PathBuf>,
    pub is_scratch: bool,
}

impl Mount {
    pub fn medium(&self) -> Medium {
        match self.kind.as_str() {
            _ if self.is_scratch => Medium::Disposable,
            "bcachefs" | "btrfs" | "ext2" | "ext3" | "ext4" | "f2fs" | "overlay" | "xfs"
            | "zfs" => Medium::Disk,
            "fuse.fuse-overlayfs" => Medium::Layered,
            "ramfs" | "tmpfs" => Medium::Disposable,
            kind if VIRTUAL.split(' ').any(|known| known == kind) => Medium::Virtual,
            _ => Medium::Other,
        }
    }

    /// Whether its path leads to it, and not to another that was mounted over it.
    pub fn is_visible(&self) -> bool {
        identify(CWD, &self.point).is_ok_and(|at| at.stx_mnt_id == self.id)
    }

    /// Where `path` is within the filesystem, which is the same through every bind mount.
    pub fn locate(&self, path: &Path) -> Option<PathBuf> {
        Some(self.root.join(path.strip_prefix(&self.point).ok()?))
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let id = text()?;
        let parent = text()?;
        let (major, minor) = text()?.split_once(':')?;
        let root = fields.next()?;
        let point = fields.next()?;
        let options = fields.next()?;
        let mut fields = fields.skip_while(|field| *field != b"-").skip(1);
        let kind = String::from_utf8_lossy(fields.next()?).into_owned();
        let source = unescape(fields.next()?);
        let mut own_options = fields.next()?.split(|&byte| byte == b',');
        let root = unescape(root);
        let restriction = |option: &[u8]| match option {
            b"nosuid" => MountFlags::NOSUID,
            b"nodev" => MountFlags::NODEV,
            b"noexec" => MountFlags::NOEXEC,
            b"nosymfollow" => MountFlags::NOSYMFOLLOW,
            _ => MountFlags::empty(),
        };
        let has_our_source =
            source.to_str().and_then(|it| it.split(':').next()) == Some(SCRATCH_SOURCE);
        let is_store = |name: &OsStr| name.as_bytes().starts_with(SCRATCH_DIRECTORY.as_bytes());
        Some(Self {
            id: id.parse().ok()?,
            parent: parent.parse().ok()?,
            device: Device(major.parse().ok()?, minor.parse().ok()?),
            point: unescape(point),
            read_only: options.starts_with(b"ro"),
            restrictions: options.split(|&byte| byte == b',').map(restriction).collect(),
            upper: own_options.find_map(|option| option.strip_prefix(b"upperdir=")).map(unescape),
            is_scratch: has_our_source || root.iter().any(is_store),
            root,
            kind,
            source,
        })
    }

    /// Describes `/` in a chroot, where the table leaves it out.
    fn unlisted_root() -> Option<Self> {
        let root = identify(CWD, Path::new("/")).ok()?;
        let kind = match rustix::fs::statfs("/").ok()?.f_type {
            libc::BTRFS_SUPER_MAGIC => "btrfs",
            libc::EXT4_SUPER_MAGIC => "ext4",
            libc::OVERLAYFS_SUPER_MAGIC => "overlay",
            libc::TMPFS_MAGIC => "tmpfs",
            libc::XFS_SUPER_MAGIC => "xfs",
            _ => "unknown",
        };
        Some(Self {
            id: root.stx_mnt_id,
            parent: 0,
            device: Device::of(&root),
            root: "/".into(),
            point: "/".into(),
            read_only: false,
            restrictions: MountFlags::empty(),
            kind: kind.into(),
            source: PathBuf::new(),
            upper: None,
            is_scratch: false,
        })
    }
}

/// Undoes the kernel's octal escapes for spaces, newlines and backslashes.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    while let [first, rest @ ..] = field {
        let digits = rest.get(..3).filter(|_| *first == b'\\');
        let escaped =
            digits.and_then(|octal| u8::from_str_radix(str::from_utf8(octal).ok()?, 8).ok());
        bytes.push(escaped.unwrap_or(*first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes).into()
}

/// The type, identity, size, time and mount of a file, without waking a FUSE or network server.
pub fn identify(directory: impl AsFd, path: &Path) -> io::Result<Statx> {
    let flags = AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT | AtFlags::EMPTY_PATH;
    let wanted = StatxFlags::TYPE | StatxFlags::MNT_ID | StatxFlags::INO | StatxFlags::SIZE;
    let wanted = wanted | StatxFlags::BLOCKS | StatxFlags::MTIME;
    Ok(statx(directory, path, flags, wanted)?)
}

#[derive(Default)]
pub struct Mounts(Vec<Mount>);

impl Mounts {
    pub fn ours(procfs: &Procfs) -> io::Result<Self> {
        let mut table = Self::of(procfs, "self")?;
        if !table.iter().any(|mount| mount.point == Path::new("/")) {
            table.0.extend(Mount::unlisted_root());
        }
        Ok(table)
    }

    /// Our table, or an empty one where there is no `/proc`.
    pub fn ours_if_readable() -> Self {
        Procfs::open().and_then(|procfs| Self::ours(&procfs)).unwrap_or_default()
    }

    pub fn of(procfs: &Procfs, process: impl std::fmt::Display) -> io::Result<Self> {
        let text = procfs.read(&format!("{process}/mountinfo"), u64::MAX)?;
        Ok(Self(text.split(|&byte| byte == b'\n').filter_map(Mount::parse).collect()))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Mount> {
        self.0.iter()
    }

    /// All that is mounted on `top` or on those, each before what is mounted on it.
    pub fn beneath(&self, top: &Mount) -> Vec<&Mount> {
        let children = self.iter().filter(|mount| mount.parent == top.id && mount.id != top.id);
        children.flat_map(|child| [child].into_iter().chain(self.beneath(child))).collect()
    }

    pub fn by_id(&self, id: u64) -> Option<&Mount> {
        self.iter().find(|mount| mount.id == id)
    }

    /// A scratch that is only a directory of the filesystem does not stand for all of it.
    pub fn by_device(&self, device: Device) -> Option<&Mount> {
        self.iter().filter(|mount| mount.device == device).min_by_key(|mount| mount.is_scratch)
    }

    /// The mount that an open file or directory is on.
    pub fn holding(&self, file: impl AsFd) -> Option<&Mount> {
        self.by_id(identify(file, Path::new("")).ok()?.stx_mnt_id)
    }

    /// The mount that an absolute path is on, or would be on if it were created.
    pub fn containing(&self, path: &Path) -> Option<&Mount> {
        self.by_id(path.ancestors().find_map(|part| identify(CWD, part).ok())?.stx_mnt_id)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_bind_mount_locates_paths_in_its_filesystem() {
        let line = br"36 35 98:1 /srv/a\040b /mnt/x ro,noatime master:1 - ext4 /dev/vda rw";
        let mount = Mount::parse(line).unwrap();
        assert_eq!((mount.id, mount.device, mount.read_only), (36, Device(98, 1), true));
        assert_eq!(mount.medium(), Medium::Disk);
        assert_eq!(mount.locate("/mnt/x/f".as_ref()), Some("/srv/a b/f".into()));
        assert_eq!(mount.locate("/mnt/xy".as_ref()), None);
    }

    #[test]
    fn the_medium_follows_from_kind_and_source() {
        let medium =
            |tail| Mount::parse(format!("1 1 0:1 / / rw - {tail} rw").as_bytes()).unwrap().medium();
        assert_eq!(medium("overlay unladen-scratch"), Medium::Disposable);
        assert_eq!(medium("tracefs none"), Medium::Virtual);
        assert_eq!(medium("nfs4 server:/"), Medium::Other);
        assert_eq!(medium("fuse.sshfs host:"), Medium::Other);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn escaped_paths_come_back(path in "[a0-7 \\\\\n\té]{0,12}") {
            let escaped: String = path
                .chars()
                .map(|c| if " \\\n\t".contains(c) { format!("\\{:03o}", c as u8) } else { c.into() })
                .collect();
            prop_assert_eq!(unescape(escaped.as_bytes()), PathBuf::from(path));
        }
    }
}
