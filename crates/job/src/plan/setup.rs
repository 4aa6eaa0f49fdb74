//! Set-up commands, and where their layers go.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use unladen_host::size;
use unladen_layers::DEFAULT_SIZE;
pub use unladen_registry::Repository;

/// One `--setup`, with the key options that follow it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Setup {
    /// For the shell.
    pub command: OsString,
    /// Each `--key`.
    pub key: Vec<OsString>,
    /// Each `--key-file`.
    pub key_file: Vec<PathBuf>,
    /// Each `--key-from`.
    pub key_from: Vec<OsString>,
}

impl Setup {
    /// The name and the value of each key option.
    pub(crate) fn key_options(&self) -> Vec<(&'static str, OsString)> {
        let texts = self.key.iter().map(|text| ("key", text.clone()));
        let files = self.key_file.iter().map(|path| ("key-file", path.into()));
        texts
            .chain(files)
            .chain(self.key_from.iter().map(|script| ("key-from", script.clone())))
            .collect()
    }
}

/// The options that concern all set-ups. Each field is the option of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layering {
    /// Real directories that set-ups may write to.
    pub setup_cache: Vec<PathBuf>,
    /// Set-ups run as root, whatever the plan's `user`. No plan file can ask for this.
    pub setup_as_root: bool,
    /// An older layer is made again.
    pub max_age: Option<Duration>,
    /// Where layers are kept.
    pub layers: Option<PathBuf>,
    /// How much is kept there.
    pub layers_size: Option<u64>,
    /// Where builders share layers.
    pub registry: Option<Repository>,
    /// Send layers there, too.
    pub push: bool,
}

impl Layering {
    pub(crate) fn most_bytes(&self) -> u64 {
        self.layers_size.unwrap_or(DEFAULT_SIZE)
    }

    pub(super) fn over(self, lower: Self) -> Self {
        Self {
            setup_cache: super::either(self.setup_cache, lower.setup_cache),
            setup_as_root: self.setup_as_root,
            max_age: self.max_age.or(lower.max_age),
            layers: self.layers.or(lower.layers),
            layers_size: self.layers_size.or(lower.layers_size),
            registry: self.registry.or(lower.registry),
            push: self.push || lower.push,
        }
    }

    pub(crate) fn options(&self) -> Vec<(&'static str, Option<OsString>)> {
        let age = |age| humantime::format_duration(age).to_string();
        let mut options =
            Vec::from_iter(self.setup_cache.iter().map(|it| ("setup-cache", Some(it.into()))));
        options.extend(self.setup_as_root.then_some(("setup-as-root", None)));
        options.extend(self.max_age.map(|most| ("max-age", Some(age(most).into()))));
        options.extend(self.layers.as_ref().map(|path| ("layers", Some(path.into()))));
        options
            .extend(self.layers_size.map(|bytes| ("layers-size", Some(size::exact(bytes).into()))));
        options
            .extend(self.registry.as_ref().map(|url| ("registry", Some(url.to_string().into()))));
        options.extend(self.push.then_some(("push", None)));
        options
    }
}
