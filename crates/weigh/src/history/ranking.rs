//! The costliest causes over many jobs.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use serde::Serialize;
use unladen_host::{Context, Error};

use super::saved::{Saved, SavedFinding};
use crate::tally::OTHERS;
use crate::time::TimeKind;

const DEEPEST_DIRECTORY: usize = 32;
/// Beyond this many, the causes of each kind are added up in one.
const MOST_CAUSES: usize = 100_000;

/// Serialised, it is the document that `unladen rank --json` writes.
#[derive(Clone, Debug, Serialize)]
pub struct Ranking {
    schema: u32,
    /// How many reports were read.
    pub jobs: u64,
    /// Their wall-clock times, added up.
    pub seconds: f64,
    /// All of `seconds`. The time of a report that does not divide it is unexplained.
    pub time: BTreeMap<TimeKind, f64>,
    /// The greatest saving first.
    pub findings: Vec<Total>,
    /// For each file that could not be read, why.
    pub skipped: Vec<String>,
    #[serde(skip)]
    positions: HashMap<(String, Option<String>), usize>,
}

/// One kind of cost in one program, over all jobs.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Total {
    /// As in a finding.
    pub kind: String,
    /// As in a finding.
    pub program: Option<String>,
    /// How many jobs have it.
    pub jobs: u64,
    /// `None` unless every one of them counted it.
    pub count: Option<u64>,
    /// Summed time.
    pub seconds: f64,
    /// `None` if no job claims a saving.
    pub likely_saving_seconds: Option<f64>,
    /// Without any job's own command line.
    pub remedy: Option<String>,
    /// That of the job in which it cost the most.
    pub advice: String,
    /// That job's report.
    pub worst: String,
    #[serde(skip)]
    worst_seconds: f64,
    /// The number of the last job that had it.
    #[serde(skip)]
    last_job: u64,
}

impl Ranking {
    /// Reads each file, and each `.json` file in or below each directory, once.
    ///
    /// Fails only if one of `paths` is not there.
    pub fn of(paths: &[PathBuf]) -> Result<Self, Error> {
        let mut ranking = Self {
            schema: 1,
            jobs: 0,
            seconds: 0.0,
            time: BTreeMap::new(),
            findings: Vec::new(),
            skipped: Vec::new(),
            positions: HashMap::new(),
        };
        let mut files = Vec::new();
        for path in paths {
            match path.metadata().context(format_args!("cannot read {}", path.display()))?.is_dir()
            {
                true => ranking.search(path, 0, &mut files),
                false => files.push(path.clone()),
            }
        }
        let files =
            files.into_iter().map(|file| (file.canonicalize().unwrap_or(file.clone()), file));
        for file in BTreeMap::from_iter(files).into_values() {
            match Saved::read(&file) {
                Ok(saved) => ranking.add(saved, &file),
                Err(error) => ranking.skipped.push(error.to_string()),
            }
        }
        let rank = |total: &Total| [total.likely_saving_seconds.unwrap_or(0.0), total.seconds];
        ranking
            .findings
            .sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));
        Ok(ranking)
    }

    /// Links to directories are not followed, and what is no regular file is not opened.
    fn search(&mut self, directory: &Path, depth: usize, files: &mut Vec<PathBuf>) {
        let entries = match std::fs::read_dir(directory) {
            Ok(_) if depth > DEEPEST_DIRECTORY => {
                Err(format!("it is over {DEEPEST_DIRECTORY} directories deep"))
            }
            entries => entries.map_err(|error| error.to_string()),
        };
        let entries = match entries.context(format_args!("cannot read {}", directory.display())) {
            Ok(entries) => entries,
            Err(error) => return self.skipped.push(error.to_string()),
        };
        for entry in entries.flatten() {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.search(&path, depth + 1, files);
            } else if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"))
                && path.is_file()
            {
                files.push(path);
            }
        }
    }

    fn add(&mut self, saved: Saved, file: &Path) {
        self.jobs += 1;
        self.seconds += saved.seconds;
        match saved.time {
            Some(shares) => shares
                .iter()
                .for_each(|share| *self.time.entry(share.kind).or_default() += share.seconds),
            None => *self.time.entry(TimeKind::Unexplained).or_default() += saved.seconds,
        }
        for SavedFinding { kind, program, count, seconds, likely_saving_seconds, remedy, advice } in
            saved.findings
        {
            let mut key = (kind, program);
            if self.findings.len() >= MOST_CAUSES && !self.positions.contains_key(&key) {
                key.1 = Some(OTHERS.into());
            }
            let position = *self.positions.entry(key).or_insert_with_key(|(kind, program)| {
                self.findings.push(Total {
                    kind: kind.clone(),
                    program: program.clone(),
                    count: Some(0),
                    ..Total::default()
                });
                self.findings.len() - 1
            });
            let total = &mut self.findings[position];
            let seconds = seconds.unwrap_or(0.0);
            total.jobs += u64::from(std::mem::replace(&mut total.last_job, self.jobs) != self.jobs);
            total.count = total.count.zip(count).map(|(so_far, more)| so_far.saturating_add(more));
            total.seconds += seconds;
            if let Some(saving) = likely_saving_seconds {
                *total.likely_saving_seconds.get_or_insert(0.0) += saving;
            }
            if seconds >= total.worst_seconds {
                total.worst_seconds = seconds;
                total.worst = file.display().to_string();
                total.remedy = remedy.and_then(|remedy| without_job(&total.kind, remedy));
                total.advice = advice;
            }
        }
    }
}

/// A job's words mean nothing to the other jobs, and a report may have all of them, secrets too.
fn without_job(kind: &str, remedy: String) -> Option<String> {
    match remedy.split_once(" -- ") {
        Some(_) if kind == crate::costs::setup::KIND => {
            Some("unladen run --scratch DIR --setup SHELL --key-file PATH -- COMMAND".into())
        }
        Some((plan, _)) if plan.contains("unladen run ") => Some(format!("{plan} -- COMMAND")),
        _ if kind == crate::costs::wrapper::KIND
            && !remedy.starts_with("sudo unladen rootwrap ") =>
        {
            None
        }
        _ => Some(remedy),
    }
}
