//! Everything that is wrong or surprising in a configuration and its files.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::naming::{is_typo, is_user};
use super::remarks::{self, Severity};
use super::{privsep, switched};
use crate::config::Config;
use crate::filter::Filter;
use crate::host::ThisHost;
use crate::ini::{DEFAULT, Ini};
use crate::load::{self, Loaded, SECTION};
use crate::policy::Matcher;
use crate::problem::Problem;
use crate::trust::writer_other_than;

const BACKUP_ENDINGS: &str = "~ # .bak .old .orig .rej .save .swp .disabled .rpmnew .rpmorig .rpmsave \
    .dpkg-dist .dpkg-new .dpkg-old .ucf-dist .ucf-old";

/// One thing to tell the operator.
pub struct Finding {
    /// See [`Severity`].
    pub severity: Severity,
    /// The place and the cause.
    pub problem: Problem,
}

/// What [`check`] found.
#[derive(Default)]
pub struct Report {
    /// By file and line.
    pub findings: Vec<Finding>,
    /// How many filters the files hold.
    pub filters: usize,
    /// How many filter files there are.
    pub files: usize,
}

/// Reads what the wrapper would, and goes on after an error.
pub fn check(conf: &Path) -> Report {
    let mut report = Report::default();
    match load::config(conf) {
        Ok(config) => {
            report.settings(conf, &config);
            report.filters(conf, &config, Loaded::read(&config));
        }
        Err(error) => report.add(Severity::Error, error.into_problems()),
    }
    let real = |path: &Path| path.canonicalize().unwrap_or(path.into());
    for wrapper in switched::wrappers().iter().filter(|it| real(&it.conf()) == real(conf)) {
        report.add(
            Severity::Warning,
            wrapper.lapse().map(|text| Problem::new(&wrapper.path, None, text)),
        );
    }
    report.findings.sort_by_cached_key(|Finding { problem, .. }| {
        (problem.file() != conf, problem.file().to_owned(), problem.line())
    });
    // A filter can have one pattern twice.
    let mut said = HashSet::new();
    report.findings.retain(|finding| said.insert(finding.problem.to_string()));
    report
}

impl Report {
    fn add(&mut self, severity: Severity, problems: impl IntoIterator<Item = Problem>) {
        self.findings.extend(problems.into_iter().map(|problem| Finding { severity, problem }));
    }

    fn warn(&mut self, file: &Path, line: impl Into<Option<usize>>, text: impl ToString) {
        self.add(Severity::Warning, [Problem::new(file, line, text)]);
    }

    /// Says whether it warned.
    fn writers(&mut self, path: &Path) -> bool {
        // What is missing can be made by whoever can write above it.
        let why = path
            .ancestors()
            .find(|part| part.exists())
            .and_then(|part| writer_other_than(0, part, false));
        why.map(|why| {
            self.warn(path, None, format!("whoever can change it can become root, and {why}"))
        })
        .is_some()
    }

    /// For what only the text of a file shows.
    fn reread(&mut self, file: &Path, section: &str, look: impl FnOnce(&mut Self, &Ini<'_>)) {
        let Ok((bytes, _)) = load::read(file) else { return };
        let Ok(ini) = Ini::parse(file, &bytes) else { return };
        if ini.has_byte_order_mark {
            let text = "it starts with a byte-order mark, which the original cannot read";
            self.add(Severity::Difference, [Problem::new(file, 1, text)]);
        }
        for &(name, line) in
            ini.sections.iter().filter(|(name, _)| ![DEFAULT, section].contains(name))
        {
            self.warn(file, line, format!("[{name}] is ignored; only [{section}] is read"));
        }
        look(self, &ini);
    }

    fn settings(&mut self, conf: &Path, config: &Config) {
        self.writers(conf);
        self.add(Severity::Warning, config.unused_pieces.clone());
        self.reread(conf, DEFAULT, |report, ini| {
            let entries = ini.members(DEFAULT).0;
            let line_of =
                |key| entries.iter().find(|entry| entry.key == key).map(|entry| entry.line);
            for entry in entries.iter().filter(|entry| !Config::KEYS.contains(&&*entry.key)) {
                let hint = suggestion(&entry.key, Config::KEYS);
                report.warn(
                    conf,
                    entry.line,
                    format!("{} is no known key, and is ignored{hint}", entry.key),
                );
            }
            if line_of("exec_dirs").is_none() {
                report.warn(
                    conf,
                    None,
                    "with no exec_dirs, programs are found through PATH; list the directories",
                );
            }
            for (key, list) in
                [("filters_path", &config.filters_path), ("exec_dirs", &config.exec_dirs)]
            {
                for piece in
                    list.iter().filter(|piece| piece.is_relative() && line_of(key).is_some())
                {
                    let text = format!(
                        "{piece:?} in {key} depends on the caller's directory; make it absolute"
                    );
                    report.warn(conf, line_of(key), text);
                }
            }
            if !config.filters_path.iter().any(|directory| directory.is_dir()) {
                report.warn(conf, line_of("filters_path"), "no directory of filters_path exists");
            }
            for user in config
                .service_users
                .iter()
                .filter(|user| !is_user(user) && user.parse::<u32>().is_err())
            {
                report.warn(conf, line_of("service_users"), format!("there is no user {user:?}"));
            }
            if line_of("exec_dirs").is_some() {
                config
                    .exec_dirs
                    .iter()
                    .filter(|piece| piece.is_absolute())
                    .for_each(|piece| _ = report.writers(piece));
            }
        });
    }

    fn filters(&mut self, conf: &Path, config: &Config, loaded: Loaded) {
        self.files = loaded.files.len();
        self.add(Severity::Error, loaded.errors);
        for class in loaded.skipped {
            let hint = suggestion(class.text(), Filter::CLASSES);
            self.warn(
                class.file(),
                class.line(),
                format!("{:?} is no filter class, so this is skipped{hint}", class.text()),
            );
        }
        let unsafe_directories: Vec<_> =
            config.filters_path.iter().filter(|directory| self.writers(directory)).collect();
        for file in &loaded.files {
            if !unsafe_directories.iter().any(|directory| file.starts_with(directory)) {
                self.writers(file);
            }
            self.filter_file(file);
        }
        let matcher = Matcher::new(&loaded.filters, &config.exec_dirs, &ThisHost);
        for filter in &loaded.filters {
            let Some((file, line)) = &filter.place else {
                if matcher.find(&filter.executable).is_some() {
                    self.warn(conf, None, privsep::remark(&loaded.filters));
                }
                continue;
            };
            self.filters += 1;
            for (severity, text) in
                remarks::on(filter).into_iter().chain(on_this_host(filter, matcher))
            {
                self.add(severity, [Problem::new(file, *line, format!("{}: {text}", filter.name))]);
            }
        }
    }

    fn filter_file(&mut self, file: &Path) {
        let name = file.as_os_str().as_bytes();
        if BACKUP_ENDINGS.split(' ').any(|ending| name.ends_with(ending.as_bytes())) {
            self.warn(
                file,
                None,
                "it looks like a backup, but is loaded like any other; move it away",
            );
        }
        self.reread(file, SECTION, |report, ini| {
            for entry in ini.members(SECTION).1 {
                let text =
                    format!("{}: a later entry of this name replaces it; rename one", entry.key);
                report.warn(file, entry.line, text);
            }
        });
    }
}

fn on_this_host(filter: &Filter, matcher: Matcher<'_>) -> impl Iterator<Item = (Severity, String)> {
    let program = match matcher.find(&filter.executable) {
        Some(file) => writer_other_than(0, &file, false)
            .map(|why| format!("its program could be replaced: {why}")),
        None => Some(format!("its program, {}, is not installed", filter.executable)),
    };
    let user = (!is_user(&filter.user)).then(|| format!("there is no user {:?}", filter.user));
    program.into_iter().chain(user).map(|text| (Severity::Warning, text))
}

fn suggestion(written: &str, known: &[&str]) -> String {
    let meant = known.iter().find(|known| is_typo(written, known));
    meant.map(|meant| format!("; is {meant} meant?")).unwrap_or_default()
}
