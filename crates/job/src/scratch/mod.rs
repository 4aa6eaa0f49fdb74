//! `--scratch`: directories whose contents the job sees, and where its writes are thrown away.
//!
//! A [store] takes the writes, and a [layer] shows them over the real directory. All
//! of it is mounted in a private namespace, so it ends with unladen however unladen ends.

mod copy;
mod custodian;
mod directory_store;
mod image;
mod keep;
mod layer;
mod namespace;
mod region;
#[allow(missing_docs, reason = "public only through `internal`")]
pub(crate) mod remote;
mod store;
mod tree;
mod usage;

use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::mount::{UnmountFlags, unmount};

pub(crate) use keep::{Doubt, JobResult};
pub(crate) use namespace::View;

use self::custodian::Custodian;
use self::keep::{KeptPath, Temporary};
use self::layer::Layer;
use self::region::Region;
use self::store::Store;
use crate::error::{Context, Result};
use crate::mounts::Mounts;
use crate::plan::Scratch;
use crate::report::{Held, Report};
use crate::setup::Setup;
use crate::user::with_rights_of;

/// A hold that nobody asked for must not keep a builder's memory or disk for good.
const UNASKED_HOLD: Duration = Duration::from_secs(3600);

/// The mounted scratch directories of one job. Dropping them releases them.
pub(crate) struct Scratches {
    mounted: Mounted,
    /// A directory comes before those inside it.
    layers: Vec<Layer>,
    /// One for each of the setup's scratch directories, in their order.
    stores: Vec<Store>,
    /// Mounts beneath a scratch directory that hold no data, or cannot be written.
    passed_through: Vec<Region>,
    kept: Vec<KeptPath>,
    custodian: Option<Custodian>,
    is_held: bool,
    /// What the user should hear about the setting up.
    notices: Vec<String>,
}

impl Drop for Scratches {
    fn drop(&mut self) {
        if !self.is_held {
            // Whatever has a server's disk open must let go before its store waits for the release.
            self.custodian = None;
            self.kept.clear();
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
    /// Moves this process to a mount namespace of its own and mounts every scratch there.
    pub fn mount(setup: &Setup) -> Result<Option<Self>> {
        Self::mount_on(setup, |scratch, notices| Store::create(scratch, setup, notices))
    }

    /// Like [`mount`](Self::mount), but each directory is covered with a plain copy of itself, on
    /// its own filesystem, where flushes and all else cost what they do on the real one.
    pub fn mount_copies(setup: &Setup) -> Result<Option<Self>> {
        let copied = setup.scratch.iter().map(|scratch| Scratch { copy: true, ..scratch.clone() });
        let setup = Setup {
            scratch: copied.collect(),
            needs_user_namespace: setup.needs_user_namespace,
            ..Setup::default()
        };
        Self::mount_on(&setup, |scratch, _| Store::for_copy(scratch, &setup))
    }

    fn mount_on(
        setup: &Setup,
        create_store: impl Fn(&Scratch, &mut Vec<String>) -> Result<Store>,
    ) -> Result<Option<Self>> {
        if setup.scratch.is_empty() {
            return Ok(None);
        }
        let mut notices = keep::clear_abandoned(setup);
        let working_directory = std::env::current_dir().ok();
        namespace::make_private(setup.needs_user_namespace)?;
        // Everything real is opened first, because the mounts will hide it.
        let regions = Region::survey(&setup.scratch, &Mounts::ours_if_readable())?;
        let stores = setup.scratch.iter().map(|scratch| create_store(scratch, &mut notices));
        let mut scratches = Self {
            layers: Vec::new(),
            stores: stores.collect::<Result<_>>()?,
            passed_through: Vec::new(),
            mounted: Mounted::default(),
            kept: Vec::new(),
            custodian: None,
            is_held: false,
            notices,
        };
        // At once, since copying files into the stores can take long enough to be interrupted.
        if scratches.stores.iter().all(|store| store.directory().is_some()) {
            scratches.start_custodian(setup)?;
        }
        for region in regions {
            scratches.cover(region, setup)?;
        }
        for path in &setup.keep {
            scratches.kept.push(KeptPath::new(path, &scratches.layers, &scratches.passed_through)?);
        }
        if let Some(inside) = working_directory.filter(|path| scratches.view().covers(path)) {
            std::env::set_current_dir(&inside)
                .context(format_args!("cannot enter {} on the scratch", inside.display()))?;
        }
        let may_hold = setup.keep_on_failure || !setup.keep.is_empty();
        if may_hold || scratches.stores.iter().any(|store| store.directory().is_some()) {
            scratches.start_custodian(setup)?;
        }
        Ok(Some(scratches))
    }

    fn start_custodian(&mut self, setup: &Setup) -> Result<()> {
        if self.custodian.is_none() {
            let custodian = Custodian::start(&self.stores, setup.user.as_ref());
            self.custodian = Some(custodian.context("cannot start the scratch's custodian")?);
        }
        Ok(())
    }

    fn cover(&mut self, region: Region, setup: &Setup) -> Result<()> {
        let store = &mut self.stores[region.scratch];
        if region.is_whole_scratch && store.attach(&region)? {
            self.mounted.0.push(region.path.clone());
        }
        let path = region.path.clone();
        if region.passes_through {
            region.pass_through()?;
            self.passed_through.push(region);
        } else {
            let scratch = &setup.scratch[region.scratch];
            let number = self.layers.len();
            self.layers.push(Layer::mount(region, scratch, store, number, &mut self.notices)?);
        }
        self.mounted.0.push(path);
        Ok(())
    }

    pub fn view(&self) -> View {
        View { covered: self.layers.iter().map(|layer| layer.region.path.clone()).collect() }
    }

    /// Notes how full the stores are, and says how soon to look again.
    pub fn sample(&mut self) -> Duration {
        self.stores.iter_mut().map(Store::sample).min().unwrap_or(Duration::MAX)
    }

    /// Fails if a server's disk is lost, after which the job must not go on.
    pub fn check(&mut self, setup: &Setup) -> Result<()> {
        self.stores.iter_mut().zip(&setup.scratch).try_for_each(|(store, scratch)| {
            store.check().advise(
                format_args!("the scratch at {} is lost", scratch.path.display()),
                "nothing was kept, so run the job again",
            )
        })
    }

    /// Copies out what is kept, and releases the scratch unless it has to be held.
    pub fn finish(mut self, setup: &Setup, job: JobResult, report: &mut Report) {
        report.notices.append(&mut self.notices);
        for (store, scratch) in self.stores.iter_mut().zip(&setup.scratch) {
            let (used, notice) = store.summary(scratch, report.exit);
            report.scratch.push(used);
            report.notices.extend(notice);
        }
        if let Err(lost) = self.check(setup) {
            return report.errors.push(lost);
        }
        let user = setup.user.as_ref();
        let was_full = job == JobResult::Succeeded && report.scratch.iter().any(|used| used.full);
        let job = if was_full { JobResult::Doubtful(Doubt::StoreWasFull) } else { job };
        let keep::Outcome { old_versions, is_stranded } =
            match self.layers.iter().try_for_each(Layer::check_writes) {
                Ok(()) => keep::copy_out(&self.kept, &self.layers, job, user, report),
                Err(error) => {
                    report.errors.push(error);
                    keep::Outcome { is_stranded: !self.kept.is_empty(), ..Default::default() }
                }
            };
        if setup.keep_on_failure && (job == JobResult::Failed || !report.errors.is_empty()) {
            self.hold(setup, &old_versions, None, report);
        } else if is_stranded {
            self.hold(setup, &old_versions, Some(UNASKED_HOLD), report);
        }
        if report.held.is_none() {
            let _ = with_rights_of(user, || {
                let failures = old_versions.iter().filter_map(|old| old.remove().err());
                report.notices.extend(failures.map(|error| error.to_string()));
            });
        }
    }

    /// The overlay still reads the `old_versions` of kept paths, so they stay until the release.
    fn hold(
        &mut self,
        setup: &Setup,
        old_versions: &[Temporary],
        limit: Option<Duration>,
        report: &mut Report,
    ) {
        if setup.is_init {
            report.notices.push("the scratch cannot be held: it ends with this container".into());
            return;
        }
        let Some(pid) = self.custodian.take().and_then(|c| c.hold(old_versions, limit)) else {
            return;
        };
        self.is_held = true;
        self.mounted.0.clear();
        self.stores.iter_mut().for_each(Store::leave_in_place);
        let paths = setup.scratch.iter().map(|s| format!("/proc/{pid}/root{}", s.path.display()));
        let held = Held { pid: pid.as_raw_pid(), paths: paths.collect() };
        let places = held.paths.join(" and ");
        let or_limit = if limit.is_some() { "for an hour, or " } else { "" };
        report
            .notices
            .push(format!("the scratch is held at {places} {or_limit}until you run: kill {pid}"));
        if !report.errors.is_empty() {
            // If real files were removed meanwhile, only the store still lists these.
            let stores =
                self.stores.iter().map(|s| format!("/proc/{pid}/fd/{}", s.root().as_raw_fd()));
            let stores = stores.collect::<Vec<_>>().join(" and ");
            report
                .notices
                .push(format!("the job's own changes, by themselves, are under {stores}"));
        }
        report.held = Some(held);
    }
}
