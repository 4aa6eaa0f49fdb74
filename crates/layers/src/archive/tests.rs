use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::SystemTime;

use proptest::prelude::*;
use tar::{Builder, EntryType, Header};
use tempfile::TempDir;

use super::*;
use crate::{Key, Layer, Manifest, Origin, Store};

fn store() -> (TempDir, Store) {
    let private = fs::Permissions::from_mode(0o700);
    let temporary = tempfile::Builder::new().permissions(private).tempdir().unwrap();
    let store = Store::create(Some(&temporary.path().join("layers"))).unwrap();
    (temporary, store)
}

fn manifest() -> Manifest {
    let origin = Origin {
        command: "install --token=SECRET".into(),
        directory: "/".into(),
        scratch: Vec::new(),
        uid: 0,
        ingredients: Vec::new(),
    };
    Manifest::new(Key::try_from("a".repeat(64)).unwrap(), None, SystemTime::now(), origin)
}

/// A layer of the files that `make` puts in a directory.
fn layer(store: &Store, make: impl FnOnce(&Path)) -> Layer {
    let draft = store.draft().unwrap();
    let writer = draft.writer(&draft.open().unwrap()).unwrap();
    make(&draft.part("files"));
    draft.complete(writer, vec!["/gone".into()]).unwrap();
    draft.record_covered(&[]).unwrap();
    store.publish(draft, &manifest(), true).unwrap()
}

fn packed(layer: &Layer) -> Vec<u8> {
    let mut bytes = Vec::new();
    pack(layer, &mut bytes, |_| {}).unwrap();
    bytes
}

fn description(layer: &Layer) -> Vec<String> {
    let mut lines = Vec::new();
    let describe = |path: &Path, entry: unladen_tree::Entry<'_>, status: &rustix::fs::Stat| {
        let digest = unladen_tree::digest(entry, status)?;
        let time = (status.st_mtime, status.st_mtime_nsec);
        let attribute = rustix::fs::lgetxattr(entry.path(), "user.a=\n", &mut [0; 9]);
        lines.push(format!("{path:?} {digest} {time:?} {} {attribute:?}", status.st_nlink));
        Ok(())
    };
    layer.files().unwrap().walk("/".as_ref(), describe).unwrap();
    lines
}

#[test]
fn a_layer_comes_back_whole_and_without_its_command() {
    let (_temporary, store) = store();
    let original = layer(&store, |top| {
        let odd = top.join(OsStr::from_bytes(b"\xff \n%41")).join("n".repeat(200));
        fs::create_dir_all(&odd).unwrap();
        fs::write(odd.join("file"), "data").unwrap();
        fs::hard_link(odd.join("file"), odd.join("other")).unwrap();
        symlink("a//b/.", top.join("untidy")).unwrap();
        symlink("long//".repeat(50), odd.join("long")).unwrap();
        let sparse = fs::File::create(top.join("sparse")).unwrap();
        sparse.set_len(1 << 38).unwrap();
        sparse.write_all_at(b"data", 1 << 37).unwrap();
        sparse
            .set_modified(SystemTime::UNIX_EPOCH - std::time::Duration::from_millis(1500))
            .unwrap();
        // Not every filesystem takes it.
        let _ =
            rustix::fs::fsetxattr(&sparse, "user.a=\n", b"\n\0", rustix::fs::XattrFlags::empty());
        std::os::unix::net::UnixListener::bind(top.join("socket")).unwrap();
    });
    let bytes = packed(&original);
    assert!(!zstd::decode_all(&bytes[..]).unwrap().windows(6).any(|word| word == b"SECRET"));

    let draft = store.draft().unwrap();
    let manifest = unpack(&bytes[..], &draft, 1 << 20).unwrap();
    let copy = store.publish(draft, &manifest, true).unwrap();
    assert_eq!(description(&copy), description(&original));
    assert!(copy.changes.deleted().eq([Path::new("/gone")]) && copy.links().unwrap().len() == 1);
    let mut data = [0; 4];
    fs::File::open(copy.path.join("files/sparse"))
        .unwrap()
        .read_exact_at(&mut data, 1 << 37)
        .unwrap();
    assert!(&data == b"data" && copy.changes.bytes < 1 << 20);
}

/// An archive with these names, types and link targets, which the library would not write.
fn forged(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    let manifest = serde_json::to_string(&manifest()).unwrap();
    let changes = r#"{"deleted": [], "files": 0, "bytes": 0}"#;
    let records =
        [("layer.json", &manifest[..]), ("changes.json", changes), ("covered.json", "[]")];
    let records = records.map(|(name, text)| (name, EntryType::Regular, text));
    for &(name, kind, text) in records.iter().chain(entries) {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o700);
        header.set_uid(rustix::process::geteuid().as_raw().into());
        header.set_gid(rustix::process::getegid().as_raw().into());
        header.set_device_major(0).and(header.set_device_minor(0)).unwrap();
        let is_link = kind.is_symlink() || kind.is_hard_link();
        header.set_link_name_literal(if is_link { text } else { "" }).unwrap();
        let data = if is_link { "" } else { text };
        header.set_size(data.len() as u64);
        header.set_cksum();
        archive.append(&header, data.as_bytes()).unwrap();
    }
    zstd::encode_all(&archive.into_inner().unwrap()[..], 1).unwrap()
}

#[test]
fn a_forged_archive_is_refused_and_touches_nothing_outside() {
    use EntryType::{Char, Directory, GNULongName, Link, Regular, Symlink, XHeader};
    let (temporary, store) = store();
    let outside = temporary.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("file"), "real").unwrap();
    let directory = outside.to_str().unwrap();
    let file = &format!("{directory}/file");
    let huge = "n".repeat(2 << 20);
    let redirect = "50 LIBARCHIVE.xattr.trusted.overlay.redirect=Lw==\n";
    for (entries, cause) in [
        (&[(&file[..], Regular, "x")][..], "leads out"),
        (&[("files/../../../../outside/file", Regular, "x")], "leads out"),
        (&[("files/..", Directory, "")], "leads out"),
        (&[("files/l", Symlink, directory), ("files/l/file", Regular, "x")], "not a directory"),
        (&[("files/l", Symlink, file), ("files/l", Regular, "x")], "exists"),
        (&[("files/l", Symlink, directory), ("files/l", Directory, "")], "exists"),
        (&[("files/h", Link, file)], "leads out"),
        (&[("files/l", Symlink, directory), ("files/h", Link, "files/l/file")], "not a directory"),
        (&[("files/w", Char, "")], "overlay"),
        (&[("x", XHeader, redirect), ("files/d", Directory, "")], "overlay"),
        (&[("x", GNULongName, &huge), ("files/f", Regular, "")], "over 1 MiB"),
        (&[("files/f", Regular, &huge)], "more than the --layers-size of 1M"),
    ] {
        let error = unpack(&forged(entries)[..], &store.draft().unwrap(), 1 << 20).unwrap_err();
        assert!(
            error.to_string().to_lowercase().contains(&cause.to_lowercase()),
            "{}: {error}",
            entries[0].0
        );
    }
    let metadata = outside.join("file").metadata().unwrap();
    assert_eq!(
        (fs::read_dir(&outside).unwrap().count(), metadata.len(), metadata.nlink()),
        (1, 4, 1)
    );
    assert!(
        unpack(&forged(&[("files/f", Regular, "x")])[..], &store.draft().unwrap(), 1 << 20).is_ok()
    );
}

#[test]
fn damage_is_refused_and_never_a_panic() {
    let (_temporary, store) = store();
    let whole = packed(&layer(&store, |top| fs::write(top.join("file"), "data").unwrap()));
    let plain = zstd::decode_all(&whole[..]).unwrap();
    let read = |bytes: &[u8]| unpack(bytes, &store.draft().unwrap(), 1 << 20);
    proptest!(crate::seeded(), |(at: prop::sample::Index, byte: u8)| {
        prop_assert!(read(&whole[..at.index(whole.len())]).is_err());
        let mut altered = plain.clone();
        *at.get_mut(&mut altered) = byte;
        let _ = read(&zstd::encode_all(&altered[..], 1).unwrap());
    });
}
