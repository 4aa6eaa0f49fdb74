//! Reading `rootwrap.conf` and the filter files.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::{Config, ConfigError};
use crate::filter::{Filter, Unusable};
use crate::ini::Ini;
use crate::problem::Problem;
use crate::trust::is_read_only;

pub const SECTION: &str = "Filters";
const LARGEST_FILE: u64 = 16 << 20;

pub fn config(file: &Path) -> Result<Config, ConfigError> {
    let bytes = read(file).map_err(ConfigError::Unreadable)?.0;
    Config::parse(file, &bytes, std::env::var_os("PATH").as_deref())
}

pub fn read(path: &Path) -> Result<(Vec<u8>, Metadata), Problem> {
    let attempt = || {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let mut bytes = Vec::with_capacity(metadata.len().min(LARGEST_FILE) as usize + 1);
        match file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 {
            ..=LARGEST_FILE => Ok((bytes, metadata)),
            _ => Err(io::Error::other(format!("it is over {} MiB", LARGEST_FILE >> 20))),
        }
    };
    attempt().map_err(|error| unreadable(path, error))
}

fn unreadable(path: &Path, error: io::Error) -> Problem {
    Problem::new(path, None, format!("cannot read it: {}", unladen_sys::reason(error)))
}

/// The filters that could be read. They may be used only if there are no `errors`.
#[derive(Default)]
pub struct Loaded {
    pub filters: Vec<Filter>,
    pub errors: Vec<Problem>,
    /// With each class that is not known as the text.
    pub skipped: Vec<Problem>,
    pub files: Vec<PathBuf>,
}

impl Loaded {
    pub fn read(config: &Config) -> Self {
        let mut loaded = Self::default();
        for directory in &config.filters_path {
            if let Err(problem) = loaded.add_directory(directory) {
                loaded.errors.push(problem);
            }
        }
        if config.allow_privsep_helper {
            loaded.filters.push(Filter::privsep_helper());
        }
        loaded
    }

    fn add_directory(&mut self, directory: &Path) -> Result<(), Problem> {
        let Some(metadata) = directory.metadata().ok().filter(Metadata::is_dir) else {
            return Ok(());
        };
        self.refuse_if_open_to_all(directory, &metadata);
        let list = || fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect();
        let names: io::Result<Vec<_>> = list();
        let mut names = names.map_err(|error| unreadable(directory, error))?;
        names.sort_unstable();
        names.retain(|name| !name.as_bytes().starts_with(b"."));
        for file in names.iter().map(|name| directory.join(name)).filter(|file| file.is_file()) {
            match read(&file) {
                Ok((bytes, metadata)) => {
                    self.refuse_if_open_to_all(&file, &metadata);
                    self.add(&file, &bytes);
                }
                Err(problem) => self.errors.push(problem),
            }
            self.files.push(file);
        }
        Ok(())
    }

    fn refuse_if_open_to_all(&mut self, path: &Path, metadata: &Metadata) {
        if metadata.mode() & libc::S_IWOTH != 0 && !is_read_only(path) {
            let why = "it is world-writable, so anyone could add a filter; run chmod o-w on it";
            self.errors.push(Problem::new(path, None, why));
        }
    }

    pub fn add(&mut self, file: &Path, bytes: &[u8]) {
        let ini = match Ini::parse(file, bytes) {
            Ok(ini) => ini,
            Err(problems) => return self.errors.extend(problems),
        };
        if !ini.sections.iter().any(|&(name, _)| name == SECTION) {
            let what = "[Filters] section, which every file in a filter directory needs";
            return self.errors.push(ini.lacks(file, SECTION, what));
        }
        let shared: Arc<Path> = file.into();
        for entry in ini.members(SECTION).0 {
            match Filter::parse(&entry.key, &entry.value, Some((shared.clone(), entry.line))) {
                Ok(filter) => self.filters.push(filter),
                Err(Unusable::UnknownClass(class)) => {
                    self.skipped.push(Problem::new(file, entry.line, class));
                }
                Err(Unusable::TooFewFields(why)) => {
                    self.errors.push(Problem::new(file, entry.line, why));
                }
            }
        }
    }
}
