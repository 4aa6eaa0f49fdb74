//! Writing a layer's archive.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::fs::{FileType, Stat, Timespec};
use tar::{Builder, EntryType, Header};
use unladen_tree::{Entry, Metadata, is_directory};

use super::{ATTRIBUTE, SOCKET, SPARSE};
use crate::escaped::escape;
use crate::layer::{CHANGES, COVERED, FILES, Layer, MANIFEST};
use crate::manifest::Manifest;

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
    if metadata.kind.is_file() && status.st_blocks * 512 < status.st_size {
        records.push((SPARSE.into(), "1".into()));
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
    match kind {
        EntryType::Regular => {
            header.set_size(status.st_size as u64);
            archive.append_data(&mut header, name, entry.open()?.take(status.st_size as u64))
        }
        EntryType::Symlink => {
            // The library's own way would tidy the target, as from `a//b/.` to `a/b`.
            let target = metadata.target.as_encoded_bytes();
            if header.set_link_name_literal(target).is_err() {
                let mut long = self::header(EntryType::GNULongLink, 0, 0, 0);
                long.set_size(target.len() as u64);
                archive.append_data(&mut long, "@LongLink", target)?;
            }
            archive.append_data(&mut header, name, io::empty())
        }
        _ => archive.append_data(&mut header, name, io::empty()),
    }
}

fn decimal(time: Timespec) -> String {
    let nanoseconds = i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec);
    let sign = if nanoseconds < 0 { "-" } else { "" };
    format!("{sign}{}.{:09}", nanoseconds.abs() / 1_000_000_000, nanoseconds.abs() % 1_000_000_000)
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
