//! Getting a layer for each `--setup`: from the store, from a registry, or by running it.
//!
//! `key` says which layer is wanted. `command` runs a set-up as a job of its own, on a scratch of its
//! own, and `pull` and `push` talk to the registry. Each does so in a `child` process, since a launch
//! takes its process over and a download may hang. The job itself always runs on saved layers, so it
//! sees the same on the first run as on the next.

mod child;
mod command;
mod key;
mod pull;
mod push;

use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use serde::Serialize;
use unladen_host::user::with_rights_of;
use unladen_host::{Context, Error, Result};
use unladen_layers::{DEFAULT_MAX_AGE, Key, Layer, Manifest, Miss, Origin, Pruning, Store, Wanted};
use unladen_registry::Repository;

use self::command::Commands;
pub(crate) use self::command::{Ended, Launcher};
use self::push::Push;
use crate::decision::Settings;
use crate::plan::Setup;

/// What became of one set-up. It is part of `run --report`.
#[derive(Debug, Serialize)]
pub struct SetupUse {
    key: Key,
    /// Whether a layer stood in for it.
    pub reused: bool,
    /// Why none did.
    pub reason: Option<String>,
    seconds: f64,
    pulled: bool,
}

/// The layers of one run.
pub(crate) struct Provided {
    /// The job's scratch, with the layers in it.
    pub scratch: unladen_scratch::Settings,
    pub uses: Vec<SetupUse>,
    pub notices: Vec<String>,
    /// It goes on while the job runs.
    pub push: Option<Push>,
}

struct Provider<'a> {
    settings: &'a Settings,
    launcher: Launcher,
    store: Store,
    /// Forgotten once it has failed, so that it is waited for once at most.
    registry: Option<&'a Repository>,
    /// The numbers of the set-ups whose layers are for this job alone.
    unshared: Vec<usize>,
    provided: Provided,
}

pub(crate) fn provide(settings: &Settings, launcher: Launcher) -> Result<Provided> {
    let mut provided = Provided {
        scratch: settings.for_scratch(),
        uses: Vec::new(),
        notices: Vec::new(),
        push: None,
    };
    if settings.setups.is_empty() {
        return Ok(provided);
    }
    let store = Store::create(settings.layering.layers.as_deref())?;
    provided.scratch.layer_store = Some(store.path().into());
    prepare_directories(settings, store.path())?;
    let registry = settings.layering.registry.as_ref();
    let mut provider =
        Provider { settings, launcher, store, registry, unshared: Vec::new(), provided };
    let outcome =
        (1..).zip(&settings.setups).try_for_each(|(number, setup)| provider.provide(number, setup));
    // The base last, so that a layer is pruned before the one that it is useless without.
    provider.provided.scratch.layers.iter().rev().for_each(|layer| layer.note_use());
    outcome?;
    if settings.layering.push && provider.registry.is_none() {
        provider.notice("nothing is pushed, since the registry cannot be used".into());
    }
    let Provider { store, registry, unshared, mut provided, .. } = provider;
    if let Some(registry) = registry.filter(|_| settings.layering.push) {
        let made = provided.uses.iter().map(|used| !used.reused);
        let layers = (1..).zip(provided.scratch.layers.iter().map(Rc::as_ref).zip(made));
        let layers = Vec::from_iter(
            layers.filter(|(number, _)| !unshared.contains(number)).map(|(_, layer)| layer),
        );
        provided.push = Some(Push::start(registry, &store, &layers)?);
    }
    Ok(provided)
}

/// Fails as a run would before its first set-up, and changes nothing.
pub(crate) fn check(settings: &Settings) -> Result<()> {
    if settings.setups.is_empty() {
        return Ok(());
    }
    // A later set-up's may be in a layer.
    for path in &settings.setups[0].key_file {
        path.metadata().context(format_args!("cannot read --key-file {}", path.display()))?;
    }
    refuse_hidden(settings, Store::locate(settings.layering.layers.as_deref())?.path())
}

fn refuse_hidden(settings: &Settings, store: &Path) -> Result<()> {
    let directory = std::env::current_dir().ok();
    let scratch = settings.scratch.iter().map(|scratch| &scratch.path);
    match scratch
        .chain(&settings.layering.setup_cache)
        .chain(&directory)
        .find(|it| it.starts_with(store))
    {
        Some(path) => Err(Error::new(format_args!(
            "{} is among the layers, which the job is not shown",
            path.display()
        ))
        .way_out("give --layers a directory of its own")),
        None => Ok(()),
    }
}

fn prepare_directories(settings: &Settings, store: &Path) -> Result<()> {
    refuse_hidden(settings, store)?;
    settings.layering.setup_cache.iter().try_for_each(|cache| {
        with_rights_of(settings.setup_user(), || std::fs::create_dir_all(cache)).flatten().advise(
            format_args!("cannot make --setup-cache {}", cache.display()),
            "name a directory",
        )
    })
}

impl Provider<'_> {
    fn commands(&self, number: usize) -> Commands<'_> {
        Commands {
            settings: self.settings,
            scratch: &self.provided.scratch,
            launcher: self.launcher,
            number,
        }
    }

    fn provide(&mut self, number: usize, setup: &Setup) -> Result<()> {
        let began = Instant::now();
        let mut piped = key::Piped::new();
        let (key, origin) = key::of(setup, &self.commands(number), self.store.path(), &mut piped)?;
        let parent = self.provided.scratch.layers.last().cloned();
        let wanted = Wanted {
            key: &key,
            parent: parent.as_ref().map(|parent| &parent.manifest),
            max_age: self.settings.layering.max_age.unwrap_or(DEFAULT_MAX_AGE),
            scratch: &Vec::from_iter(self.settings.scratch.iter().map(|scratch| &*scratch.path)),
            passed_through: &unladen_scratch::passed_through(&self.provided.scratch)?,
        };
        let mut reason = None;
        let mut pulled = false;
        let layer = 'found: {
            if let Ok(layer) = self.stored(&wanted) {
                break 'found layer;
            }
            let waiting = || {
                self.announce(format!("set-up {number} waits for another job that is running it"))
            };
            let _only_we_make_it = self.store.lock(&key, waiting)?;
            let miss = match self.stored(&wanted) {
                Ok(layer) => break 'found layer,
                Err(Miss::NeverMade) => self.store.explain(&origin),
                Err(miss) => miss,
            };
            self.prune();
            let miss = match self.pull(&wanted, &origin) {
                Ok(layer) => {
                    pulled = true;
                    break 'found layer;
                }
                Err(Some(other)) if miss == Miss::NeverMade => other,
                Err(_) => miss,
            };
            self.announce(format!("set-up {number} runs, since {miss}"));
            reason = Some(miss.to_string());
            self.make(number, setup, &wanted, origin, &mut piped)?
        };
        if reason.is_none() {
            let source = if pulled { " from the registry" } else { "" };
            let seconds = layer.manifest.seconds;
            self.announce(format!(
                "set-up {number} reused layer {}{source}, which took {seconds:.1} s to make",
                key.short()
            ));
        }
        if reason.is_some() || pulled {
            self.prune();
        }
        self.provided.scratch.layers.push(layer.into());
        let seconds = began.elapsed().as_secs_f64();
        self.provided.uses.push(SetupUse {
            key,
            reused: reason.is_none(),
            reason,
            seconds,
            pulled,
        });
        Ok(())
    }

    fn stored(&self, wanted: &Wanted<'_>) -> Result<Layer, Miss> {
        let layer = self.store.get(wanted.key)?;
        wanted.check(&layer).map(|()| layer)
    }

    /// Fails with why the registry's layer will not do, if it has one.
    fn pull(&mut self, wanted: &Wanted<'_>, origin: &Origin) -> Result<Layer, Option<Miss>> {
        let registry = self.registry.ok_or(None)?;
        let pulled = pull::pull(registry, &self.store, wanted, origin, self.settings);
        pulled.unwrap_or_else(|failure| {
            self.notice(format!("no layer came from {registry}: {}", failure.error));
            self.registry = self.registry.filter(|_| !failure.is_unreachable);
            Err(None)
        })
    }

    fn make(
        &mut self,
        number: usize,
        setup: &Setup,
        wanted: &Wanted<'_>,
        origin: Origin,
        piped: &mut key::Piped,
    ) -> Result<Layer> {
        let draft = Rc::new(self.store.draft()?);
        self.commands(number).run_setup(&setup.command, &draft)?;
        draft.record_covered(wanted.scratch)?;
        let (_, now) = key::of(setup, &self.commands(number), self.store.path(), piped)?;
        if let Some(name) = now.differences(&origin).first() {
            draft.mark_outdated(name).context("cannot save a layer")?;
        }
        let mut manifest = Manifest::new(wanted.key.clone(), wanted.parent, draft.started, origin);
        let has_files =
            |path: &&Path| path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        let doubt = match draft.outdated_by() {
            Some(what) => Some(format!("{what} changed while it ran")),
            // It found its work done, and a layer would not notice when that is undone.
            None if draft.is_empty() && wanted.scratch.iter().any(has_files) => {
                // One empty layer is as good as another, for those that are made on it.
                manifest.id = "empty".into();
                Some("it changed nothing in a directory that has files already".into())
            }
            None => None,
        };
        if let Some(doubt) = &doubt {
            self.notice(format!("set-up {number} will run again next time, since {doubt}"));
            self.unshared.push(number);
        }
        self.store.publish(
            Rc::into_inner(draft).expect("the set-up has ended"),
            &manifest,
            doubt.is_none(),
        )
    }

    fn prune(&mut self) {
        let most_bytes = Some(self.settings.layering.most_bytes());
        if let Err(error) = self.store.prune(Pruning { most_bytes, ..Pruning::default() }) {
            self.notice(error.to_string());
        }
    }

    fn announce(&self, line: String) {
        self.settings.announcer.iter().for_each(|announcer| (announcer.line)(&line));
    }

    fn notice(&mut self, notice: String) {
        match self.settings.tell {
            Some(tell) => tell(&notice),
            None => self.provided.notices.push(notice),
        }
    }
}
