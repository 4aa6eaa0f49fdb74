//! All the scratch directories of one job, from mounting them to releasing them.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use rustix::mount::{UnmountFlags, mount_bind_recursive, unmount};
use unladen_host::mounts::Mounts;
use unladen_host::user::with_rights_of;
use unladen_host::{Context, Error, Result};
use unladen_layers::Draft;
use unladen_tree::handle;

use crate::capture::{self, Capture};
use crate::confine::make_read_only;
use crate::cover::Cover;
use crate::covering::{Covered, Covering};
use crate::holder::Holder;
use crate::keep::{self, Doubt, JobResult, KeptPath, Temporary};
use crate::namespace::{self, View};
use crate::region::Region;
use crate::report::{Held, Report};
use crate::settings::{Role, Settings};
use crate::stack::Stack;
use crate::store::Store;

/// A hold that nobody asked for must not keep a builder's memory or disk for good.
const UNASKED_HOLD: Duration = Duration::from_secs(3600);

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
    /// Moves this process to a mount namespace of its own and mounts every scratch there.
    pub fn mount(settings: &Settings) -> Result<Option<Self>> {
        if settings.scratch.is_empty() {
            return Ok(None);
        }
        let mut notices = keep::clear_abandoned(settings);
        let working_directory = std::env::current_dir().ok();
        namespace::make_private(settings.needs_user_namespace)?;
        // Everything real is opened first, because the mounts will hide it.
        let stack = Rc::new(Stack::open(&settings.layers)?);
        let draft =
            settings.draft().map(Draft::open).transpose().context("cannot open the new layer")?;
        set_apart(settings)?;
        let regions = Region::survey(settings, &Mounts::ours_if_readable())?;
        let stores = settings
            .scratch
            .iter()
            .map(|scratch| Store::create(scratch, settings, draft.as_ref(), &mut notices));
        let mut scratches = Self {
            covers: Vec::new(),
            stores: stores.collect::<Result<_>>()?,
            passed_through: Vec::new(),
            mounted: Mounted::default(),
            kept: Vec::new(),
            captures: Vec::new(),
            draft,
            caches: match &settings.role {
                Role::Setup { caches, .. } => Some(caches.clone()),
                _ => None,
            },
            holder: None,
            is_held: false,
            notices,
        };
        // At once, since copying files into the stores can take long enough to be interrupted.
        if scratches.stores.iter().all(|store| store.directory().is_some()) {
            scratches.start_holder(settings)?;
        }
        let needed = regions.iter().map(|region| &region.path).chain(&working_directory);
        let needed: Vec<_> = needed.chain(&settings.real).cloned().collect();
        for region in regions {
            scratches.cover(region, settings, &stack, &needed)?;
        }
        for path in &settings.keep {
            scratches.kept.push(KeptPath::new(path, &scratches.covers, &scratches.passed_through)?);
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
            let holder = Holder::start(&self.stores, settings);
            self.holder = Some(holder.context("cannot start the scratch's holder")?);
        }
        Ok(())
    }

    /// `needed` are the paths that must still be there afterwards.
    fn cover(
        &mut self,
        region: Region,
        settings: &Settings,
        stack: &Rc<Stack>,
        needed: &[PathBuf],
    ) -> Result<()> {
        let store = &mut self.stores[region.scratch];
        if region.is_whole_scratch && store.attach(&region, &settings.source())? {
            self.mounted.0.push(region.point.clone());
        }
        if region.passes_through {
            return self.pass_through(region);
        }
        let is_temporary = settings.is_temporary(&settings.scratch[region.scratch]);
        let mut covering = Covering::new(&region, settings, store, stack, &mut self.notices)?;
        let covered = match covering.mount()? {
            Covered::Refused(_) if is_temporary && region.is_whole_scratch => {
                covering.mount_empty()?;
                show_only(needed, &region)
                    .context(format_args!("cannot make {} private", region.path.display()))?;
                Covered::Copy(None)
            }
            Covered::Refused(cause) => return self.do_without_cover(region, settings, cause),
            covered => covered,
        };
        self.mounted.0.push(region.point.clone());
        let is_saved = self.draft.is_some() && !is_temporary;
        let view = is_saved.then(|| covering.bare_view());
        let cover = covering.finish(covered)?;
        let capture = view.map(|view| Capture::begin(self.covers.len(), &cover, view?)).transpose();
        self.captures.extend(capture.context("cannot read the scratch before the set-up")?);
        self.covers.push(cover);
        Ok(())
    }

    fn pass_through(&mut self, region: Region) -> Result<()> {
        region.pass_through()?;
        self.mounted.0.push(region.point.clone());
        self.passed_through.push(region);
        Ok(())
    }

    /// A mount that nobody named is no reason to refuse the job, but it must not be written to.
    fn do_without_cover(
        &mut self,
        region: Region,
        settings: &Settings,
        cause: io::Error,
    ) -> Result<()> {
        let attempt = format!("cannot put an overlay on {}", region.path.display());
        if region.is_whole_scratch || matches!(settings.role, Role::Lasting) {
            return Err(cause).advise(attempt, "use store=memory, or dir= on ext4, XFS or btrfs");
        }
        let point = region.point.clone();
        let restrictions = region.restrictions().context(&attempt)?;
        if !matches!(settings.role, Role::Setup { .. }) {
            self.notices
                .push(format!("{attempt} ({}), so it is read-only", unladen_sys::reason(cause)));
        }
        self.pass_through(region)?;
        make_read_only(&point, restrictions).context(attempt)
    }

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
        if let Some((draft, directory)) = settings.draft().zip(self.draft.take()) {
            report.errors.extend(self.save(draft, &directory, job).err());
        }
        let keep::Outcome { old_versions, is_stranded } =
            match self.covers.iter().try_for_each(Cover::check_writes) {
                Ok(()) => keep::copy_out(&self.kept, &self.covers, job, user, report),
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

    /// That a set-up failed is for its caller to say.
    fn save(&mut self, draft: &Draft, directory: &OwnedFd, setup: JobResult) -> Result<()> {
        let regions = self.covers.iter().map(|cover| &cover.region).chain(&self.passed_through);
        let mounts = Vec::from_iter(regions.map(|region| &*region.path));
        match setup {
            JobResult::Failed => Ok(()),
            JobResult::Doubtful(Doubt::StoreWasFull) => {
                Err(Error::new("the scratch was full, so a write may have been refused"))
            }
            JobResult::Doubtful(_) => Err(Error::new("it was told to end")),
            JobResult::Succeeded => capture::save(
                std::mem::take(&mut self.captures),
                &self.covers,
                &mounts,
                draft,
                directory,
            )
            .advise("cannot save its layer", "give --layers a local disk with room"),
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
        let named = settings.scratch.iter().filter(|scratch| !settings.is_temporary(scratch));
        let paths = named.map(|s| format!("/proc/{pid}/root{}", s.path.display()));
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

/// Makes a mount of each real directory beneath a scratch, so that a copy of the scratch stops there.
fn set_apart(settings: &Settings) -> Result<()> {
    let is_copied = |path: &Path| {
        let outer = path.parent().and_then(|parent| settings.scratch_of(parent));
        outer.is_some_and(|index| settings.scratch[index].copy)
    };
    for path in settings.real.iter().filter(|path| is_copied(path)) {
        mount_bind_recursive(path, path)
            .context(format_args!("cannot keep {} real", path.display()))?;
    }
    settings.layer_store.iter().try_for_each(|store| namespace::hide(store, &settings.source()))
}

/// Brings into an empty cover those of the real directories that lead to a `needed` path.
fn show_only(needed: &[PathBuf], region: &Region) -> io::Result<()> {
    for name in needed.iter().filter_map(|path| path.strip_prefix(&region.path).ok()?.iter().next())
    {
        let real = handle(&*region.real).join(name);
        let point = region.point.join(name);
        if !point.exists() {
            if real.is_dir() { std::fs::create_dir(&point) } else { std::fs::write(&point, "") }?;
            mount_bind_recursive(real, point)?;
        }
    }
    Ok(())
}
