//! Reading an archive that anyone may have written. Nothing is made outside the draft.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::fs::{FileType, Mode, Timespec, Timestamps};
use tar::{Archive, Entry, EntryType};
use unladen_host::size;
use unladen_tree::{Metadata, Writer, blame, is_overlay_mark};

use super::{ATTRIBUTE, SOCKET, SPARSE_MAP, SPARSE_SIZE};
use crate::changes::Changes;
use crate::covered::Covered;
use crate::escaped::unescape;
use crate::layer::{CHANGES, COVERED, Draft, FILES, MANIFEST, write_json};
use crate::manifest::{Manifest, VERSION};

const MOST_FILES: u64 = 4_000_000;
/// Of one entry's names and attributes, which the library holds in memory.
const MOST_HEADER_BYTES: u64 = 1 << 20;
const MOST_RECORD_BYTES: u64 = 256 << 20;
const CHUNK_BYTES: usize = 1 << 20;
const BLOCK_BYTES: u64 = 4096;

/// Reads `input` to its end. The files may hold at most `most_bytes`.
pub fn unpack(input: impl Read + Send, draft: &Draft, most_bytes: u64) -> io::Result<Manifest> {
    let (sender, chunks) = sync_channel(8);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            decompress(input, &sender).map_err(|error| sender.send(Err(error)).is_ok())
        });
        let allowance = Cell::new(0);
        let mut archive = Archive::new(Decompressed {
            chunks,
            chunk: io::Cursor::default(),
            allowance: &allowance,
        });
        let manifest = read_entries(&mut archive, &allowance, draft, most_bytes)?;
        // The checksum is at the very end.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        Ok(manifest)
    })
}

fn decompress(input: impl Read, chunks: &SyncSender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let mut decoder = zstd::Decoder::new(input)?;
    loop {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        decoder.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
        if chunk.is_empty() || chunks.send(Ok(chunk)).is_err() {
            return Ok(());
        }
    }
}

struct Decompressed<'a> {
    chunks: Receiver<io::Result<Vec<u8>>>,
    chunk: io::Cursor<Vec<u8>>,
    /// How much more may be read for the present entry.
    allowance: &'a Cell<u64>,
}

impl Read for Decompressed<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            self.chunk = io::Cursor::new(self.chunks.recv().unwrap_or(Ok(Vec::new()))?);
        }
        let length = self.chunk.read(into)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| invalid("an entry's header is over 1 MiB"))?);
        Ok(length)
    }
}

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

fn read_entries(
    archive: &mut Archive<impl Read>,
    allowance: &Cell<u64>,
    draft: &Draft,
    most_bytes: u64,
) -> io::Result<Manifest> {
    let mut entries = archive.entries()?;
    let mut next = || {
        allowance.set(MOST_HEADER_BYTES);
        let entry = entries.next().transpose()?;
        allowance.set(entry.as_ref().map_or(MOST_HEADER_BYTES, Entry::size));
        io::Result::Ok(entry)
    };
    let mut record = |name: &str| {
        let is_it = |entry: &Entry<'_, _>| *entry.path_bytes() == *name.as_bytes();
        let mut entry =
            next()?.filter(is_it).ok_or_else(|| invalid(format!("it has no {name}")))?;
        if entry.size() > MOST_RECORD_BYTES {
            return Err(invalid(format!("its {name} is over {}", size::show(MOST_RECORD_BYTES))));
        }
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).map(|_| bytes)
    };
    let manifest = read_manifest(&record(MANIFEST)?)?;
    let changes: Changes = serde_json::from_slice(&record(CHANGES)?)?;
    let covered: Covered = serde_json::from_slice(&record(COVERED)?)?;
    write_json(&draft.part(COVERED), &covered)?;

    let mut writer = draft.writer(&draft.open()?)?;
    let mut buffer = vec![0; CHUNK_BYTES];
    let mut bytes = 0u64;
    while let Some(mut entry) = next()? {
        // Scattered bytes take more of the disk than of the archive.
        bytes = bytes.max(writer.totals().bytes).saturating_add(entry.size().max(BLOCK_BYTES));
        if bytes > most_bytes {
            return Err(invalid(format!(
                "it holds more than the --layers-size of {}",
                size::show(most_bytes)
            )));
        } else if writer.totals().files == MOST_FILES {
            return Err(invalid("it holds more than 4 million files"));
        }
        let path = within_files(entry.path_bytes().into_owned())?;
        add(&mut writer, &path, &mut entry, &mut buffer).map_err(|cause| blame(&path, cause))?;
    }
    draft.complete(writer, changes.deleted().map(PathBuf::from).collect())?;
    Ok(manifest)
}

fn read_manifest(bytes: &[u8]) -> io::Result<Manifest> {
    let document: serde_json::Value = serde_json::from_slice(bytes)?;
    if document["version"] != VERSION {
        let found = document["version"].as_u64().unwrap_or(0);
        return Err(invalid(format!("it has format {found}, and this unladen reads {VERSION}")));
    }
    Ok(Manifest { origin: None, ..serde_json::from_value(document)? })
}

/// The path in the layer's tree. The writer refuses one that has `..` or passes through a link.
fn within_files(name: Vec<u8>) -> io::Result<PathBuf> {
    let name = PathBuf::from(OsString::from_vec(name));
    let inner = name.strip_prefix(FILES).map(|inner| Path::new("/").join(inner));
    inner.map_err(|_| blame(&name, invalid("the path leads out of its directory")))
}

fn add(
    writer: &mut Writer,
    path: &Path,
    entry: &mut Entry<'_, impl Read>,
    buffer: &mut [u8],
) -> io::Result<()> {
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    let header = entry.header();
    let kind = match header.entry_type() {
        EntryType::Link => return writer.link(path, &within_files(target)?),
        EntryType::Regular => FileType::RegularFile,
        EntryType::Directory => FileType::Directory,
        EntryType::Symlink => FileType::Symlink,
        EntryType::Char => FileType::CharacterDevice,
        EntryType::Block => FileType::BlockDevice,
        EntryType::Fifo => FileType::Fifo,
        _ => return Err(invalid("a layer holds no entry of this type")),
    };
    // To the kernel the largest id means "leave it as it is".
    let id = |id| {
        u32::try_from(id).ok().filter(|&id| id != u32::MAX).ok_or_else(|| invalid("no such owner"))
    };
    let epoch = Timespec { tv_sec: 0, tv_nsec: 0 };
    let mut metadata = Metadata {
        kind,
        mode: Mode::from_raw_mode(header.mode()?),
        uid: id(header.uid()?)?,
        gid: id(header.gid()?)?,
        times: Timestamps { last_access: epoch, last_modification: epoch },
        device: match kind {
            FileType::CharacterDevice | FileType::BlockDevice => rustix::fs::makedev(
                header.device_major()?.unwrap_or(0),
                header.device_minor()?.unwrap_or(0),
            ),
            _ => 0,
        },
        target: OsString::from_vec(target),
        attributes: Vec::new(),
    };
    let layout = read_records(entry, &mut metadata)?;
    // An overlay would follow these to files that the layer does not cover.
    let is_whiteout = kind.is_char_device() && metadata.device == 0;
    if is_whiteout || metadata.attributes.iter().any(|(name, _)| is_overlay_mark(name)) {
        return Err(invalid("it is an instruction to an overlay"));
    }
    writer.add(path, metadata, |file| fill(file, entry, &layout, buffer))
}

/// Where an entry's data goes in its file.
struct Layout {
    size: u64,
    /// An offset, a length, an offset and so on.
    map: Vec<u64>,
}

fn read_records(entry: &mut Entry<'_, impl Read>, metadata: &mut Metadata) -> io::Result<Layout> {
    let mut layout = Layout { size: entry.size(), map: vec![0, entry.size()] };
    let number = |digits: &[u8]| {
        let number = str::from_utf8(digits).ok().and_then(|text| text.parse().ok());
        number.filter(|&it| it < 1 << 62).ok_or_else(|| invalid("its holes cannot be read"))
    };
    for record in entry.pax_extensions()?.into_iter().flatten() {
        let record = record?;
        let value = record.value_bytes();
        let time = || read_time(value).ok_or_else(|| invalid("its time cannot be read"));
        match record.key().unwrap_or_default() {
            "mtime" => metadata.times.last_modification = time()?,
            "atime" => metadata.times.last_access = time()?,
            SPARSE_SIZE => layout.size = number(value)?,
            SPARSE_MAP => {
                layout.map =
                    value.split(|&byte| byte == b',').map(number).collect::<Result<_, _>>()?
            }
            SOCKET if metadata.kind.is_fifo() => metadata.kind = FileType::Socket,
            key => {
                if let Some(name) = key.strip_prefix(ATTRIBUTE) {
                    let value = BASE64_STANDARD.decode(value).map_err(io::Error::other)?;
                    metadata.attributes.push((unescape(name.as_bytes()), value));
                }
            }
        }
    }
    Ok(layout)
}

fn read_time(decimal: &[u8]) -> Option<Timespec> {
    let text = str::from_utf8(decimal).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds: i128 = format!("{whole}{fraction:0<9.9}").parse().ok()?;
    Some(Timespec {
        tv_sec: nanoseconds.div_euclid(1_000_000_000).try_into().ok()?,
        tv_nsec: nanoseconds.rem_euclid(1_000_000_000) as _,
    })
}

fn fill(file: &File, data: &mut impl Read, layout: &Layout, buffer: &mut [u8]) -> io::Result<()> {
    for &[start, length] in layout.map.as_chunks().0 {
        let end = start + length;
        for offset in (start..end).step_by(buffer.len()) {
            let piece = &mut buffer[..(end - offset).min(CHUNK_BYTES as u64) as usize];
            data.read_exact(piece)?;
            file.write_all_at(piece, offset)?;
        }
    }
    if layout.map == [0, layout.size] { Ok(()) } else { file.set_len(layout.size) }
}
