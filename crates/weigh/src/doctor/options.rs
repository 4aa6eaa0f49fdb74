//! Which of unladen's remedies this kernel and these privileges allow, found by rehearsing each.

use unladen_host::Error;
use unladen_job::{Flush, Nofile, Plan, Scratch, preview};

use super::Remedy;
use crate::probe::within;
use crate::source::{Source, Sources};

type Choice = fn(&mut Plan);

const OPTIONS: [(&str, Choice); 7] = [
    ("run --nofile auto", |plan| plan.nofile = Some(Nofile::Auto)),
    ("run --short-sweeps", |plan| plan.short_sweeps = Some(Vec::new())),
    ("run --flush defer", |plan| plan.flush = Some(Flush::Defer)),
    ("run --flush drop", |plan| plan.flush = Some(Flush::Drop)),
    ("run --scratch", |plan| plan.scratch.extend(Scratch::parse("/etc".as_ref()))),
    ("run --own-accounting", |plan| plan.own_accounting = true),
    ("run --user", |plan| plan.user = Some("65533".into())),
];

/// Whether each is allowed, and the notes on it.
type Answer = (Option<bool>, Vec<String>);

pub(super) fn rehearse() -> Vec<Remedy> {
    let commands = ["weigh"].into_iter().chain(OPTIONS.map(|(command, _)| command));
    let answers = within(1.5, "cannot rehearse the remedies", || {
        Ok([try_watching()]
            .into_iter()
            .chain(OPTIONS.map(|(_, option)| try_plan(option)))
            .collect::<Vec<_>>())
    });
    let answers =
        answers.unwrap_or_else(|error| vec![(None, vec![error.to_string()]); 1 + OPTIONS.len()]);
    commands
        .zip(answers)
        .map(|(command, (allowed, notes))| Remedy { command, allowed, notes })
        .collect()
}

fn try_watching() -> Answer {
    match Sources::open(None) {
        Ok(sources) => {
            let is_sampled = sources.source() == Source::Proc;
            let note = is_sampled.then(|| "by sampling /proc alone, which gives no counts".into());
            (Some(true), note.into_iter().chain(sources.close()).collect())
        }
        Err(error) => refusal([error]),
    }
}

fn try_plan(option: Choice) -> Answer {
    let mut plan = Plan::default();
    option(&mut plan);
    let preview = preview(&plan);
    if preview.obstacles.is_empty() {
        (Some(true), preview.notices)
    } else {
        refusal(preview.obstacles)
    }
}

fn refusal(errors: impl IntoIterator<Item = Error>) -> Answer {
    (Some(false), errors.into_iter().map(|error| error.to_string()).collect())
}
