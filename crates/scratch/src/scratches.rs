//! All the scratch directories of one job, from mounting them to releasing them.

use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::mount::{UnmountFlags, unmount};
use unladen_host::mounts::Mounts;
use unladen_host::user::with_rights_of;
use unladen_host::{Context, Result};

use crate::holder::Holder;
use crate::keep::{self, Doubt, JobResult, KeptPath, Temporary};
use crate::layer::Layer;
use crate::namespace::{self, View};
use crate::option::Scratch;
use crate::region::Region;
use crate::report::{Held, Report};
use crate::settings::Settings;
use crate::store::Store;

/// A hold that nobody asked for must not keep a builder's memory or disk for good.
const UNASKED_HOLD: Duration = Duration::from_secs(3600);

/// The mounted scratch directories of one job. Dropping them releases them.
pub struct Scratches {
    mounted: Mounted,
    /// A directory comes before those inside it.
    layers: Vec<Layer>,
    /// One for each of the settings' scratch directories, in their order.
    stores: Vec<Store>,
    /// Mounts beneath a scratch directory that hold no data, or cannot be written.
    passed_through: Vec<Region>,
    kept: Vec<KeptPath>,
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
    pub fn mount(settings: &Settings) -> Result<Option<Self>> {
        Self::mount_on(settings, |scratch, notices| Store::create(scratch, settings, notices))
    }

    /// Like [`mount`](Self::mount), but each directory is covered with a plain copy of itself, on
    /// its own filesystem, where flushes and all else cost what they do on the real one.
    pub fn mount_copies(settings: &Settings) -> Result<Option<Self>> {
        let copied =
            settings.scratch.iter().map(|scratch| Scratch { copy: true, ..scratch.clone() });
        let settings = Settings {
            scratch: copied.collect(),
            needs_user_namespace: settings.needs_user_namespace,
            ..Settings::default()
        };
        Self::mount_on(&settings, |scratch, _| Store::for_copy(scratch, &settings))
    }

    fn mount_on(
        settings: &Settings,
        create_store: impl Fn(&Scratch, &mut Vec<String>) -> Result<Store>,
    ) -> Result<Option<Self>> {
        if settings.scratch.is_empty() {
            return Ok(None);
        }
        let mut notices = keep::clear_abandoned(settings);
        let working_directory = std::env::current_dir().ok();
        namespace::make_private(settings.needs_user_namespace)?;
        // Everything real is opened first, because the mounts will hide it.
        let regions = Region::survey(&settings.scratch, &Mounts::ours_if_readable())?;
        let stores = settings.scratch.iter().map(|scratch| create_store(scratch, &mut notices));
        let mut scratches = Self {
            layers: Vec::new(),
            stores: stores.collect::<Result<_>>()?,
            passed_through: Vec::new(),
            mounted: Mounted::default(),
            kept: Vec::new(),
            holder: None,
            is_held: false,
            notices,
        };
        // At once, since copying files into the stores can take long enough to be interrupted.
        if scratches.stores.iter().all(|store| store.directory().is_some()) {
            scratches.start_holder(settings)?;
        }
        for region in regions {
            scratches.cover(region, settings)?;
        }
        for path in &settings.keep {
            scratches.kept.push(KeptPath::new(path, &scratches.layers, &scratches.passed_through)?);
        }
        if let Some(inside) = working_directory.filter(|path| scratches.view().covers(path)) {
            std::env::set_current_dir(&inside)
                .context(format_args!("cannot enter {} on the scratch", inside.display()))?;
        }
        let may_hold = settings.keep_on_failure || !settings.keep.is_empty();
        if may_hold || scratches.stores.iter().any(|store| store.directory().is_some()) {
            scratches.start_holder(settings)?;
        }
        Ok(Some(scratches))
    }

    fn start_holder(&mut self, settings: &Settings) -> Result<()> {
        if self.holder.is_none() {
            let holder = Holder::start(&self.stores, settings.user.as_ref());
            self.holder = Some(holder.context("cannot start the scratch's holder")?);
        }
        Ok(())
    }

    fn cover(&mut self, region: Region, settings: &Settings) -> Result<()> {
        let store = &mut self.stores[region.scratch];
        if region.is_whole_scratch && store.attach(&region)? {
            self.mounted.0.push(region.path.clone());
        }
        let path = region.path.clone();
        if region.passes_through {
            region.pass_through()?;
            self.passed_through.push(region);
        } else {
            let scratch = &settings.scratch[region.scratch];
            let number = self.layers.len();
            self.layers.push(Layer::mount(region, scratch, store, number, &mut self.notices)?);
        }
        self.mounted.0.push(path);
        Ok(())
    }

    pub fn view(&self) -> View {
        View { covered: self.layers.iter().map(|layer| layer.region.path.clone()).collect() }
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

    /// Copies out what is kept, and releases the scratch unless it has to be held.
    pub fn finish(self, settings: &Settings, status: ExitStatus, job: JobResult) -> Report {
        let mut report = Report { status, ..Report::default() };
        self.finish_into(settings, job, &mut report);
        report
    }

    fn finish_into(mut self, settings: &Settings, job: JobResult, report: &mut Report) {
        for (store, scratch) in self.stores.iter_mut().zip(&settings.scratch) {
            let (used, notice) = store.summary(scratch, report.status);
            report.scratch.push(used);
            report.notices.extend(notice);
        }
        let checked = self.check(settings);
        report.notices.splice(..0, self.take_notices());
        if let Err(lost) = checked {
            return report.errors.push(lost);
        }
        let user = settings.user.as_ref();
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
        if settings.keep_on_failure && (job == JobResult::Failed || !report.errors.is_empty()) {
            self.hold(settings, &old_versions, None, report);
        } else if is_stranded {
            self.hold(settings, &old_versions, Some(UNASKED_HOLD), report);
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
        settings: &Settings,
        old_versions: &[Temporary],
        limit: Option<Duration>,
        report: &mut Report,
    ) {
        if settings.is_init {
            report.notices.push("the scratch cannot be held: it ends with this container".into());
            return;
        }
        let Some(pid) = self.holder.take().and_then(|c| c.hold(old_versions, limit)) else {
            return;
        };
        self.is_held = true;
        self.mounted.0.clear();
        self.stores.iter_mut().for_each(Store::leave_in_place);
        let paths =
            settings.scratch.iter().map(|s| format!("/proc/{pid}/root{}", s.path.display()));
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
