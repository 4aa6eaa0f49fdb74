//! Writing a layer's archive.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::fs::{FileType, Stat, Timespec};
use tar::{Builder, EntryType, Header};
use unladen_tree::copy::extents;
use unladen_tree::{Entry, Metadata, is_directory};

use super::{ATTRIBUTE, SOCKET, SPARSE_MAP, SPARSE_SIZE};
use crate::escaped::escape;
use crate::layer::{CHANGES, COVERED, FILES, Layer, MANIFEST};
use crate::manifest::Manifest;

/// So that their list fits in a header. Further holes are written as zeroes.
const MOST_EXTENTS: usize = 20_000;

/// `observer` is shown the archive before it is compressed.
pub fn pack(layer: &Layer, out: impl Write, observer: impl FnMut(&[u8])) -> io::Result<()> {
    let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    let mut archive = Builder::new(Observed { out: encoder, observer });
    let manifest = Manifest { origin: None, ..layer.manifest.clone() };
    for (name, bytes) in [
        (MANIFEST, serde_json::to_vec(&manifest)?),
        (CHANGES, fs::read(layer.path.join(CHANGES))?),
        (COVERED, fs::read(layer.path.join(COVERED))?),
    ] {
        let mut header = header(EntryType::Regular, 0o600, 0, 0);
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, &bytes[..])?;
    }
    let mut first_names = HashMap::<_, PathBuf>::new();
    layer.files()?.walk("/".as_ref(), |path, entry, status| {
        let name = Path::new(FILES).join(path.strip_prefix("/").unwrap_or(path));
        if !is_directory(status) && status.st_nlink > 1 {
            if let Some(first) = first_names.get(&status.st_ino) {
                return archive.append_link(&mut header(EntryType::Link, 0, 0, 0), name, first);
            }
            first_names.insert(status.st_ino, name.clone());
        }
        append(&mut archive, &name, entry, status)
    })?;
    archive.into_inner()?.out.finish()?.flush()
}

fn header(kind: EntryType, mode: u32, uid: u32, gid: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(uid.into());
    header.set_gid(gid.into());
    header.set_size(0);
    header.set_mtime(0);
    header
}

fn append(
    archive: &mut Builder<impl Write>,
    name: &Path,
    entry: Entry<'_>,
    status: &Stat,
) -> io::Result<()> {
    let metadata = Metadata::read(entry, status)?;
    let mut records = vec![
        ("mtime".into(), decimal(metadata.times.last_modification)),
        ("atime".into(), decimal(metadata.times.last_access)),
    ];
    for (name, value) in &metadata.attributes {
        records.push((format!("{ATTRIBUTE}{}", escape(name)), BASE64_STANDARD.encode(value)));
    }
    let file = metadata.kind.is_file().then(|| entry.open()).transpose()?;
    let size = status.st_size as u64;
    let mut extents = file.as_ref().map(extents).transpose()?.unwrap_or_default();
    if extents.len() > MOST_EXTENTS {
        extents[MOST_EXTENTS - 1].end = size;
        extents.truncate(MOST_EXTENTS);
    }
    let stored: u64 = extents.iter().map(|extent| extent.end - extent.start).sum();
    if file.is_some() && stored < size {
        let parts = extents.iter().map(|it| format!("{},{},", it.start, it.end - it.start));
        records.push((SPARSE_SIZE.into(), size.to_string()));
        records.push(("GNU.sparse.numblocks".into(), (extents.len() + 1).to_string()));
        records.push((SPARSE_MAP.into(), format!("{}{size},0", parts.collect::<String>())));
    } else if metadata.kind.is_socket() {
        records.push((SOCKET.into(), "1".into()));
    }
    archive
        .append_pax_extensions(records.iter().map(|(key, value)| (&key[..], value.as_bytes())))?;

    let kind = match metadata.kind {
        FileType::RegularFile => EntryType::Regular,
        FileType::Directory => EntryType::Directory,
        FileType::Symlink => EntryType::Symlink,
        FileType::CharacterDevice => EntryType::Char,
        FileType::BlockDevice => EntryType::Block,
        _ => EntryType::Fifo,
    };
    let mut header = header(kind, metadata.mode.bits(), metadata.uid, metadata.gid);
    header.set_device_major(rustix::fs::major(metadata.device))?;
    header.set_device_minor(rustix::fs::minor(metadata.device))?;
    match file {
        Some(file) => {
            header.set_size(stored);
            archive.append_data(&mut header, name, Extents { file, left: extents.into() })
        }
        None if kind.is_symlink() => {
            // The library's own way would tidy the target, as from `a//b/.` to `a/b`.
            let target = metadata.target.as_encoded_bytes();
            if header.set_link_name_literal(target).is_err() {
                let mut long = self::header(EntryType::GNULongLink, 0, 0, 0);
                long.set_size(target.len() as u64);
                archive.append_data(&mut long, "@LongLink", target)?;
            }
            archive.append_data(&mut header, name, io::empty())
        }
        None => archive.append_data(&mut header, name, io::empty()),
    }
}

fn decimal(time: Timespec) -> String {
    let nanoseconds = i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec);
    let sign = if nanoseconds < 0 { "-" } else { "" };
    format!("{sign}{}.{:09}", nanoseconds.abs() / 1_000_000_000, nanoseconds.abs() % 1_000_000_000)
}

/// Reads the data of a file, and not its holes.
struct Extents {
    file: File,
    left: VecDeque<Range<u64>>,
}

impl Read for Extents {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Some(extent) = self.left.front_mut() else { return Ok(0) };
        let length = (extent.end - extent.start).min(into.len() as u64);
        self.file.read_exact_at(&mut into[..length as usize], extent.start)?;
        extent.start += length;
        self.left.pop_front_if(|extent| extent.is_empty());
        Ok(length as usize)
    }
}

struct Observed<W, F> {
    out: W,
    observer: F,
}

impl<W: Write, F: FnMut(&[u8])> Write for Observed<W, F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        (self.observer)(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
