//! What each process of a job did, and when.

use serde::{Deserialize, Serialize};

use crate::finding::Kind;

const MOST_ROWS: usize = 250_000;
const MOST_SPANS: usize = 750_000;
const MOST_LINE_BYTES: usize = 24 << 20;

/// The processes of a job. Times are in seconds since its start, and include the cost of tracing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// Each execution of a program.
    pub commands: Vec<Command>,
    /// A process has one row from its fork, and another for each program that it executes.
    pub rows: Vec<Row>,
    /// From when the job had too many rows or spans for more to be kept.
    pub incomplete_from: Option<f64>,
    #[serde(skip)]
    spans: usize,
    #[serde(skip)]
    line_bytes: usize,
}

/// One execution of a program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// The program's name, or its script's.
    pub program: String,
    /// Its words, quoted for a shell. A long line is cut, and in a very large job it is empty.
    pub line: String,
}

/// The time that one process spent in one program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    /// The process's id.
    pub process: i32,
    /// Its parent's id, or 0 for the job's first process.
    pub parent: i32,
    /// A position in [`Timeline::commands`].
    pub command: usize,
    /// When it was forked, or executed the program.
    pub start: f64,
    /// When it ended, or executed another.
    pub end: f64,
    /// In order, and never overlapping. Between them it waited for its children.
    pub spans: Vec<Span>,
}

/// A stretch of work, or of one cost.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    /// When it began.
    pub start: f64,
    /// When it ended.
    pub end: f64,
    /// `None` for the process's own work.
    pub cost: Option<Kind>,
}

impl Timeline {
    pub(crate) fn add_command(&mut self, mut command: Command) -> Option<usize> {
        self.line_bytes += command.line.len() + command.program.len();
        if self.line_bytes > MOST_LINE_BYTES {
            command.line = String::new();
        }
        (self.rows.len() < MOST_ROWS).then(|| {
            self.commands.push(command);
            self.commands.len() - 1
        })
    }

    pub(crate) fn add_row(
        &mut self,
        process: i32,
        parent: i32,
        command: Option<usize>,
        start: f64,
    ) -> Option<usize> {
        let Some(command) = command.filter(|_| self.rows.len() < MOST_ROWS) else {
            self.incomplete_from.get_or_insert(start);
            return None;
        };
        self.rows.push(Row { process, parent, command, start, end: start, spans: Vec::new() });
        Some(self.rows.len() - 1)
    }

    /// Spans must come in the order of their starts. Where threads overlap, the first one shows.
    pub(crate) fn add_span(&mut self, row: usize, mut span: Span) {
        let spans = &mut self.rows[row].spans;
        span.start = span.start.max(spans.last().map_or(0.0, |last| last.end));
        if self.spans >= MOST_SPANS {
            self.incomplete_from.get_or_insert(span.start);
        } else if span.start < span.end {
            // Most rows have one.
            spans.reserve_exact(usize::from(spans.is_empty()));
            spans.push(span);
            self.spans += 1;
        }
    }
}
