//! A process that stays with the scratch when unladen does not.
//!
//! Told to hold the scratch, it keeps the mount namespace alive until it is killed. If unladen
//! dies, it removes the stores that the kernel would not.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, setsid, waitpid};
use serde::{Deserialize, Serialize};
use unladen_host::channel::{Channel, fork_with_channel, wait_for_input};
use unladen_host::user::with_rights_of;
use unladen_sys::signal::{self, Queue};
use unladen_sys::{descriptors, process};

use crate::directory_store::DirectoryStore;
use crate::keep::Temporary;
use crate::root;
use crate::settings::Settings;
use crate::store::Store;

#[derive(Serialize, Deserialize)]
enum Request {
    /// Remove this, whose directory comes with the message, on release.
    Discard(OsString),
    /// For this long, or with no end.
    Hold(Option<Duration>),
    Leave,
}

pub(crate) struct Holder {
    pid: Pid,
    channel: Channel<Request, ()>,
    holds: bool,
}

impl Holder {
    pub fn start(stores: &[Store], settings: &Settings) -> io::Result<Self> {
        let directories: Vec<_> = stores.iter().filter_map(Store::directory).collect();
        let roots =
            stores.iter().map(Store::root).chain(stores.iter().filter_map(Store::keep_alive));
        let mut kept: Vec<_> = roots.map(|file| file.as_raw_fd()).collect();
        kept.extend(directories.iter().flat_map(|store| store.descriptors()));
        kept.extend(settings.layers.iter().map(|layer| layer.lock().as_raw_fd()));
        let (pid, channel) = fork_with_channel(|front| {
            kept.push(front.as_raw_fd());
            signal::block_all();
            let _ = setsid();
            let _ = std::env::set_current_dir("/");
            process::rename(c"scratch-holder");
            descriptors::shed_and_finish(&kept, || serve(&front, &directories, settings))
        })?;
        // Once it answers it holds none of the job's streams, and a kill of our group misses it.
        channel.receive().ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(Self { pid, channel, holds: false })
    }

    /// Returns the process to kill for release, or `None` if it is gone already.
    pub fn hold(mut self, old_versions: &[Temporary], limit: Option<Duration>) -> Option<Pid> {
        for old in old_versions {
            let order = Request::Discard(old.path.clone().into());
            self.channel.send_with(&order, Some(old.parent.as_fd())).ok()?;
        }
        self.channel.send(&Request::Hold(limit));
        self.holds = self.channel.receive().is_some();
        self.holds.then_some(self.pid)
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        if !self.holds {
            self.channel.send(&Request::Leave);
            let _ = waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}

fn serve(front: &Channel<(), Request>, directories: &[&DirectoryStore], settings: &Settings) {
    let Ok(signals) = Queue::open() else { return };
    front.send(&());
    let mut old_versions = Vec::new();
    while let Some((order, descriptor)) = front.receive_with() {
        match order {
            Request::Leave => return,
            Request::Discard(path) => old_versions.extend(
                descriptor.map(|parent| Temporary { parent: parent.into(), path: path.into() }),
            ),
            Request::Hold(limit) => {
                if settings.covers_root() {
                    // The user looks in through this process's root.
                    let _ = root::enter();
                }
                // A signal from before now was not meant as a release.
                while signals.take().is_some() {}
                front.send(&());
                wait_for_release(&signals, limit);
                break;
            }
        }
    }
    let _ = with_rights_of(settings.user.as_ref(), || {
        old_versions.iter().for_each(|old| drop(old.remove()))
    });
    for directory in directories {
        // A job that is being killed may write a little longer.
        for _ in 0..50 {
            if directory.remove().is_ok() {
                break;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

fn wait_for_release(signals: &Queue, limit: Option<Duration>) {
    let began = Instant::now();
    let is_release = |number| matches!(number, libc::SIGTERM | libc::SIGINT | libc::SIGHUP);
    while !signals.take().is_some_and(|received| is_release(received.number)) {
        match limit.map(|limit| limit.saturating_sub(began.elapsed())) {
            Some(Duration::ZERO) => return,
            left => wait_for_input(&[signals.as_fd()], left),
        };
    }
}
