//! Mounting them, each directory before those inside it.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::mount::mount_bind_recursive;
use unladen_host::mounts::Mounts;
use unladen_host::{Context, Result};
use unladen_layers::Draft;
use unladen_tree::handle;

use super::{Mounted, Scratches};
use crate::capture::Capture;
use crate::confine::make_read_only;
use crate::covering::{Covered, Covering};
use crate::holder::Holder;
use crate::keep::{self, KeptPath};
use crate::namespace;
use crate::region::Region;
use crate::settings::{Role, Settings};
use crate::stack::Stack;
use crate::store::Store;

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
