//! What each process of a job did, and when.

use std::collections::HashMap;
use std::ops::Range;

use crate::event::ProcessId;
use crate::program::Program;
use crate::time::{ByKind, TimeKind};

const MOST_ROWS: usize = 250_000;
const MOST_SPANS: usize = 750_000;
const MOST_LINE_BYTES: usize = 12 << 20;

/// Times are in seconds since the start of the job.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// The job's time in equal columns, and what each went to.
    pub columns: Vec<ByKind>,
    /// The length of a column.
    pub column_seconds: f64,
    /// The different command lines. This and the rest are kept only if they were asked for.
    pub commands: Vec<Command>,
    /// One for each program that each process ran, in the order of their starts.
    pub rows: Vec<Row>,
    /// From when the job had too many rows or spans for more to be kept.
    pub incomplete_from: Option<f64>,
}

/// A command line.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Command {
    /// The program's name, or its script's.
    pub program: String,
    /// That and its subcommand, or if whole lines were asked for, its words.
    pub line: String,
}

/// The time that one process spent in one program.
#[derive(Clone, Debug)]
pub struct Row {
    /// The process's id.
    pub process: i32,
    /// Its parent's id, or 0 if that is no part of the job.
    pub parent: i32,
    /// A position in [`Timeline::commands`].
    pub command: usize,
    /// When it was forked, or executed the program.
    pub start: f64,
    /// When it ended, or executed another.
    pub end: f64,
    /// Its share of the job's wall-clock time.
    pub seconds: f64,
    /// In order, and never overlapping. Between them it waited for the rest of the job.
    pub spans: Vec<Span>,
}

/// A stretch of one kind of time.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// When it began.
    pub start: f64,
    /// When it ended.
    pub end: f64,
    /// What it went to.
    pub kind: TimeKind,
}

/// A timeline in the making.
#[derive(Default)]
pub(crate) struct Drawing {
    timeline: Timeline,
    has_whole_lines: bool,
    positions: HashMap<Command, usize>,
    /// The row of each living process, and whether it has yet to execute anything.
    living: HashMap<ProcessId, (usize, bool)>,
    spans: usize,
    line_bytes: usize,
}

impl Drawing {
    pub fn new(has_whole_lines: bool) -> Self {
        let mut drawing = Self { has_whole_lines, ..Self::default() };
        drawing.command(&Program::named(b""));
        drawing
    }

    pub fn start(&mut self, process: ProcessId, parent: ProcessId, time: f64) {
        let command =
            self.living.get(&parent).map_or(0, |&(row, _)| self.timeline.rows[row].command);
        self.add_row(process, parent, command, time, true);
    }

    pub fn execute(&mut self, process: ProcessId, program: &Program, time: f64) {
        let Some((row, is_fork)) = self.living.remove(&process) else { return };
        let command = self.command(program);
        let old = &mut self.timeline.rows[row];
        // The moment between a fork and its exec is not worth a row.
        if is_fork && old.spans.is_empty() {
            old.command = command;
            self.living.insert(process, (row, false));
        } else {
            old.end = old.end.max(time);
            let parent = old.parent;
            let start = old.end;
            self.add_row(process, parent, command, start, false);
        }
    }

    pub fn exit(&mut self, process: ProcessId, time: f64) {
        if let Some((row, _)) = self.living.remove(&process) {
            let row = &mut self.timeline.rows[row];
            row.end = row.end.max(time);
        }
    }

    /// Of several threads in one interval, the first one shows.
    pub fn spend(&mut self, process: ProcessId, interval: &Range<f64>, kind: TimeKind, share: f64) {
        let Some(&(row, _)) = self.living.get(&process) else { return };
        let row = &mut self.timeline.rows[row];
        row.seconds += share;
        let start = interval.start.max(row.end);
        let end = interval.end;
        match row.spans.last_mut() {
            _ if start >= end => return,
            Some(last) if last.kind == kind && last.end == start => last.end = end,
            _ if self.spans >= MOST_SPANS => _ = self.timeline.incomplete_from.get_or_insert(start),
            _ => {
                // Most rows have one at most.
                row.spans.reserve_exact(usize::from(row.spans.is_empty()));
                row.spans.push(Span { start, end, kind });
                self.spans += 1;
            }
        }
        row.end = end;
    }

    pub fn finish(mut self) -> Timeline {
        self.timeline
            .rows
            .sort_unstable_by(|a, b| a.start.total_cmp(&b.start).then(a.end.total_cmp(&b.end)));
        self.timeline
    }

    fn command(&mut self, program: &Program) -> usize {
        let has_room = self.line_bytes < MOST_LINE_BYTES;
        let line =
            if self.has_whole_lines && has_room { program.whole_line() } else { program.label() };
        let command = Command { program: program.name.clone(), line };
        *self.positions.entry(command).or_insert_with_key(|command| {
            self.line_bytes += command.line.len();
            self.timeline.commands.push(command.clone());
            self.timeline.commands.len() - 1
        })
    }

    fn add_row(
        &mut self,
        process: ProcessId,
        parent: ProcessId,
        command: usize,
        start: f64,
        is_fork: bool,
    ) {
        let rows = &mut self.timeline.rows;
        if rows.len() >= MOST_ROWS {
            self.timeline.incomplete_from.get_or_insert(start);
            return;
        }
        self.living.insert(process, (rows.len(), is_fork));
        rows.push(Row {
            process,
            parent,
            command,
            start,
            end: start,
            seconds: 0.0,
            spans: Vec::new(),
        });
    }
}
