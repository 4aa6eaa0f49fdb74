//! All the scratch directories of one job, from mounting them to releasing them.

mod finish;
mod mount;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::mount::{UnmountFlags, unmount};
use unladen_host::{Context, Result};

use crate::capture::Capture;
use crate::cover::Cover;
use crate::holder::Holder;
use crate::keep::KeptPath;
use crate::namespace::View;
use crate::region::Region;
use crate::settings::Settings;
use crate::store::Store;

/// The mounted scratch directories of one job. Dropping them releases them.
pub struct Scratches {
    mounted: Mounted,
    /// A directory comes before those inside it.
    covers: Vec<Cover>,
    /// One for each of the settings' scratch directories, in their order.
    stores: Vec<Store>,
    /// Mounts beneath a scratch directory that hold no data, or cannot be written.
    passed_through: Vec<Region>,
    kept: Vec<KeptPath>,
    /// For a set-up that is to be saved, one for each cover that counts.
    captures: Vec<Capture>,
    /// The directory of the layer that it is saved as.
    draft: Option<OwnedFd>,
    /// See [`View`].
    caches: Option<Vec<PathBuf>>,
    holder: Option<Holder>,
    is_held: bool,
    /// What the user should hear about the setting up.
    notices: Vec<String>,
}

impl Drop for Scratches {
    fn drop(&mut self) {
        if !self.is_held {
            // Whatever has a server's disk open must let go before its store waits for the release.
            self.holder = None;
            self.kept.clear();
            self.captures.clear();
            self.stores.iter_mut().for_each(Store::abandon);
        }
    }
}

/// The places mounted on, in order.
#[derive(Default)]
struct Mounted(Vec<PathBuf>);

impl Drop for Mounted {
    fn drop(&mut self) {
        for point in self.0.iter().rev() {
            let _ = unmount(point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        }
    }
}

impl Scratches {
    pub fn view(&self) -> View {
        let covered = self.covers.iter().map(|cover| cover.region.path.clone()).collect();
        View { covered, caches: self.caches.clone() }
    }

    /// Lets go of the mounts, which others now hold, and keeps the stores beneath them.
    pub(crate) fn let_go_of_mounts(&mut self) {
        self.covers.clear();
        self.passed_through.clear();
        self.mounted = Mounted::default();
    }

    /// What the user has yet to hear, such as that a slower way was taken or a link has broken.
    pub fn take_notices(&mut self) -> Vec<String> {
        self.notices.extend(self.stores.iter_mut().flat_map(Store::take_notices));
        std::mem::take(&mut self.notices)
    }

    /// Notes how full the stores are, and says how soon to look again.
    pub fn sample(&mut self) -> Duration {
        self.stores.iter_mut().map(Store::sample).min().unwrap_or(Duration::MAX)
    }

    /// Fails if a server's disk is lost, after which the job must not go on.
    pub fn check(&mut self, settings: &Settings) -> Result<()> {
        self.stores.iter_mut().zip(&settings.scratch).try_for_each(|(store, scratch)| {
            store.check().advise(
                format_args!("the scratch at {} is lost", scratch.path.display()),
                "nothing was kept, so run the job again",
            )
        })
    }
}
