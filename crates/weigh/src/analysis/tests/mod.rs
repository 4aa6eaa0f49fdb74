//! The analysis, on streams of events that no tracer made.

mod flushes;
mod streams;
mod sweeps;
mod wrappers;

use super::{Recorder, Tally};
use crate::event::{Calibration, Deed, Event, FlushTarget, ProcessId, Program};

#[derive(Default)]
struct Stream {
    events: Vec<Event>,
    calibration: Calibration,
}

/// An `@` marks the word that is a script.
fn program(line: &str) -> Program {
    let words: Vec<Vec<u8>> = line.split(' ').map(|word| word.replace('@', "").into()).collect();
    let directory = if words[0].contains(&b'/') { "" } else { "/bin/" };
    let path = [directory.as_bytes(), &words[0]].concat();
    Program {
        script: line.split(' ').position(|word| word.starts_with('@')),
        executable: path.clone(),
        path,
        words,
        is_cut_short: false,
    }
}

fn file_in(directory: &str, bytes: u64) -> FlushTarget {
    FlushTarget {
        directory: Some(directory.into()),
        file: Some(((1, 1), bytes)),
        is_deferrable: true,
    }
}

impl Stream {
    /// A job whose process 1 runs `line` from 0 to `end`.
    fn of(line: &str, end: f64) -> Self {
        let mut stream = Self::default();
        stream.exec(0.0, 1, line).at(end, 1, Deed::Exited { by_signal: false });
        stream
    }

    fn at(&mut self, time: f64, process: ProcessId, deed: Deed) -> &mut Self {
        self.events.push(Event { time, process, deed });
        self
    }

    fn exec(&mut self, time: f64, process: ProcessId, line: &str) -> &mut Self {
        self.at(time, process, Deed::Executed(program(line)))
    }

    fn fork(&mut self, parent: ProcessId, child: ProcessId, start: f64, end: f64) -> &mut Self {
        self.at(start, child, Deed::WasForked { parent });
        self.at(end, child, Deed::Exited { by_signal: false })
    }

    fn spawn(
        &mut self,
        parent: ProcessId,
        child: ProcessId,
        line: &str,
        start: f64,
        end: f64,
    ) -> &mut Self {
        self.fork(parent, child, start, end).exec(start, child, line)
    }

    fn flush(&mut self, process: ProcessId, began: f64, end: f64) -> &mut Self {
        self.at(end, process, Deed::Flushed { began, target: file_in("/data", 0) })
    }

    fn tally(&mut self) -> Tally {
        self.events.sort_by(|a, b| a.time.total_cmp(&b.time));
        let mut recorder = Recorder::new(self.calibration, true);
        for event in &self.events {
            recorder.record(event.clone());
            if recorder.is_full() {
                recorder.settle(event.time);
            }
        }
        recorder.finish(self.events.last().map_or(0.0, |event| event.time))
    }

    /// Each cause's kind, program, count, seconds and saving, in alphabetical order.
    fn causes(&mut self) -> Vec<String> {
        let described = self.tally().causes.into_iter().map(|cause| {
            let kind = cause.nature.kind().name();
            let program = cause.program;
            let count = cause.count;
            format!("{kind} {program} {count} {:.2} {:.2}", cause.seconds, cause.saving)
        });
        let mut described: Vec<_> = described.collect();
        described.sort();
        described
    }
}
