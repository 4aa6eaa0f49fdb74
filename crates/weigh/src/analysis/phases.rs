//! The course of a job: what its time went to from moment to moment, and its phases.
//!
//! The programs of a job form a tree of steps, without the shells and launchers between them. The
//! phases are the steps at the first level of that tree where there is more than one to speak of.

use std::collections::HashMap;
use std::ops::Range;

use crate::event::ProcessId;
use crate::program::Program;
use crate::time::{ByKind, Phase, TimeKind, main_kind};

/// Time is cut into between half this many columns and this many.
const MOST_COLUMNS: usize = 512;
const MOST_STEPS: usize = 5000;
const DEEPEST_STEP: usize = 6;
/// A shorter part of the job joins the phase before it.
const SHORTEST_PHASE: f64 = 0.03;
/// A step with this part of its parent's time is all that the parent does.
const NEARLY_ALL: f64 = 0.97;

/// A step with this part of another's time, in the other's phase, runs beside it.
const SIDE_BY_SIDE: f64 = 0.3;

const LAUNCHERS: [&str; 15] = [
    "chroot",
    "env",
    "ionice",
    "nice",
    "nohup",
    "runc",
    "runc:[2:INIT]",
    "setpriv",
    "setsid",
    "stdbuf",
    "sudo",
    "taskset",
    "time",
    "timeout",
    "unshare",
];

/// The job itself.
const TOP: usize = 0;

#[derive(Default)]
struct Step {
    parent: usize,
    label: String,
    /// It is there to run others, as a script is.
    is_driver: bool,
    /// How many of the processes that began it are alive. With none, what is left is a daemon.
    alive: u32,
}

#[derive(Clone, Default)]
struct Column {
    kinds: ByKind,
    steps: HashMap<usize, f64>,
}

pub(super) struct Course {
    steps: Vec<Step>,
    positions: HashMap<(usize, String), usize>,
    /// The steps that each living process began.
    begun: HashMap<ProcessId, Vec<usize>>,
    columns: Vec<Column>,
    column_seconds: f64,
}

impl Course {
    /// `name` is that of the job.
    pub fn new(name: String) -> Self {
        let top = Step { parent: TOP, label: name, is_driver: true, alive: 1 };
        Self {
            steps: vec![top],
            positions: HashMap::new(),
            begun: HashMap::new(),
            columns: Vec::new(),
            column_seconds: 1e-5,
        }
    }

    /// The step of a `program` that `process` has executed in the step `parent`.
    pub fn begin(&mut self, process: ProcessId, parent: usize, program: &Program) -> usize {
        let step = self.step(parent, program);
        let begun = self.begun.entry(process).or_default();
        if step != parent && !begun.contains(&step) {
            begun.push(step);
            self.steps[step].alive += 1;
        }
        step
    }

    pub fn exit(&mut self, process: ProcessId) {
        self.begun
            .remove(&process)
            .into_iter()
            .flatten()
            .for_each(|step| self.steps[step].alive -= 1);
    }

    fn step(&mut self, parent: usize, program: &Program) -> usize {
        let is_passage = program.is_bare_shell() || LAUNCHERS.contains(&&*program.name);
        if is_passage || self.path(parent).count() >= DEEPEST_STEP {
            return parent;
        }
        let key = (parent, program.label());
        if self.steps.len() >= MOST_STEPS || (parent != TOP && self.steps[parent].label == key.1) {
            return self.positions.get(&key).copied().unwrap_or(parent);
        }
        *self.positions.entry(key).or_insert_with_key(|(_, label)| {
            let is_driver = parent == TOP || program.script.is_some();
            self.steps.push(Step { parent, label: label.clone(), is_driver, alive: 0 });
            self.steps.len() - 1
        })
    }

    /// `step` and those above it, but for the top.
    fn path(&self, step: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(step), |&step| Some(self.steps[step].parent))
            .take_while(|&step| step != TOP)
    }

    /// Spreads `seconds` over `interval`.
    pub fn add(&mut self, interval: &Range<f64>, step: usize, kind: TimeKind, seconds: f64) {
        // A daemon works for whichever step is under way, and leads only if no other does anything.
        let weight =
            if self.path(step).all(|step| self.steps[step].alive > 0) { 1.0 } else { 0.001 };
        while interval.end >= self.column_seconds * MOST_COLUMNS as f64 {
            self.columns = self.columns.chunks(2).map(merged).collect();
            self.column_seconds *= 2.0;
        }
        let [first, last] =
            [interval.start, interval.end].map(|time| (time / self.column_seconds) as usize);
        self.columns.resize(self.columns.len().max(last + 1), Column::default());
        for position in first..=last {
            let left = position as f64 * self.column_seconds;
            let inside = interval.end.min(left + self.column_seconds) - interval.start.max(left);
            let part = seconds * inside.max(0.0) / (interval.end - interval.start);
            self.columns[position].kinds[kind as usize] += part;
            *self.columns[position].steps.entry(step).or_default() += part * weight;
        }
    }

    /// The length of a column, and what each went to.
    pub fn columns(&self) -> (f64, Vec<ByKind>) {
        (self.column_seconds, self.columns.iter().map(|column| column.kinds).collect())
    }

    pub fn phases(&self, job_seconds: f64) -> Vec<Phase> {
        let level = self.level();
        let leaders =
            Vec::from_iter(self.columns.iter().map(|column| self.leader(&column.steps, level)));
        let shortest = (self.columns.len() as f64 * SHORTEST_PHASE).ceil() as usize;
        // Short runs gather, since together they can be a phase in which steps take turns.
        let mut stretches: Vec<(Range<usize>, bool)> = Vec::new();
        for run in leaders.chunk_by(|a, b| a == b) {
            let start = stretches.last().map_or(0, |(last, _)| last.end);
            let is_short = run.len() < shortest;
            match stretches.last_mut() {
                Some((last, true)) if is_short => last.end += run.len(),
                _ => stretches.push((start..start + run.len(), is_short)),
            }
        }
        let mut phases: Vec<(usize, Range<usize>)> = Vec::new();
        for (stretch, _) in stretches {
            let leader = self.leader(&merged(&self.columns[stretch.clone()]).steps, level);
            match phases.last_mut() {
                Some((step, last)) if last.len() < shortest => {
                    (*step, last.end) = (leader, stretch.end)
                }
                Some((step, last))
                    if stretch.len() < shortest
                        || self.shares(*step, leader, last, level)
                        || self.shares(*step, leader, &stretch, level) =>
                {
                    last.end = stretch.end
                }
                _ => phases.push((leader, stretch)),
            }
        }
        let time = |column: usize| (column as f64 * self.column_seconds).min(job_seconds);
        let phase = |(step, columns): (usize, Range<usize>)| Phase {
            name: self.steps[step].label.clone(),
            start: time(columns.start),
            seconds: time(columns.end) - time(columns.start),
            kind: main_kind(&merged(&self.columns[columns]).kinds),
        };
        phases.into_iter().map(phase).collect()
    }

    /// The step whose children are the phases.
    fn level(&self) -> usize {
        let mut totals = vec![0.0; self.steps.len()];
        for (step, seconds) in merged(&self.columns).steps {
            self.path(step).chain([TOP]).for_each(|step| totals[step] += seconds);
        }
        let mut level = TOP;
        // A step comes after its parent.
        for (position, step) in self.steps.iter().enumerate().skip(1) {
            if step.parent == level
                && step.is_driver
                && totals[position] >= totals[level] * NEARLY_ALL
            {
                level = position;
            }
        }
        level
    }

    /// Whether two steps are one, or ran side by side in these columns, as in a pipeline.
    fn shares(&self, one: usize, other: usize, columns: &Range<usize>, level: usize) -> bool {
        let totals = self.totals(&merged(&self.columns[columns.clone()]).steps, level);
        let [one, other] = [one, other].map(|step| totals.get(&step).copied().unwrap_or(0.0));
        one.min(other) >= one.max(other) * SIDE_BY_SIDE
    }

    fn leader(&self, times: &HashMap<usize, f64>, level: usize) -> usize {
        let totals = self.totals(times, level).into_iter();
        totals.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(level, |(step, _)| step)
    }

    /// These `times` by the steps just below `level`. What is under none of them is its own.
    fn totals(&self, times: &HashMap<usize, f64>, level: usize) -> HashMap<usize, f64> {
        let mut totals = HashMap::new();
        for (&step, seconds) in times {
            let below = self.path(step).find(|&step| self.steps[step].parent == level);
            *totals.entry(below.unwrap_or(level)).or_default() += seconds;
        }
        totals
    }
}

fn merged(columns: &[Column]) -> Column {
    let mut sum = Column::default();
    for column in columns {
        sum.kinds.iter_mut().zip(column.kinds).for_each(|(total, seconds)| *total += seconds);
        column
            .steps
            .iter()
            .for_each(|(step, seconds)| *sum.steps.entry(*step).or_default() += seconds);
    }
    sum
}
