//! Keeping track of the living processes, and noting what they do in the present period.

use std::collections::HashMap;

use super::flushes::Flushes;
use super::period::{Cost, Image, Interval, Life, Period, Stint};
use super::settle::settle;
use super::sweeps::{Run, Sweeper};
use super::tally::{Nature, Tally, mention};
use super::wrappers::{self, Wrapping};
use crate::event::{Calibration, Deed, Event, FlushTarget, ProcessId, Program};

/// A sweep that has met no sentinel for this long is over.
const SWEEP_SILENCE: f64 = 1.0;

/// The end of what has not ended.
const OPEN: f64 = f64::INFINITY;

pub(crate) struct Recorder {
    calibration: Calibration,
    keeps_timeline: bool,
    /// When the first program was executed.
    origin: Option<f64>,
    latest: f64,
    living: HashMap<ProcessId, Process>,
    period: Period,
    /// How many of the period's stints were under way when it began.
    carried: usize,
    flushes: Flushes,
    tally: Tally,
}

#[derive(Default)]
struct Process {
    /// Unlike its id, this is never reused.
    serial: u64,
    parent: (ProcessId, u64),
    stint: usize,
    children: u32,
    waiting_since: f64,
    /// By thread.
    runs: HashMap<ProcessId, Run>,
}

struct Payment {
    span: Interval,
    count: u64,
    seconds: f64,
    removable: f64,
}

impl Recorder {
    pub fn new(calibration: Calibration, keeps_timeline: bool) -> Self {
        Self {
            calibration,
            keeps_timeline,
            origin: None,
            latest: 0.0,
            living: HashMap::new(),
            period: Period::default(),
            carried: 0,
            flushes: Flushes::default(),
            tally: Tally::default(),
        }
    }

    /// Whether it is time to [settle](Self::settle).
    pub fn is_full(&self) -> bool {
        self.period.is_full(self.carried)
    }

    /// The job starts with the first program executed, and earlier events are ignored.
    pub fn record(&mut self, Event { time, process: id, deed }: Event) {
        self.latest = self.latest.max(time);
        match deed {
            Deed::WasForked { parent } if self.origin.is_some() => self.forked(id, parent),
            Deed::Executed(program) => self.executed(id, program),
            Deed::Exited { by_signal } => self.exited(id, by_signal),
            deed => self.did(id, deed, time),
        }
    }

    /// Adds the period to the tally, and starts another with the processes that still live.
    pub fn settle(&mut self, time: f64) {
        self.latest = self.latest.max(time);
        let silent_since = self.latest - SWEEP_SILENCE;
        let ids: Vec<_> = self.living.keys().copied().collect();
        for &id in &ids {
            self.finish_sweeps(id, false, |run| run.latest_time() < silent_since);
            self.end_life(id);
        }
        let mut past = std::mem::take(&mut self.period);
        let origin = self.origin.filter(|_| self.keeps_timeline);
        settle(&mut past, &mut self.tally, &self.calibration, origin);
        for (position, process) in self.living.values_mut().enumerate() {
            self.period.carry_over(&past, process.stint, self.latest..OPEN);
            (process.stint, process.waiting_since) = (position, self.latest);
        }
        self.carried = self.living.len();
    }

    pub fn finish(mut self, time: f64) -> Tally {
        let silent_since = time - SWEEP_SILENCE;
        for id in self.living.keys().copied().collect::<Vec<_>>() {
            self.finish_sweeps(id, true, |run| run.latest_time() >= silent_since);
        }
        self.settle(time);
        self.tally.seconds = self.origin.map_or(0.0, |origin| self.latest - origin);
        self.tally
    }

    fn forked(&mut self, id: ProcessId, parent_id: ProcessId) {
        self.exited(id, true);
        let mut child = Process::default();
        let mut image = None;
        if let Some(parent) = self.living.get_mut(&parent_id) {
            if parent.children == 0 {
                parent.waiting_since = self.latest;
            }
            parent.children += 1;
            child.parent = (parent_id, parent.serial);
            image = Some(self.period.stints[parent.stint].image);
        }
        let life = self.period.lives.len();
        self.period.lives.push(Life { id, parent: parent_id, span: self.latest..OPEN, busy: None });
        let image = image.unwrap_or_else(|| self.add_image(Program::default(), None, life));
        self.tally.processes += 1;
        (child.serial, child.stint) = (self.tally.processes, self.add_stint(life, image));
        self.living.insert(id, child);
    }

    fn executed(&mut self, id: ProcessId, program: Program) {
        self.origin.get_or_insert(self.latest);
        if !self.living.contains_key(&id) {
            self.forked(id, 0);
        }
        self.finish_sweeps(id, false, |_| true);
        let Some(&Stint { life, image, .. }) = self.end_stint(id) else { return };
        let image = self.add_image(program, Some(image), life);
        wrappers::link(&mut self.period.images);
        let stint = self.add_stint(life, image);
        if let Some(process) = self.living.get_mut(&id) {
            (process.stint, process.waiting_since) = (stint, self.latest);
        }
    }

    fn exited(&mut self, id: ProcessId, by_signal: bool) {
        self.finish_sweeps(id, by_signal, |_| true);
        self.end_life(id);
        let Some(Process { parent: (parent_id, serial), stint, .. }) = self.living.remove(&id)
        else {
            return;
        };
        let Stint { life, image, .. } = self.period.stints[stint];
        let busy = self.period.lives[life].busy.unwrap_or(0.0);
        wrappers::note_helper(&mut self.period.images, image, busy);
        if let Some(parent) = self.living.get_mut(&parent_id).filter(|p| p.serial == serial) {
            parent.children -= 1;
            if parent.children == 0 {
                self.period.waits.push((parent.stint, parent.waiting_since..self.latest));
            }
        }
    }

    fn did(&mut self, id: ProcessId, deed: Deed, time: f64) {
        let Some(process) = self.living.get_mut(&id) else { return };
        let position = process.stint;
        let stint = &mut self.period.stints[process.stint];
        let name = &self.period.images[stint.image].name;
        match deed {
            Deed::WasBusy { seconds } => {
                *self.period.lives[stint.life].busy.get_or_insert(0.0) += seconds;
            }
            Deed::WasHeld { stops } => stint.stops = stint.stops.saturating_add(stops),
            Deed::WasSignalled { signal } => self.tally.count_signal(name, signal),
            Deed::AskedLimit => self.period.images[stint.image].asked_limit = true,
            Deed::MissedPrivilege => mention(&mut self.tally.missed_privilege, name),
            Deed::FailedToTrace => mention(&mut self.tally.failed_to_trace, name),
            Deed::Probed(probe) => {
                if !process.runs.get_mut(&probe.thread).is_some_and(|run| run.extend(&probe, time))
                    && let Some(run) = process.runs.insert(probe.thread, Run::new(probe, time))
                {
                    self.swept(position, run, false);
                }
            }
            Deed::Flushed { began, target } => self.flushed(position, began..time, &target),
            Deed::DumpedInterfaces { began, stops, is_first } => {
                let seconds = (time - began - f64::from(stops) * self.calibration.stop).max(0.0);
                let paid = Payment {
                    span: began..time,
                    count: is_first.into(),
                    seconds,
                    removable: seconds,
                };
                self.add_cost(position, Nature::InterfaceDump, paid);
            }
            Deed::WasForked { .. } | Deed::Executed(_) | Deed::Exited { .. } => {}
        }
    }

    fn flushed(&mut self, stint: usize, span: Interval, target: &FlushTarget) {
        let seconds = (span.end - span.start - self.calibration.stop).max(0.0);
        let split = self.flushes.split(target, seconds);
        let paid = Payment { span, count: 1, seconds, removable: split.removable };
        let nature = Nature::Flush {
            directories: Default::default(),
            undeferrable: 0,
            writing_seconds: 0.0,
        };
        if let Nature::Flush { directories, undeferrable, writing_seconds } =
            self.add_cost(stint, nature, paid)
        {
            target.directory.iter().for_each(|directory| directories.add(directory, seconds));
            *undeferrable += u64::from(!target.is_deferrable);
            *writing_seconds += split.writing;
        }
    }

    fn finish_sweeps(&mut self, id: ProcessId, is_interrupted: bool, which: impl Fn(&Run) -> bool) {
        let Some(process) = self.living.get_mut(&id) else { return };
        let runs: Vec<_> = process.runs.extract_if(|_, run| which(run)).collect();
        let stint = process.stint;
        for (_, run) in runs {
            let is_interrupted = is_interrupted && self.latest - run.latest_time() < SWEEP_SILENCE;
            self.swept(stint, run, is_interrupted);
        }
    }

    fn swept(&mut self, stint: usize, run: Run, is_interrupted: bool) {
        let asked_limit = self.period.images[self.period.stints[stint].image].asked_limit;
        let sweeper = Sweeper { asked_limit, is_interrupted };
        let Some(sweep) = run.finish(sweeper, &self.calibration) else { return };
        let bound = sweep.bound;
        let call = sweep.call;
        let is_downward = sweep.is_downward;
        let nature = Nature::Sweep { bound, call, is_downward, descriptors: 0 };
        let paid = Payment {
            span: sweep.span,
            count: 1,
            seconds: sweep.seconds,
            removable: sweep.removable,
        };
        if let Nature::Sweep { descriptors, .. } = self.add_cost(stint, nature, paid) {
            *descriptors += sweep.descriptors;
        }
    }

    /// Returns the nature of the cost's cause, for the caller to add to.
    fn add_cost(&mut self, stint: usize, nature: Nature, paid: Payment) -> &mut Nature {
        let Payment { span, count, seconds, removable } = paid;
        let name = &self.period.images[self.period.stints[stint].image].name;
        let cause = self.tally.position(name, nature);
        self.period.costs.push(Cost { stint, cause, span, removable });
        let cause = &mut self.tally.causes[cause];
        cause.count += count;
        cause.seconds += seconds;
        &mut cause.nature
    }

    fn add_image(&mut self, program: Program, parent: Option<usize>, life: usize) -> usize {
        let bytes = program.words.iter().map(|word| size_of_val(word) + word.len());
        self.period.command_bytes += bytes.sum::<usize>();
        let name = program.name();
        let span = self.latest..OPEN;
        let wrapping = Wrapping::default();
        self.period.images.push(Image {
            program,
            name,
            parent,
            life,
            span,
            wrapping,
            asked_limit: false,
            command: None,
        });
        self.period.images.len() - 1
    }

    fn add_stint(&mut self, life: usize, image: usize) -> usize {
        // One as it starts, and one as it forks, executes or ends.
        let stops = 2;
        self.period.stints.push(Stint { life, image, span: self.latest..OPEN, stops, row: None });
        self.period.stints.len() - 1
    }

    fn end_stint(&mut self, id: ProcessId) -> Option<&Stint> {
        let process = self.living.get(&id)?;
        if process.children > 0 {
            self.period.waits.push((process.stint, process.waiting_since..self.latest));
        }
        let stint = &mut self.period.stints[process.stint];
        stint.span.end = self.latest;
        let image = &mut self.period.images[stint.image];
        if image.life == stint.life {
            image.span.end = self.latest;
        }
        Some(stint)
    }

    fn end_life(&mut self, id: ProcessId) {
        if let Some(&Stint { life, .. }) = self.end_stint(id) {
            self.period.lives[life].span.end = self.latest;
        }
    }
}
