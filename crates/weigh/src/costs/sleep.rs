//! `sleep`: waiting for time to pass, while nothing else of the job goes on.

use super::Cost;
use super::job::Job;
use crate::analysis::{Follower, Slice};
use crate::event::State;
use crate::finding::Finding;
use crate::tally::Tally;
use crate::time::TimeKind;

const KIND: &str = "sleep";

/// So many sleeps, each as brief as this, are a poll that is as quick as its fix would be.
const FEWEST_POLLS: u64 = 5;
const POLL_SECONDS: f64 = 0.12;
/// A busy host stretches a few of those.
const LEAST_SHARE_OF_LONG: f64 = 0.1;

#[derive(Default)]
pub(super) struct Sleeps(Tally<Sleeper>);

#[derive(Default)]
struct Sleeper {
    seconds: f64,
    /// The program that first started it.
    caller: Option<String>,
    /// The brief ones that have ended, and their time.
    polls: u64,
    polled: f64,
    /// When the latest sleep began, and its time so far.
    since: f64,
    latest: f64,
}

impl Sleeper {
    fn end_latest(&mut self) {
        let seconds = std::mem::take(&mut self.latest);
        if seconds > 0.0 && seconds <= POLL_SECONDS {
            self.polls += 1;
            self.polled += seconds;
        }
    }
}

impl Follower for Sleeps {
    fn spent(&mut self, slice: &Slice<'_>) {
        if slice.kind == TimeKind::Sleep {
            let sleeper = self.0.of(slice.image.name());
            sleeper.seconds += slice.seconds;
            if let State::Waiting { since, .. } = slice.thread.state
                && since > sleeper.since
            {
                sleeper.end_latest();
                sleeper.since = since;
            }
            sleeper.latest += slice.seconds;
            if sleeper.caller.is_none() {
                sleeper.caller = slice.image.parent.as_ref().map(|parent| parent.name().into());
            }
        }
    }
}

impl Cost for Sleeps {
    fn findings(self: Box<Self>, job: &Job<'_>) -> Vec<Finding> {
        let finding = |(program, mut sleeper): (String, Sleeper)| {
            sleeper.end_latest();
            let Sleeper { seconds, caller, polls, polled, .. } = sleeper;
            let long = if polls >= FEWEST_POLLS { seconds - polled } else { seconds };
            let caller = caller.map(|caller| format!(", started by {caller}")).unwrap_or_default();
            if long < seconds * LEAST_SHARE_OF_LONG {
                return Finding {
                    evidence: format!("sleeps briefly, again and again{caller}"),
                    advice: "if it is polling, this is the time of what it waits for".into(),
                    ..job.finding(KIND, program, None, seconds)
                };
            }
            Finding {
                evidence: format!("sleeps while nothing else runs{caller}"),
                remedy: Some(if program == "sleep" { "until CHECK; do sleep 0.05; done" } else { "shorten the sleep, or end it early" }.into()),
                advice: "wait for the thing itself, or check for it often; this saves less if the thing is slow too".into(),
                likely_saving_seconds: Some(long),
                ..job.finding(KIND, program, None, seconds)
            }
        };
        self.0.into_iter().map(finding).collect()
    }
}
