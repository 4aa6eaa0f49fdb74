//! `wrapper`: a program that is there to start another.
//!
//! A wrapper's time is all that it and its helpers take, before and after the wrapped command.

mod remedy;
mod words;

use std::collections::{BTreeMap, HashMap};

use self::remedy::{Example, finding};
pub(crate) use self::remedy::{ROOTWRAP_ADVICE, rootwrap_remedy};
use self::words::{Style, added_words, repeats_words};
use super::advice::is_installing;
use super::{Cost, Job};
use crate::analysis::{Follower, Image, Slice};
use crate::finding::Finding;
use crate::tally::Tally;
use crate::time::TimeKind;

pub(crate) const KIND: &str = "wrapper";

/// How many programs may stand between a wrapper and its command.
const DEEPEST: usize = 24;
/// A program that takes longer than this around a command is doing work of its own.
const LONGEST_SECONDS: f64 = 5.0;
/// With weak evidence, a program that runs more helpers than this is too.
const FEW_HELPERS: u32 = 2;
/// And so is one whose helpers compute for longer than this. Scripts aside, since shims are many.
const HELPER_SECONDS: f64 = 0.03;
/// A launcher only passes its arguments on, as any script may, so it has to be quick.
const LAUNCHER_SECONDS: f64 = 0.25;

#[derive(Default)]
pub(super) struct Wrappers {
    living: HashMap<u64, Wrapping>,
    programs: Tally<BTreeMap<Style, (Example, Time)>>,
    /// By path or else name, the programs that were not seen to start anything. A brief command is easily
    /// missed, so if such a program is a wrapper at other times, it was one then too.
    unseen: Tally<Time>,
    has_missed_words: bool,
}

#[derive(Clone, Copy, Default)]
struct Time {
    count: u64,
    /// Summed over threads.
    seconds: f64,
    wall_seconds: f64,
}

impl std::ops::AddAssign for Time {
    fn add_assign(&mut self, more: Self) {
        self.count += more.count;
        self.seconds += more.seconds;
        self.wall_seconds += more.wall_seconds;
    }
}

/// What an image has started so far.
#[derive(Default)]
struct Wrapping {
    /// The programs started beneath it that are not the wrapped command.
    helpers: u32,
    helper_seconds: f64,
    wrapped: Option<Wrapped>,
    is_ruled_out: bool,
    time: Time,
}

struct Wrapped {
    image: u64,
    style: Style,
    /// From the wrapper's start to the command's.
    lead: f64,
    example: Example,
}

impl Wrappers {
    /// Whether `image` is part of what a shim above it does to find its command.
    fn serves_a_shim(&self, image: &Image) -> bool {
        image.lineage().skip(1).any(|above| {
            let wrapped = self.living.get(&above.id).and_then(|wrapping| wrapping.wrapped.as_ref());
            wrapped.is_some_and(|one| {
                one.style == Style::Shim && image.lineage().all(|own| own.id != one.image)
            })
        })
    }
}

impl Follower for Wrappers {
    fn executed(&mut self, new: &Image) {
        if new.program.words.is_empty() {
            self.has_missed_words = true;
            return;
        }
        for (depth, above) in new.lineage().skip(1).take(DEEPEST).enumerate() {
            if above.program.words.is_empty() {
                continue;
            }
            let is_direct = depth == 0;
            let replaces = above.process == new.process;
            let wrapping = self.living.entry(above.id).or_default();
            let has_worked = wrapping.helper_seconds > HELPER_SECONDS;
            let is_idle = !has_worked && (replaces || wrapping.helpers <= FEW_HELPERS);
            let found =
                repeats_words(&above.program, &new.program).filter(|&(style, (_, start))| {
                    match style {
                        Style::Shim => is_idle,
                        // One word proves little: `make check` may build and then run ./check.
                        _ if new.program.words.len() - start == 1 => is_idle && is_direct,
                        _ => true,
                    }
                });
            let is_launch = is_direct
                && replaces
                && is_idle
                && added_words(&above.program, &new.program).is_some();
            let wrap = |(style, positions)| {
                let example = Example::new(&above.program, &new.program, style, positions);
                Some(Wrapped { image: new.id, style, lead: new.started - above.started, example })
            };
            match (wrapping.wrapped.as_ref().map(|earlier| earlier.style), found) {
                (None, Some(found)) | (Some(Style::Launcher), Some(found @ (Style::Shim, _))) => {
                    wrapping.wrapped = wrap(found)
                }
                (None, None) if is_launch => {
                    wrapping.wrapped =
                        wrap((Style::Launcher, (above.program.script.unwrap_or(0), 0)))
                }
                (None, None) => wrapping.helpers = wrapping.helpers.saturating_add(1),
                // It runs the command again, or it is a script that has a namesake among its steps.
                (Some(_), Some(_)) | (Some(Style::Shim), None) => {
                    wrapping.is_ruled_out |= is_direct
                }
                (Some(_), None) => {}
            }
        }
    }

    fn spent(&mut self, slice: &Slice<'_>) {
        // A wait for a lock or a password is not the price of being wrapped.
        if slice.kind == TimeKind::Outside {
            return;
        }
        let time = Time { count: 0, seconds: slice.thread_seconds(), wall_seconds: slice.seconds };
        for above in slice.image.lineage().take(DEEPEST + 1) {
            let wrapping = self.living.entry(above.id).or_default();
            let is_command =
                |wrapped: &Wrapped| slice.image.lineage().any(|image| image.id == wrapped.image);
            if !wrapping.wrapped.as_ref().is_some_and(is_command) {
                wrapping.time += time;
            }
            if above.id != slice.image.id && slice.image.program.script.is_none() {
                wrapping.helper_seconds += time.seconds;
            }
        }
    }

    fn retired(&mut self, image: &Image) {
        let Wrapping { helpers, wrapped, is_ruled_out, time, .. } =
            self.living.remove(&image.id).unwrap_or_default();
        let Some(Wrapped { style, lead, example, .. }) = wrapped else {
            if helpers == 0 && time.seconds < LONGEST_SECONDS {
                let path = String::from_utf8_lossy(&image.program.path);
                *self.unseen.of(if path.is_empty() { image.name() } else { &path }) +=
                    Time { count: 1, ..time };
            }
            return;
        };
        let longest = if style == Style::Launcher { LAUNCHER_SECONDS } else { LONGEST_SECONDS };
        let is_wrapper =
            !is_ruled_out && time.seconds.max(lead) <= longest && !self.serves_a_shim(image);
        // How a package's own scripts are started is not the user's to change.
        if is_wrapper && example.can_be_changed(style) && !is_installing(image) {
            let total =
                self.programs.of(&example.name).entry(style).or_insert((example, Time::default()));
            total.1 += Time { count: 1, ..time };
        }
    }
}

impl Cost for Wrappers {
    fn findings(self: Box<Self>, job: &Job<'_>) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (program, styles) in self.programs {
            for (style, (example, mut time)) in styles {
                // A shim's command has the same name, and an env line has its script's.
                let is_named = matches!(style, Style::Prefix | Style::Launcher);
                for key in [&example.own_path, &program].into_iter().filter(|_| is_named) {
                    time += self.unseen.get(key).copied().unwrap_or_default();
                }
                let mut finding = finding(job, program.clone(), style, &example, time);
                finding.count = finding.count.filter(|_| is_named || !self.has_missed_words);
                findings.push(finding);
            }
        }
        findings
    }
}
