//! The directory that holds a user's layers.
//!
//! ```text
//! format       the version
//! keys/KEY     a link to the layer that has this key
//! data/NAME/   a layer, with a shared lock for each process that makes or uses it
//! locks/KEY    locked by the one job that is making this layer
//! ```
//!
//! A link is made only once its layer is on disk. So whatever has neither a link nor a lock is
//! rubbish, whether a newer layer has replaced it or a crash cut it short.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use unladen_host::user::expand_home;
use unladen_host::{Context, Error, Result, refuse_if};
use unladen_tree::unique_name;

use crate::changes::Changes;
use crate::key::{Key, Origin};
use crate::layer::{self, CHANGES, Draft, Layer, MANIFEST, flush_at, read_json, write_json};
use crate::manifest::{Manifest, VERSION};
use crate::place;
use crate::reuse::{self, Miss};

pub const DEFAULT_SIZE: u64 = 20 << 30;
const PARTS: [&str; 3] = ["keys", "data", "locks"];

#[derive(Debug)]
pub struct Store {
    path: PathBuf,
}

/// A layer, as `unladen layers` shows it.
pub struct Listed {
    pub manifest: Manifest,
    pub changes: Changes,
    pub last_used: SystemTime,
    pub is_in_use: bool,
    path: PathBuf,
}

/// Which layers to remove, of those that are not in use.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Pruning {
    pub max_age: Option<Duration>,
    pub unused_for: Option<Duration>,
    /// The least recently used go, until the rest are no larger than this.
    pub most_bytes: Option<u64>,
}

/// The right to make one key's layer.
pub struct KeyLock {
    path: PathBuf,
    _file: File,
}

impl Drop for KeyLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Store {
    /// Finds and checks the store at `named`, or the default one. It need not exist yet.
    pub fn locate(named: Option<&Path>) -> Result<Self> {
        let path = named.map_or_else(place::default, |path| {
            std::path::absolute(expand_home(path))
                .context(format_args!("--layers {:?}", path.display()))
        })?;
        place::check_private(&path)?;
        let store = Self { path: path.canonicalize().unwrap_or(path) };
        store.check_format()?;
        Ok(store)
    }

    /// Like [`locate`](Self::locate), and makes it if need be.
    pub fn create(named: Option<&Path>) -> Result<Self> {
        let store = Self::locate(named)?;
        if store.path.join("format").exists()
            && PARTS.iter().all(|part| store.path.join(part).exists())
        {
            return Ok(store);
        }
        let make = || {
            for part in PARTS {
                DirBuilder::new().recursive(true).mode(0o700).create(store.path.join(part))?;
            }
            // Whole or not at all, for the jobs that start at the same time.
            let temporary = store.path.join("locks").join(unique_name("format"));
            fs::write(&temporary, format!("{VERSION}\n"))?;
            flush_at(&temporary)?;
            fs::rename(temporary, store.path.join("format"))?;
            flush_at(&store.path)
        };
        make().advise(store.attempt("keep"), "name a writable place with --layers")?;
        // Someone else may have been quicker to make a directory on the way.
        Self::locate(Some(&store.path))
    }

    fn check_format(&self) -> Result<()> {
        let path = self.path.display();
        match fs::read_to_string(self.path.join("format")) {
            Ok(text) if text.trim() == VERSION.to_string() => Ok(()),
            Ok(text) => Err(Error::new(format_args!(
                "the layers in {path} have format {:.20}, and this unladen reads {VERSION}",
                text.trim()
            ))
            .way_out("use a newer one, or name another place with --layers")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                // The job is not shown this directory, and pruning removes things from it.
                let is_ours = |name: &OsString| {
                    name == "format"
                        || name == "lost+found"
                        || PARTS.iter().any(|part| name == *part)
                };
                let has_others = !names_in(&self.path).iter().all(is_ours)
                    || (self.path.join("data").exists() && !self.path.join("keys").exists());
                refuse_if(has_others, format_args!("{path} holds other files than layers"))
                    .map_err(|error| error.way_out("give --layers a directory of its own"))
            }
            Err(error) => {
                Err(error).advise(self.attempt("read"), "name another place with --layers")
            }
        }
    }

    fn attempt(&self, verb: &str) -> String {
        format!("cannot {verb} layers in {}", self.path.display())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn link(&self, key: &Key) -> PathBuf {
        self.path.join("keys").join(key.as_str())
    }

    fn directory_of(&self, key: &Key) -> Option<PathBuf> {
        Some(self.path.join("data").join(self.link(key).read_link().ok()?.file_name()?))
    }

    pub fn get(&self, key: &Key) -> Result<Layer, Miss> {
        loop {
            let path = self.directory_of(key).ok_or(Miss::NeverMade)?;
            let lock = File::open(&path).and_then(|lock| lock.lock_shared().map(|()| lock));
            // It may have been removed or replaced before it was locked.
            if self.directory_of(key).as_ref() == Some(&path) {
                return lock.and_then(|lock| Layer::read(path, lock)).map_err(|_| Miss::Damaged);
            }
        }
    }

    /// Says why no layer has the key of this set-up.
    pub fn explain(&self, wanted: &Origin) -> Miss {
        let listed = self.list();
        reuse::explain(wanted, listed.iter().filter_map(|layer| layer.manifest.origin.as_ref()))
    }

    /// Calls `waiting` if another process has the lock.
    pub fn lock(&self, key: &Key, waiting: impl FnOnce()) -> Result<KeyLock> {
        let path = self.path.join("locks").join(key.as_str());
        let mut waiting = Some(waiting);
        let mut take = || loop {
            let file = File::create(&path)?;
            if file.try_lock().is_err() {
                waiting.take().into_iter().for_each(|tell| tell());
                file.lock()?;
            }
            if file.metadata()?.nlink() > 0 {
                return io::Result::Ok(file);
            }
        };
        let file = take().context(self.attempt("lock"))?;
        Ok(KeyLock { path, _file: file })
    }

    pub fn draft(&self) -> Result<Draft> {
        let make = || loop {
            let path = self.path.join("data").join(unique_name("layer"));
            DirBuilder::new().mode(0o700).create(&path)?;
            // Until it is locked, another process may take it for rubbish.
            let lock = match File::open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                lock => lock?,
            };
            lock.lock_shared()?;
            // Every file of the layer would inherit it.
            let _ = rustix::fs::fremovexattr(&lock, "system.posix_acl_default");
            if path.exists() {
                return io::Result::Ok(Draft {
                    path,
                    lock: Some(lock),
                    started: SystemTime::now(),
                });
            }
        };
        make().advise(self.attempt("save"), "free some space, or name another place with --layers")
    }

    /// A file with no name, on the store's disk.
    pub fn temporary_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(self.path.join("locks"))
    }

    /// Puts the rest of a completed draft on disk, and then makes it the layer of its key if `is_shared`.
    /// Otherwise it goes once it is no longer in use.
    pub fn publish(&self, mut draft: Draft, manifest: &Manifest, is_shared: bool) -> Result<Layer> {
        let mut publish = || {
            write_json(&draft.part(MANIFEST), manifest)?;
            let lock = draft.lock.as_ref().expect("a draft is published once").try_clone()?;
            flush_at(&draft.path)?;
            flush_at(&self.path.join("data"))?;
            let layer = Layer::read(draft.path.clone(), lock)?;
            if is_shared {
                let name = draft.path.file_name().unwrap_or_default();
                symlink(Path::new("../data").join(name), draft.part("link"))?;
                fs::rename(draft.part("link"), self.link(&manifest.key))?;
            }
            draft.lock = None;
            self.flush_keys().map(|()| layer)
        };
        publish()
            .advise(self.attempt("save"), "free some space, or name another place with --layers")
    }

    fn flush_keys(&self) -> io::Result<()> {
        flush_at(&self.path.join("keys"))
    }

    /// The most recently used first.
    pub fn list(&self) -> Vec<Listed> {
        let read = |(path, _): (PathBuf, Key)| {
            let directory = File::open(&path).ok()?;
            Some(Listed {
                manifest: read_json(&path.join(MANIFEST)).ok()?,
                changes: read_json(&path.join(CHANGES)).ok()?,
                last_used: directory.metadata().ok()?.modified().ok()?,
                is_in_use: directory.try_lock().is_err(),
                path,
            })
        };
        let mut listed: Vec<_> = self.linked().into_iter().filter_map(read).collect();
        listed.sort_by_key(|layer| std::cmp::Reverse(layer.last_used));
        listed
    }

    fn linked(&self) -> HashMap<PathBuf, Key> {
        let keys = names_in(&self.path.join("keys")).into_iter();
        let keys = keys.filter_map(|name| Key::try_from(name.into_string().ok()?).ok());
        keys.filter_map(|key| Some((self.directory_of(&key)?, key))).collect()
    }

    /// Says whether it did, which it does not if the layer is in use.
    pub fn remove(&self, layer: &Listed) -> Result<bool> {
        self.remove_at(&layer.path, Some(&layer.manifest.key))
    }

    fn remove_at(&self, path: &Path, key: Option<&Key>) -> Result<bool> {
        let remove = || {
            let directory = match File::open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
                directory => directory?,
            };
            if directory.try_lock().is_err() {
                return Ok(false);
            }
            match key {
                Some(key) if self.directory_of(key).as_deref() == Some(path) => {
                    fs::remove_file(self.link(key))?;
                    self.flush_keys()?;
                }
                // It was a draft when the links were read.
                None if self.linked().contains_key(path) => return Ok(false),
                _ => {}
            }
            layer::remove(path).map(|()| true)
        };
        remove().context(format_args!("cannot remove {}", path.display()))
    }

    /// Also removes rubbish and damaged layers. Returns the whole layers that it removed.
    pub fn prune(&self, pruning: Pruning) -> Result<Vec<Listed>> {
        let linked = self.linked();
        let listed = self.list();
        for path in
            names_in(&self.path.join("data")).iter().map(|it| self.path.join("data").join(it))
        {
            if !listed.iter().any(|layer| layer.path == path) {
                self.remove_at(&path, linked.get(&path))?;
            }
        }
        let mut bytes: u64 = listed.iter().map(|layer| layer.changes.bytes).sum();
        let mut removed = Vec::new();
        for layer in listed.into_iter().rev() {
            let idle = layer.last_used.elapsed().unwrap_or_default();
            let age = layer.manifest.created_at().elapsed().unwrap_or_default();
            let is_unwanted = pruning.max_age.is_some_and(|most| age >= most)
                || pruning.unused_for.is_some_and(|most| idle >= most)
                || pruning.most_bytes.is_some_and(|most| bytes > most);
            if is_unwanted && self.remove(&layer)? {
                bytes -= layer.changes.bytes;
                removed.push(layer);
            }
        }
        Ok(removed)
    }
}

fn names_in(directory: &Path) -> Vec<OsString> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
}
