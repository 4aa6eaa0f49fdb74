//! `sweep`: a loop over every possible descriptor.
//!
//! With perf events it is seen in a [`run`] of calls, or in polls of more descriptors than the
//! process has. Without them it is left to [`inference`].

mod inference;
mod run;

use std::collections::{BTreeMap, HashMap};

use unladen_job::{AUTO_LIMITS, KNOWN_SWEEPERS, SMALLEST_TOLD};

use self::inference::Quiet;
use self::run::Run;
use super::{Cost, Job, plan_of};
use crate::analysis::{Follower, Image, Slice};
use crate::event::{Action, CALL_PERIOD, ProcessId, Reach};
use crate::finding::{AtLimit, Cure, Finding};
use crate::tally::Tally;
use crate::time::TimeKind;
use crate::units::{number, seconds};

pub(crate) const KIND: &str = "sweep";

/// The open-files limits of Docker, and of a runtime with `LimitNOFILE=infinity`.
pub(crate) const CONTAINER_LIMITS: [u64; 2] = [1_048_576, 1_073_741_816];

/// Of one image. More are forks that have ended since.
const MOST_LOOPS: usize = 64;

/// What a sweep runs up to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Bound {
    /// A limit that the program asked the kernel for.
    Asked,
    /// A limit that it learnt in some other way.
    Heard,
    /// A number of its own.
    Fixed,
    /// The sweep itself is only inferred.
    Inferred,
    /// And could as well be another loop of cheap calls.
    Guessed,
}

#[derive(Default)]
pub(super) struct Sweeps {
    living: HashMap<u64, Sweeper>,
    programs: Tally<BTreeMap<Bound, Total>>,
    /// How many threads shared the job's time in its latest sample.
    sharers: usize,
}

/// One image, with its forks.
#[derive(Default)]
struct Sweeper {
    has_asked: bool,
    runs: HashMap<ProcessId, Run>,
    quiet: HashMap<ProcessId, Quiet>,
    /// Descriptors polled beyond its table, and its limit.
    polled: Option<(u64, u64)>,
    computing: f64,
    wall_computing: f64,
}

#[derive(Default)]
struct Total {
    call: &'static str,
    way: &'static str,
    /// The highest of any sweep.
    top: u64,
    count: Option<u64>,
    descriptors: f64,
    /// As they were watched.
    seconds: f64,
    wall_seconds: f64,
    calls: f64,
}

impl Sweeps {
    fn total(&mut self, image: &Image, bound: Bound, call: &'static str, top: u64) -> &mut Total {
        let total = self.programs.of(image.name()).entry(bound).or_default();
        total.call = call;
        total.top = total.top.max(top);
        total
    }

    fn end_run(&mut self, image: &Image, run: &Run, has_asked: bool) {
        let Some(whole) = run.finish() else { return };
        let bound = match whole.top {
            // It may have been interrupted, or have capped the limit. Either way a lower one helps.
            _ if has_asked => Bound::Asked,
            // The traditional limit is as likely to be written into the program.
            top if (whole.is_to_limit && top > SMALLEST_TOLD) || top > CONTAINER_LIMITS[0] => {
                Bound::Heard
            }
            _ => Bound::Fixed,
        };
        let sharers = self.sharers.max(1) as f64;
        let total = self.total(image, bound, run.call, whole.top);
        let descriptors = whole.top as f64;
        total.way = if whole.is_downward { ", downward" } else { ", upward" };
        *total.count.get_or_insert(0) += 1;
        total.descriptors += descriptors;
        total.calls += descriptors * whole.calls_per_descriptor;
        total.seconds += descriptors * whole.seconds_per_descriptor;
        total.wall_seconds += descriptors * whole.seconds_per_descriptor / sharers;
    }

    fn end_quiet(&mut self, image: &Image, quiet: &Quiet) {
        if quiet.is_sweep() {
            let is_likely = quiet.is_telling() || KNOWN_SWEEPERS.contains(&image.name());
            let bound = if is_likely { Bound::Inferred } else { Bound::Guessed };
            let total = self.total(image, bound, "", quiet.limit);
            total.seconds += quiet.seconds;
            total.wall_seconds += quiet.wall_seconds;
        }
    }
}

impl Follower for Sweeps {
    fn did(&mut self, image: &Image, time: f64, action: &Action) {
        match *action {
            Action::AskedOpenFilesLimit => {
                self.living.entry(image.id).or_default().has_asked = true
            }
            Action::Called { descriptor: Reach::Many(count), table, .. }
                if count > table.size && table.size > 0 =>
            {
                let polled = self
                    .living
                    .entry(image.id)
                    .or_default()
                    .polled
                    .get_or_insert((0, table.soft_limit));
                polled.0 += count * CALL_PERIOD;
            }
            Action::Called { thread, call, descriptor: Reach::Number(descriptor), table } => {
                let sweeper = self.living.entry(image.id).or_default();
                if sweeper
                    .runs
                    .get_mut(&thread)
                    .is_some_and(|run| run.extend(descriptor, table, time))
                {
                    return;
                }
                let is_crowded = sweeper.runs.len() > MOST_LOOPS;
                let over = sweeper
                    .runs
                    .extract_if(|&id, run| id == thread || (is_crowded && time - run.ended > 1.0));
                let over = Vec::from_iter(over.map(|(_, run)| run));
                sweeper.runs.insert(thread, Run::new(call, descriptor, table, time));
                let has_asked = sweeper.has_asked;
                over.iter().for_each(|run| self.end_run(image, run, has_asked));
            }
            _ => {}
        }
    }

    fn spent(&mut self, slice: &Slice<'_>) {
        self.sharers = slice.sharers;
        if slice.kind != TimeKind::Compute {
            return;
        }
        let sweeper = self.living.entry(slice.image.id).or_default();
        sweeper.computing += slice.thread_seconds();
        sweeper.wall_computing += slice.seconds;
        let thread = slice.thread.thread;
        let Some(files) = slice.files.filter(|_| thread == slice.thread.process) else { return };
        if sweeper.quiet.get_mut(&thread).is_some_and(|quiet| quiet.extend(slice, files)) {
            return;
        }
        let is_crowded = sweeper.quiet.len() > MOST_LOOPS;
        let over = Vec::from_iter(sweeper.quiet.extract_if(|&id, _| id == thread || is_crowded));
        sweeper.quiet.extend(Quiet::new(slice, files).map(|quiet| (thread, quiet)));
        over.iter().for_each(|(_, quiet)| self.end_quiet(slice.image, quiet));
    }

    fn retired(&mut self, image: &Image) {
        let Some(sweeper) = self.living.remove(&image.id) else { return };
        sweeper.runs.values().for_each(|run| self.end_run(image, run, sweeper.has_asked));
        sweeper.quiet.values().for_each(|quiet| self.end_quiet(image, quiet));
        if let Some((descriptors, limit)) = sweeper.polled {
            // What the kernel takes to find that a descriptor is not open, and the program to see that.
            const POLL_SECONDS: f64 = 20e-9;
            let part =
                (descriptors as f64 * POLL_SECONDS / sweeper.computing.max(f64::EPSILON)).min(1.0);
            let total = self.total(
                image,
                if sweeper.has_asked { Bound::Asked } else { Bound::Heard },
                "poll",
                limit,
            );
            total.descriptors += descriptors as f64;
            total.seconds += sweeper.computing * part;
            total.wall_seconds += sweeper.wall_computing * part;
        }
    }
}

impl Cost for Sweeps {
    fn findings(self: Box<Self>, job: &Job<'_>) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (program, mut totals) in self.programs {
            // Where the calls themselves were seen there is no need to guess.
            if job.is_exact || totals.keys().any(|&bound| bound < Bound::Inferred) {
                totals.retain(|&bound, _| bound < Bound::Inferred);
            }
            findings.extend(
                totals.into_iter().map(|(bound, total)| finding(job, &program, bound, &total)),
            );
        }
        findings
    }
}

fn finding(job: &Job<'_>, program: &str, bound: Bound, total: &Total) -> Finding {
    let unwatched =
        (total.seconds - total.calls * job.call_cost.added).max(total.calls * job.call_cost.plain);
    let wall_seconds = unwatched * total.wall_seconds / total.seconds.max(f64::EPSILON);
    let mut finding = job.finding(KIND, program.into(), total.count, unwatched);
    let Total { call, way, top, .. } = *total;
    let each =
        total.count.map(|count| format!(", in {} each time", seconds(unwatched / count as f64)));
    finding.evidence = match bound {
        Bound::Inferred | Bound::Guessed => format!(
            "is busy in the kernel with nothing to show, as in a loop up to its limit of {}",
            number(top)
        ),
        _ => {
            let at_least = if bound == Bound::Fixed { "at least " } else { "" };
            format!(
                "calls {call} on {at_least}{} descriptors{way}{}",
                number(top),
                each.unwrap_or_default()
            )
        }
    };
    if ![Bound::Fixed, Bound::Guessed].contains(&bound) {
        let reach =
            total.count.map_or(top as f64, |count| total.descriptors / count as f64).max(1.0);
        let at = |limit| AtLimit { limit, seconds: unwatched * limit as f64 / reach };
        finding.at_limits.extend(CONTAINER_LIMITS.map(at));
    }
    let is_known = KNOWN_SWEEPERS.contains(&program);
    let can_be_named = program == program.trim() && !program.contains([',', '(', '\u{fffd}']);
    let short_sweeps = match bound {
        _ if is_known => {
            Some("tells this program a small limit when it asks, and leaves the real one")
        }
        // Not knowing that it asks, a lower limit is the surer cure, if that removes nearly as much.
        Bound::Inferred | Bound::Guessed if top >= 10 * AUTO_LIMITS.soft => None,
        Bound::Asked | Bound::Inferred | Bound::Guessed if can_be_named => Some(
            "tells every program of this name a limit of 1,024, so check that none sizes itself by it",
        ),
        _ => None,
    };
    let cures = [
        short_sweeps.map(|advice| (Cure::ShortSweeps(program.into()), SMALLEST_TOLD, advice)),
        Some((
            Cure::LowerLimits,
            AUTO_LIMITS.soft,
            "lowers the open-files limit for the whole job",
        )),
    ];
    let mut useful =
        cures.into_iter().flatten().filter(|(_, left, _)| bound != Bound::Fixed && top > *left);
    match useful
        .find_map(|(cure, left, advice)| Some((job.under(&plan_of([&cure]))?, cure, left, advice)))
    {
        Some((line, _, _, advice)) if bound == Bound::Guessed => {
            finding.remedy = Some(line);
            finding.advice =
                format!("this is a guess, which unladen compare or root can check; it {advice}");
        }
        Some((line, cure, left, advice)) => {
            let saving = wall_seconds * (1.0 - left as f64 / top as f64);
            finding.remedy = Some(line);
            finding.advice = advice.into();
            finding.likely_saving_seconds = Some(saving);
            finding.cure = Some((cure, saving));
        }
        None => {
            finding.advice =
                "only its author can make it cheaper here, with close_range(3, ~0U, 0)".into()
        }
    }
    finding
}
