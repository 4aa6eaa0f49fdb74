//! All that there is to a file besides its name and its data.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Stat, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use crate::copy::{extents, times};
use crate::walk::Entry;

/// Extended attributes, sorted by name.
type Attributes = Vec<(OsString, Vec<u8>)>;

#[derive(Clone, Debug)]
pub struct Metadata {
    pub kind: FileType,
    pub mode: Mode,
    pub uid: u32,
    pub gid: u32,
    pub times: Timestamps,
    /// A device's number.
    pub device: u64,
    /// Where a symbolic link leads.
    pub target: OsString,
    pub attributes: Attributes,
}

impl Metadata {
    pub fn read(entry: Entry<'_>, status: &Stat) -> io::Result<Self> {
        let kind = FileType::from_raw_mode(status.st_mode);
        let target = match kind {
            FileType::Symlink => fs::readlinkat(entry.directory, entry.name, Vec::new())?.into(),
            _ => Vec::new(),
        };
        Ok(Self {
            kind,
            mode: Mode::from_raw_mode(status.st_mode),
            uid: status.st_uid,
            gid: status.st_gid,
            times: times(status),
            device: status.st_rdev,
            target: OsString::from_vec(target),
            attributes: attributes_of(entry)?,
        })
    }

    /// Gives all of it to a file that nobody else can replace meanwhile. With `may_have_others`,
    /// attributes that the file had or inherited are removed.
    pub fn apply(&self, to: Entry<'_>, may_have_others: bool) -> io::Result<()> {
        let failed = |what: String| {
            move |cause| io::Error::other(format!("{what}: {}", unladen_sys::reason(cause)))
        };
        // First, since a change of owner clears set-id bits and file capabilities.
        let uid = Some(Uid::from_raw_unchecked(self.uid));
        let gid = Some(Gid::from_raw_unchecked(self.gid));
        if let Err(cause) = fs::chownat(to.directory, to.name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)
        {
            return Err(failed(format!("cannot give it to {}:{}", self.uid, self.gid))(cause));
        }
        if may_have_others {
            for (name, _) in attributes_of(to)?.iter().filter(|it| !self.attributes.contains(it)) {
                fs::lremovexattr(to.path(), name)?;
            }
        }
        for (name, value) in &self.attributes {
            fs::lsetxattr(to.path(), name, value, XattrFlags::empty())
                .map_err(failed(format!("cannot set its attribute {}", name.display())))?;
        }
        if self.kind != FileType::Symlink {
            fs::chmodat(to.directory, to.name, self.mode, AtFlags::empty())?;
        }
        Ok(fs::utimensat(to.directory, to.name, &self.times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// Of one file's data and metadata, without what differs between copies: times and inode numbers.
pub fn digest(entry: Entry<'_>, status: &Stat) -> io::Result<blake3::Hash> {
    let Metadata { kind, uid, gid, device, target, attributes, .. } =
        Metadata::read(entry, status)?;
    let mut hasher = blake3::Hasher::new();
    let mut add = |bytes: &[u8]| {
        hasher.update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
    };
    for number in [status.st_mode.into(), uid.into(), gid.into(), device, attributes.len() as u64] {
        add(&u64::to_le_bytes(number));
    }
    add(target.as_bytes());
    for (name, value) in &attributes {
        add(name.as_bytes());
        add(value);
    }
    if kind == FileType::RegularFile {
        add_data(&mut hasher, &entry.open()?, status.st_size as u64)?;
    }
    Ok(hasher.finalize())
}

/// Pieces of zeroes count as holes do, which are not read: a `lastlog` can be terabytes long.
fn add_data(hasher: &mut blake3::Hasher, file: &File, size: u64) -> io::Result<()> {
    const PIECE: u64 = 256 << 10;
    let mut buffer = vec![0; PIECE.min(size) as usize];
    let mut next = 0;
    for extent in extents(file)? {
        for offset in
            (next.max(extent.start / PIECE * PIECE)..extent.end.min(size)).step_by(PIECE as usize)
        {
            let piece = &mut buffer[..PIECE.min(size - offset) as usize];
            file.read_exact_at(piece, offset)?;
            if piece.iter().any(|&byte| byte != 0) {
                hasher.update(&offset.to_le_bytes()).update(blake3::hash(piece).as_bytes());
            }
            next = offset + PIECE;
        }
    }
    hasher.update(&size.to_le_bytes());
    Ok(())
}

/// Whether an overlay would take this attribute for an instruction.
pub fn is_overlay_mark(name: &OsStr) -> bool {
    [&b"trusted.overlay."[..], b"user.overlay."]
        .iter()
        .any(|start| name.as_bytes().starts_with(start))
}

pub(crate) fn attributes_of(entry: Entry<'_>) -> io::Result<Attributes> {
    let path = entry.path();
    read_attributes(
        |names| fs::llistxattr(&path, names),
        |name, into| fs::lgetxattr(&path, name, into),
    )
}

pub(crate) fn read_attributes(
    list: impl Fn(&mut [u8]) -> Result<usize, Errno>,
    get: impl Fn(&OsStr, &mut [u8]) -> Result<usize, Errno>,
) -> io::Result<Attributes> {
    let names = match sized(list) {
        Err(Errno::NOTSUP) => Vec::new(),
        names => names?,
    };
    // A file's SELinux label belongs to its place, and a scratch has labels of its own.
    let is_carried = |name: &&[u8]| !name.is_empty() && *name != b"security.selinux";
    let mut attributes = Vec::new();
    for name in names.split(|&byte| byte == 0).filter(is_carried).map(OsStr::from_bytes) {
        attributes.push((name.into(), sized(|into| get(name, into))?));
    }
    attributes.sort();
    Ok(attributes)
}

/// Most files have little or nothing, so the kernel's limit is offered only on demand.
fn sized(call: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    let with = |bytes| {
        let mut buffer = vec![0; bytes];
        call(&mut buffer).map(|length| buffer[..length].to_vec())
    };
    with(256).or_else(|error| if error == Errno::RANGE { with(65_536) } else { Err(error) })
}
