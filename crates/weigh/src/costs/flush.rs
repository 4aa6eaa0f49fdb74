//! `flush`: waiting for data to reach a disk.
//!
//! `--flush defer` removes the waiting but not the writing, and cannot touch a synchronous write.
//! `--scratch` removes all of it, but also the data, so it is advised and never put in the plan.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use unladen_job::{Flush, Plan, Scratch, Store};

use super::directories::Directories;
use super::{Cost, Job, plan_of};
use crate::analysis::{Follower, Image, Slice};
use crate::event::{self, Action, Manner};
use crate::finding::{Cure, Finding};
use crate::tally::Tally;
use crate::units::seconds;

pub(crate) const KIND: &str = "flush";

/// The speed at which the final flush is taken to write.
const DISK_BYTES_PER_SECOND: f64 = 1e9;
/// With this much new data a flush is all writing, for as long as a slow disk would take.
const BULK_BYTES: u64 = 8 << 20;
const SLOW_DISK_BYTES_PER_SECOND: f64 = 100e6;
/// No more is taken to be new of a file that is seen for the first time, such as a large database.
const MOST_UNSEEN_BYTES: u64 = 256 << 20;
/// What the supervisor takes to answer a flush.
const DEFERRED_SECONDS: f64 = 15e-6;
/// If defer would leave more of a program's flushes than this, scratch is its cure.
const TOLERABLE_REST: f64 = 0.25;
/// For a smaller part of the job's time, nobody should risk its data.
const WORTH_SCRATCH: f64 = 0.02;

/// Under defer a signal can make a flush fail. So many of them make that likely.
const MANY_SIGNALS: u64 = 5;
/// Where signals cannot be counted, a handler for one of these is taken to be in use.
const TIMER_SIGNALS: [i32; 3] = [libc::SIGALRM, libc::SIGVTALRM, libc::SIGPROF];

const MOST_FILES: usize = 1 << 14;
const MOST_DIRECTORIES: usize = 5;

#[derive(Default)]
pub(super) struct Flushes {
    programs: Tally<Flusher>,
    /// The signals that would have interrupted a call, by program.
    interruptions: Tally<u64>,
    /// The size of each file when it was last seen in a flush, and the writing that is left of it.
    sizes: HashMap<(u64, u64), (u64, f64)>,
}

#[derive(Default)]
struct Flusher {
    count: u64,
    directories: Directories,
    /// For a program whose flushes no sample saw.
    first_directory: Option<PathBuf>,
    is_scattered: bool,
    /// Summed over threads.
    seconds: f64,
    /// These are wall-clock times.
    wall: f64,
    deferrable: f64,
    in_writes: f64,
    in_mappings: f64,
    in_filesystems: f64,
    /// How many threads in turn were seen to flush a whole filesystem, and the last of them.
    filesystem_flushes: u64,
    last_thread: i32,
    handles_signals: bool,
}

impl Flushes {
    /// Whether these `seconds` of a flush go to writing what is new in its file.
    fn is_bulk(&mut self, flush: &event::Flush, seconds: f64) -> bool {
        let Some((identity, bytes)) = flush.file else { return false };
        if self.sizes.len() >= MOST_FILES {
            self.sizes.clear();
        }
        let (known, writing) =
            self.sizes.entry(identity).or_insert((bytes.saturating_sub(MOST_UNSEEN_BYTES), 0.0));
        if let growth @ BULK_BYTES.. = bytes.saturating_sub(std::mem::replace(known, bytes)) {
            *writing = growth as f64 / SLOW_DISK_BYTES_PER_SECOND;
        }
        let is_bulk = *writing > 0.0;
        *writing -= seconds;
        is_bulk
    }
}

impl Follower for Flushes {
    fn did(&mut self, image: &Image, _: f64, action: &Action) {
        match action {
            Action::Flushed { directory } => {
                let flusher = self.programs.of(image.name());
                flusher.count += 1;
                if let Some(directory) = directory {
                    flusher.is_scattered |=
                        flusher.first_directory.get_or_insert_with(|| directory.clone())
                            != directory;
                }
            }
            Action::Signalled { interrupts: true, times, .. } => {
                *self.interruptions.of(image.name()) += times
            }
            _ => {}
        }
    }

    fn spent(&mut self, slice: &Slice<'_>) {
        let Some(flush) = slice.flush else { return };
        let is_bulk = self.is_bulk(flush, slice.thread_seconds());
        let flusher = self.programs.of(slice.image.name());
        flusher.seconds += slice.thread_seconds();
        flusher.wall += slice.seconds;
        flush
            .directory
            .iter()
            .for_each(|path| flusher.directories.add(path, slice.thread_seconds()));
        match flush.manner {
            Manner::Write => flusher.in_writes += slice.seconds,
            Manner::Mapping => flusher.in_mappings += slice.seconds,
            _ if is_bulk || !flush.is_deferrable => {}
            Manner::Filesystem => {
                flusher.in_filesystems += slice.seconds;
                let thread = slice.thread.thread;
                flusher.filesystem_flushes +=
                    u64::from(std::mem::replace(&mut flusher.last_thread, thread) != thread);
            }
            Manner::File => flusher.deferrable += slice.seconds,
        }
        let caught = slice.thread.usage.caught_signals;
        let has_timer = TIMER_SIGNALS.iter().any(|signal| caught >> (signal - 1) & 1 == 1);
        flusher.handles_signals |=
            flush.manner != Manner::Write && (has_timer || flush.delays_signal);
    }
}

impl Flusher {
    /// What defer would save, before the final flush is paid for.
    fn deferral(&self) -> f64 {
        // The final flush does again what one flush of a whole filesystem does.
        let repeats = 1.0 - 1.0 / self.count.max(self.filesystem_flushes).max(1) as f64;
        let waiting = self.deferrable + self.in_filesystems * repeats;
        let answering =
            self.count as f64 * DEFERRED_SECONDS * self.wall / self.seconds.max(f64::EPSILON);
        (waiting - answering).max(0.0)
    }
}

impl Cost for Flushes {
    fn findings(self: Box<Self>, job: &Job<'_>) -> Vec<Finding> {
        let programs = self.programs.into_map();
        // Defer covers every program of the job, so one that it could break rules it out.
        let fragile = programs.iter().find(|(name, flusher)| match job.is_exact {
            true => {
                flusher.count > 0
                    && self.interruptions.get(name).is_some_and(|&count| count >= MANY_SIGNALS)
            }
            false => flusher.handles_signals,
        });
        let fragile = fragile.map(|(name, _)| name.clone());
        let total: f64 = programs.values().map(Flusher::deferral).sum();
        let final_flush = job.unwritten_bytes as f64 / DISK_BYTES_PER_SECOND;
        let kept = if total > final_flush { 1.0 - final_flush / total } else { 0.0 };
        let finding = |(program, flusher): (String, Flusher)| {
            let deferral = flusher.deferral() * kept;
            finding(job, program, flusher, deferral, fragile.as_deref())
        };
        programs.into_iter().map(finding).collect()
    }
}

fn finding(
    job: &Job<'_>,
    program: String,
    flusher: Flusher,
    deferral: f64,
    fragile: Option<&str>,
) -> Finding {
    let count = Some(flusher.count).filter(|&count| count > 0 && flusher.in_writes == 0.0);
    let mut finding = job.finding(KIND, program, count, flusher.seconds);
    finding.evidence = match finding.count {
        _ if flusher.in_writes > flusher.wall / 10.0 => {
            "writes to a file opened with O_DSYNC or O_SYNC".into()
        }
        _ if flusher.in_mappings > flusher.wall / 10.0 => "flushes a mapping with msync".into(),
        Some(count) if flusher.seconds > 0.0 => {
            format!("waits {} for each flush", seconds(flusher.seconds / count as f64))
        }
        Some(_) => "flushes too briefly to be timed".into(),
        None => "waits for flushes".into(),
    };
    let is_worth_a_remedy = flusher.wall >= job.seconds / 1000.0;
    let deferred = (is_worth_a_remedy && fragile.is_none() && deferral > 0.0)
        .then(|| job.under(&plan_of([&Cure::Defer])))
        .flatten();
    finding.cure = deferred.is_some().then_some((Cure::Defer, deferral));
    let scratch = || {
        let is_large = flusher.wall >= job.seconds * WORTH_SCRATCH;
        let directory =
            job.host.lasting_directory(flusher.directories.common().filter(|_| is_large)?)?;
        // A comma would start the option's settings.
        let is_plain = !directory.as_os_str().as_bytes().contains(&b',');
        let mut scratch = Scratch::parse(directory.as_os_str()).ok().filter(|_| is_plain)?;
        // These reach the filesystem under the overlay, so only memory spares them.
        if flusher.in_mappings + flusher.in_writes > flusher.wall * TOLERABLE_REST {
            scratch.store = Store::Memory;
        }
        // The job's results are surely there, so the line must not run as it is.
        let keep =
            if job.directory.starts_with(&directory) { r#" --keep "${RESULT?}""# } else { "" };
        job.under_with(&Plan { scratch: vec![scratch], ..Plan::default() }, keep)
    };
    let is_enough = deferred.is_some()
        && flusher.deferrable + flusher.in_filesystems >= flusher.wall * (1.0 - TOLERABLE_REST);
    let why = fragile
        .filter(|_| deferral > 0.0)
        .map(|name| format!("{name} handles signals, which can make a deferred flush fail; "))
        .unwrap_or_default();
    let (remedy, saving, advice) = if is_worth_a_remedy
        && !is_enough
        && let Some(line) = scratch()
    {
        (
            Some(line),
            flusher.wall,
            "throws away what the job writes there, but for what you name in --keep",
        )
    } else if deferred.is_some() {
        (
            deferred,
            deferral,
            "makes the flushes later, so a crash of the machine before the end can lose the job's data",
        )
    } else if is_worth_a_remedy
        && fragile.is_some()
        && deferral > 0.0
        && let Some(line) = job.under(&Plan { flush: Some(Flush::Drop), ..Plan::default() })
    {
        (Some(line), deferral, "skips every flush, and makes one at the end")
    } else {
        (None, 0.0, "if the data is thrown away, keep it on a tmpfs or under --scratch")
    };
    finding.likely_saving_seconds = remedy.is_some().then_some(saving);
    finding.remedy = remedy;
    finding.advice = why + advice;
    let mut directories = flusher.directories;
    if let Some(directory) = flusher.first_directory.filter(|_| directories.common().is_none()) {
        directories.add(&directory, 0.0);
    }
    finding.directories = directories.summary(MOST_DIRECTORIES);
    // A descriptor may be closed before its record is read, so with several directories none has a count.
    if let [only] = &mut finding.directories[..] {
        only.count = finding.count.filter(|_| !flusher.is_scattered);
    }
    finding
}
