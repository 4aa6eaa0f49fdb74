//! The timeline in the Trace Event Format, which Perfetto opens.
//!
//! Processes take turns on as few tracks as they need, since a track for each would show nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Write};

use serde_json::json;
use unladen_weigh::Weighing;
use unladen_weigh::time::{TimeKind, by_kind};

pub fn write(out: &mut dyn Write, weighing: &Weighing) -> io::Result<()> {
    let timeline = &weighing.timeline;
    let title =
        json!({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": weighing.command}});
    write!(out, "{{\"traceEvents\":[\n{title}")?;
    write_course(out, weighing)?;
    let mut tracks = Tracks::default();
    for row in &timeline.rows {
        let start = microseconds(row.start);
        let end = microseconds(row.end);
        let track = tracks.assign(row.process, start, end);
        let slice = |name: &str, category: &str, start: u64, end: u64| {
            let duration = end.saturating_sub(start);
            json!({"ph": "X", "name": name, "cat": category, "pid": 1, "tid": track, "ts": start, "dur": duration})
        };
        let command = &timeline.commands[row.command];
        let mut process = slice(&command.program, "process", start, end);
        process["args"] =
            json!({"command": command.line, "pid": row.process, "parent": row.parent});
        write!(out, ",\n{process}")?;
        for span in &row.spans {
            write!(
                out,
                ",\n{}",
                slice(span.kind.name(), "time", microseconds(span.start), microseconds(span.end))
            )?;
        }
    }
    if let Some(time) = timeline.incomplete_from {
        let name = "the timeline is incomplete from here";
        write!(
            out,
            ",\n{}",
            json!({"ph": "i", "s": "g", "name": name, "pid": 1, "ts": microseconds(time)})
        )?;
    }
    // Last, because Perfetto stops reading at a key that it does not know.
    writeln!(out, "\n],\"schema\":1}}")
}

/// The phases, and for each kind of time its percentage from moment to moment and its total.
fn write_course(out: &mut dyn Write, weighing: &Weighing) -> io::Result<()> {
    let name =
        |what, name| json!({"ph": "M", "name": what, "pid": 2, "tid": 0, "args": {"name": name}});
    write!(
        out,
        ",\n{},\n{}",
        name("process_name", "Where the time went"),
        name("thread_name", "Phases")
    )?;
    let totals = by_kind(&weighing.time);
    let kinds = || TimeKind::ALL.into_iter().filter(|&kind| totals[kind as usize] > 0.0);
    let mut add = |name: &str, category, start, end, arguments| {
        let [start, end] = [start, end].map(microseconds);
        let slice = json!({"ph": "X", "name": name, "cat": category, "pid": 2, "tid": 0, "ts": start, "dur": end - start, "args": arguments});
        write!(out, ",\n{slice}")
    };
    add(
        "the whole job",
        "job",
        0.0,
        weighing.seconds,
        json!({"time": weighing.time, "cores": weighing.cores}),
    )?;
    for phase in &weighing.phases {
        add(
            &phase.name,
            "phase",
            phase.start,
            phase.start + phase.seconds,
            json!({"mostly": phase.kind}),
        )?;
    }
    let length = weighing.timeline.column_seconds;
    for (position, column) in weighing.timeline.columns.iter().enumerate() {
        let shares =
            kinds().map(|kind| (kind.name(), (100.0 * column[kind as usize] / length).round()));
        let start = microseconds(position as f64 * length);
        write!(
            out,
            ",\n{}",
            json!({"ph": "C", "name": "% in", "pid": 2, "ts": start, "args": BTreeMap::from_iter(shares)})
        )?;
    }
    Ok(())
}

/// Whole ones, so that rounding cannot push a span out of its process.
fn microseconds(seconds: f64) -> u64 {
    (seconds * 1e6) as u64
}

#[derive(Default)]
struct Tracks {
    /// When each track in use comes free, and which process has it.
    busy: BTreeSet<(u64, usize, i32)>,
    free: BTreeSet<usize>,
}

impl Tracks {
    /// To be called in the order of `start`. A process that executes a program keeps its track.
    fn assign(&mut self, process: i32, start: u64, end: u64) -> usize {
        let mut just_left = HashMap::new();
        while let Some(&(_, track, holder)) = self.busy.first().filter(|busy| busy.0 <= start) {
            self.busy.pop_first();
            self.free.insert(track);
            just_left.insert(holder, track);
        }
        let reused = just_left.get(&process).or(self.free.first()).copied();
        let track = reused.unwrap_or(self.busy.len() + 1);
        self.free.remove(&track);
        self.busy.insert((end, track, process));
        track
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tracks_are_shared_but_never_at_once() {
        let mut tracks = Tracks::default();
        let rows = [(10, 0, 100), (11, 1, 5), (12, 2, 6), (12, 6, 20), (13, 7, 9), (14, 8, 9)];
        let assigned = rows.map(|(process, start, end)| tracks.assign(process, start, end));
        assert_eq!(assigned, [1, 2, 3, 3, 2, 4]);
    }
}
