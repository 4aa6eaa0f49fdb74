//! From a stream of events to the division of a job's time. No I/O.
//!
//! It keeps track of which [`Image`] each process runs, has [`divide`] cut the time between samples
//! into [`Slice`]s, and hands both to the `ledger`, the `phases`, the timeline and a [`Follower`].

mod divide;
mod image;
mod ledger;
mod phases;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use self::divide::{Activity, Contention, Flushers, chief_waiter};
pub(crate) use self::image::{Image, Slice};
use self::ledger::Ledger;
use self::phases::Course;
use crate::event::{Action, Event, ProcessId, Sample, State, Wait, What};
use crate::program::Program;
use crate::tally::Tally;
use crate::time::{Phase, TimeKind, TimeShare};
use crate::timeline::{Drawing, Timeline};

/// Events are held for this long, so that [`Contention`] is known for the samples among them.
const WINDOW_SECONDS: f64 = 0.3;
const MOST_HELD: usize = 20_000;

const SETUID_PROGRAMS: [&str; 8] =
    ["sudo", "su", "doas", "pkexec", "newuidmap", "fusermount", "fusermount3", "userhelper"];

/// Something that follows the job, as each kind of cost does.
pub(crate) trait Follower {
    fn executed(&mut self, _image: &Image) {}

    fn did(&mut self, _image: &Image, _time: f64, _action: &Action) {}

    fn spent(&mut self, _slice: &Slice<'_>) {}

    /// Nothing runs `image` any more, and all that it started have been retired before it.
    fn retired(&mut self, _image: &Image) {}
}

pub(crate) struct Analysis<F> {
    cpus: usize,
    held: Vec<Event>,
    /// The time of the last sample that has been divided.
    divided: f64,
    images: HashMap<ProcessId, Arc<Image>>,
    images_made: u64,
    activity: Activity,
    flushers: Flushers,
    ledger: Ledger,
    course: Course,
    drawing: Option<Drawing>,
    counts: Counts,
    follower: F,
}

#[derive(Default)]
pub(crate) struct Counts {
    pub processes: u64,
    pub cpu_seconds: f64,
    pub has_run_setuid: bool,
    pub signals: BTreeMap<i32, u64>,
    pub signalled: Tally<u64>,
}

pub(crate) struct Outcome<F> {
    pub time: Vec<TimeShare>,
    pub phases: Vec<Phase>,
    pub timeline: Timeline,
    pub counts: Counts,
    pub follower: F,
}

impl<F: Follower> Analysis<F> {
    /// `name` is that of the job, which may run on so many `cpus`.
    pub fn new(name: String, cpus: usize, drawing: Option<Drawing>, follower: F) -> Self {
        Self {
            cpus,
            held: Vec::new(),
            divided: 0.0,
            images: HashMap::new(),
            images_made: 0,
            activity: Activity::default(),
            flushers: Flushers::default(),
            ledger: Ledger::default(),
            course: Course::new(name),
            drawing,
            counts: Counts::default(),
            follower,
        }
    }

    pub fn record(&mut self, event: Event) {
        let is_sample = matches!(event.what, What::Sampled(_));
        // A sample starts each window, so that the last can be stretched to the job's end.
        if self.held.len() >= MOST_HELD || (is_sample && event.time - self.divided > WINDOW_SECONDS)
        {
            self.settle();
        }
        self.held.push(event);
    }

    /// The job took `seconds`.
    pub fn finish(mut self, seconds: f64) -> Outcome<F> {
        self.held.iter_mut().for_each(|event| event.time = event.time.min(seconds));
        let mut samples =
            self.held.iter_mut().filter(|event| matches!(event.what, What::Sampled(_)));
        match samples.next_back() {
            Some(last) => last.time = seconds,
            None => self.held.push(Event { time: seconds, what: What::Sampled(Sample::default()) }),
        }
        self.settle();
        for process in Vec::from_iter(self.images.keys().copied()) {
            self.apply(Event { time: seconds, what: What::Exited { process } }, [0.0; 2]);
        }
        let mut timeline = self.drawing.map(Drawing::finish).unwrap_or_default();
        (timeline.column_seconds, timeline.columns) = self.course.columns();
        Outcome {
            time: self.ledger.into_shares(),
            phases: self.course.phases(seconds),
            timeline,
            counts: self.counts,
            follower: self.follower,
        }
    }

    fn settle(&mut self) {
        let mut contention = Contention::default();
        let mut last = self.divided;
        for event in &self.held {
            if let What::Sampled(sample) = &event.what {
                contention.add(sample, (event.time - last).max(0.0), self.cpus);
                last = last.max(event.time);
            }
        }
        self.counts.cpu_seconds += contention.cpu_seconds();
        for event in std::mem::take(&mut self.held) {
            self.apply(event, contention.losses());
        }
    }

    fn apply(&mut self, Event { time, what }: Event, losses: [f64; 2]) {
        match what {
            What::Started { process, parent } => {
                self.counts.processes += 1;
                let image = self.images.get(&parent).cloned();
                self.drawing.iter_mut().for_each(|drawing| drawing.start(process, parent, time));
                self.put(process, image);
            }
            What::Executed { process, program } => self.execute(process, program, time),
            What::Exited { process } => {
                self.drawing.iter_mut().for_each(|drawing| drawing.exit(process, time));
                self.course.exit(process);
                self.put(process, None);
            }
            What::Did { process, action } => {
                let Some(image) = self.images.get(&process) else { return };
                if let Action::Signalled { signal, times, .. } = action {
                    *self.counts.signals.entry(signal).or_default() += times;
                    *self.counts.signalled.of(image.name()) += times;
                }
                self.follower.did(image, time, &action);
            }
            What::Sampled(sample) if time > self.divided => {
                let interval = std::mem::replace(&mut self.divided, time)..time;
                self.divide(sample, &interval, losses);
            }
            What::Sampled(_) => {}
        }
    }

    fn execute(&mut self, process: ProcessId, program: Program, started: f64) {
        let parent = match self.images.get(&process) {
            Some(image) if image.lineage().count() >= image::DEEPEST => image.parent.clone(),
            image => image.cloned(),
        };
        let step =
            self.course.begin(process, parent.as_ref().map_or(0, |parent| parent.step), &program);
        self.drawing.iter_mut().for_each(|drawing| drawing.execute(process, &program, started));
        self.counts.has_run_setuid |= SETUID_PROGRAMS.contains(&&*program.name);
        self.images_made += 1;
        let image = Image { id: self.images_made, parent, program, process, started, step };
        self.follower.executed(&image);
        self.put(process, Some(Arc::new(image)));
    }

    /// Has `process` run `image`, and retires those that nothing needs any more.
    fn put(&mut self, process: ProcessId, image: Option<Arc<Image>>) {
        let mut left = match image {
            Some(image) => self.images.insert(process, image),
            None => self.images.remove(&process),
        };
        while let Some(image) = left.and_then(Arc::into_inner) {
            self.follower.retired(&image);
            left = image.parent;
        }
    }

    fn divide(&mut self, mut sample: Sample, interval: &Range<f64>, [throttled, queued]: [f64; 2]) {
        sample.threads.retain(|thread| self.images.contains_key(&thread.process));
        let whole = interval.end - interval.start;
        self.activity.add(&sample.threads, interval);
        let waiter = chief_waiter(&sample.threads, self.activity.busy_until);
        let threads =
            waiter.map_or(&sample.threads[..], |(thread, _)| std::slice::from_ref(thread));
        if threads.is_empty() {
            self.ledger.add(TimeKind::Unexplained, "", None, whole);
            self.course.add(interval, 0, TimeKind::Unexplained, whole);
        }
        for thread in threads {
            self.flushers.observe(thread);
            let mut flush = None;
            let mut daemon = None;
            let parts = match &thread.state {
                State::Running => {
                    let (latest, flushing) = self.flushers.of(thread).unzip();
                    flush = latest;
                    let flushing = flushing.unwrap_or(0.0) * (1.0 - throttled);
                    let rest = 1.0 - flushing / (1.0 - throttled).max(f64::EPSILON);
                    vec![
                        (TimeKind::Compute, rest * (1.0 - throttled - queued)),
                        (TimeKind::Flush, flushing),
                        (TimeKind::Throttled, throttled),
                        (TimeKind::Queued, rest * queued),
                    ]
                }
                State::Flushing(seen) => {
                    flush = Some(seen);
                    vec![(TimeKind::Flush, 1.0)]
                }
                State::Disk => vec![(TimeKind::Disk, 1.0)],
                State::Waiting { wait, .. } => {
                    if let Wait::Outside { daemon: name } = wait {
                        daemon = name.as_deref();
                    }
                    Vec::from_iter(waiter.map(|(_, kind)| (kind, 1.0)))
                }
            };
            let image = &self.images[&thread.process];
            let share = whole / threads.len() as f64;
            if let Some((drawing, &(kind, _))) =
                self.drawing.as_mut().zip(parts.iter().max_by(|a, b| a.1.total_cmp(&b.1)))
            {
                drawing.spend(thread.process, interval, kind, share);
            }
            let mut files = thread.files.as_ref();
            for (kind, part) in parts.into_iter().filter(|(_, part)| *part > 0.0) {
                let seconds = share * part;
                self.ledger.add(kind, image.name(), daemon, seconds);
                self.course.add(interval, image.step, kind, seconds);
                let flush = flush.filter(|_| kind == TimeKind::Flush);
                self.follower.spent(&Slice {
                    image,
                    thread,
                    kind,
                    seconds,
                    sharers: threads.len(),
                    flush,
                    files: files.take(),
                });
            }
        }
    }
}
