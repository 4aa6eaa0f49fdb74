//! One execution of a program, and a stretch of time that it is charged with.

use std::sync::Arc;

use crate::event::{Flush, Observation, OpenFiles, ProcessId};
use crate::program::Program;
use crate::time::TimeKind;

/// A deeper image is taken for the sibling of its parent, so that an endless chain of execs holds
/// no memory.
pub(super) const DEEPEST: usize = 48;

/// A program from its exec on. The processes that it forks share it, until they execute another.
#[derive(Debug, Default)]
pub(crate) struct Image {
    pub id: u64,
    /// The image that executed it.
    pub parent: Option<Arc<Image>>,
    pub program: Program,
    pub process: ProcessId,
    pub started: f64,
    /// Its place among the job's [steps](super::phases).
    pub(super) step: usize,
}

impl Image {
    /// Itself, its parent, and so on.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |image| image.parent.as_deref())
    }

    pub fn name(&self) -> &str {
        &self.program.name
    }
}

/// What one thread did in the time between two samples, or in a part of it.
#[derive(Clone, Copy)]
pub(crate) struct Slice<'a> {
    pub image: &'a Image,
    pub thread: &'a Observation,
    pub kind: TimeKind,
    /// Its share of the job's wall-clock time. Those of all slices add up to that.
    pub seconds: f64,
    /// How many threads shared the time.
    pub sharers: usize,
    /// For a flush, which.
    pub flush: Option<&'a Flush>,
    /// If they were looked at, and this is the thread's first slice in its sample.
    pub files: Option<&'a OpenFiles>,
}

impl Slice<'_> {
    /// The time as the thread itself spent it.
    pub fn thread_seconds(&self) -> f64 {
        self.seconds * self.sharers as f64
    }
}
