//! What happened in one stretch of a job. Records refer to each other by position.

use std::ops::Range;

use super::wrappers::Wrapping;
use crate::event::{ProcessId, Program};

pub(super) type Interval = Range<f64>;

const MOST_RECORDS: usize = 60_000;
const MOST_COMMAND_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Period {
    pub lives: Vec<Life>,
    pub images: Vec<Image>,
    pub stints: Vec<Stint>,
    pub costs: Vec<Cost>,
    /// When a stint had children, and so is taken to have waited for them.
    pub waits: Vec<(usize, Interval)>,
    pub command_bytes: usize,
}

impl Period {
    /// The stints that were `carried` over do not count, or a wide job would never get ahead.
    pub fn is_full(&self, carried: usize) -> bool {
        self.stints.len() + self.costs.len() + self.waits.len() > MOST_RECORDS + 2 * carried
            || self.command_bytes > MOST_COMMAND_BYTES
    }

    /// Continues a stint of the `past` period. Its words are dropped, so it wraps nothing more.
    pub fn carry_over(&mut self, past: &Self, stint: usize, span: Interval) {
        let &Stint { life, image, row, .. } = &past.stints[stint];
        let Life { id, parent, .. } = past.lives[life];
        let Image { ref name, command, asked_limit, .. } = past.images[image];
        let life = self.lives.len();
        let image = self.images.len();
        self.lives.push(Life { id, parent, span: span.clone(), busy: None });
        self.images.push(Image {
            program: Program::default(),
            name: name.clone(),
            parent: None,
            life,
            span: span.clone(),
            wrapping: Wrapping::default(),
            asked_limit,
            command,
        });
        self.stints.push(Stint { life, image, span, stops: 0, row });
    }
}

/// A process.
pub(super) struct Life {
    pub id: ProcessId,
    pub parent: ProcessId,
    pub span: Interval,
    /// `None` where the kernel does not say.
    pub busy: Option<f64>,
}

/// One execution of a program. Its forks share it until they execute another.
pub(super) struct Image {
    pub program: Program,
    pub name: String,
    /// The image that executed this one.
    pub parent: Option<usize>,
    pub life: usize,
    pub span: Interval,
    pub wrapping: Wrapping,
    /// In any of its forks, as in a shell's `$(ulimit -n)`.
    pub asked_limit: bool,
    /// Its place among the timeline's commands.
    pub command: Option<usize>,
}

/// The time that one process spends in one image.
pub(super) struct Stint {
    pub life: usize,
    pub image: usize,
    pub span: Interval,
    /// The tracer's stops that no cost has been corrected for.
    pub stops: u32,
    /// Its place in the timeline.
    pub row: Option<usize>,
}

/// One sweep, flush or dump, or a piece of a wrapper's time.
pub(super) struct Cost {
    pub stint: usize,
    pub cause: usize,
    pub span: Interval,
    /// The seconds that a remedy takes away, in a run that is not traced.
    pub removable: f64,
}

pub(super) fn length(span: &Interval) -> f64 {
    (span.end - span.start).max(0.0)
}
