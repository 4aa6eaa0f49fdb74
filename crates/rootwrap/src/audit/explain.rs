//! Why a request is allowed or refused.

use std::cmp::Reverse;
use std::ffi::OsString;

use super::naming::{is_typo, is_user, place, program_word};
use crate::filter::{Filter, Miss, base_name};
use crate::policy::{self, Policy, Verdict};

const MOST_NEAREST: usize = 5;

/// What [`explain`] found.
pub struct Explanation {
    /// As the wrapper would decide.
    pub verdict: Verdict,
    /// Where the verdict's filter is written.
    pub place: Option<String>,
    /// For a refusal, nearest first.
    pub nearest: Vec<Nearest>,
    /// Causes that belong to no one filter.
    pub notes: Vec<String>,
}

/// A filter that might have been meant.
#[derive(serde::Serialize)]
pub struct Nearest {
    /// Its name.
    pub filter: String,
    /// Its file and line.
    pub place: String,
    /// Why it does not accept the request.
    pub reason: String,
}

/// Runs nothing.
pub fn explain(policy: &Policy, words: &[OsString]) -> Explanation {
    let words = policy::as_bytes(words);
    let decision = policy.matcher().decide(&words);
    let verdict = decision.verdict;
    let place_of_filter = decision.filter.map(place);
    let mut explanation =
        Explanation { verdict, place: place_of_filter, nearest: Vec::new(), notes: Vec::new() };
    if let Verdict::Allow(allowed) = &explanation.verdict {
        let note =
            || format!("there is no user {:?}, so the wrapper would fail with 1", allowed.user());
        explanation.notes.extend((!is_user(allowed.user())).then(note));
        return explanation;
    }
    let mut misses: Vec<_> = decision.misses.into_iter().map(ranked).collect();
    misses.sort_by_key(|&(rank, ..)| Reverse(rank));
    let program = words.iter().find(|word| **word != b"env" && !word.contains(&b'='));
    if let Some(program) = program.filter(|_| misses.is_empty() && decision.filter.is_none()) {
        let program = String::from_utf8_lossy(base_name(program));
        let alike = policy.filters.iter().filter(|filter| {
            is_typo(&program, &String::from_utf8_lossy(base_name(program_word(filter).as_bytes())))
        });
        misses
            .extend(alike.map(|filter| {
                (0, filter, format!("its first word is `{}`", program_word(filter)))
            }));
    }
    let nearest = misses.into_iter().take(MOST_NEAREST);
    explanation.nearest.extend(nearest.map(|(_, filter, reason)| Nearest {
        filter: filter.name.clone(),
        place: place(filter),
        reason,
    }));
    explanation.notes.extend(policy.config.unused_pieces.iter().map(ToString::to_string));
    if !policy::is_passable(&words) {
        explanation
            .notes
            .push("a word holds a NUL or is 128 KiB long, so no program can be given it".into());
    } else if decision.dropped > 0 {
        explanation
            .notes
            .push("the first EnvFilter drops a leading env, and no later filter sees it".into());
    }
    explanation
}

fn ranked((filter, miss): (&Filter, Miss)) -> (usize, &Filter, String) {
    match miss {
        Miss::Near(right, why) => (right, filter, why.into()),
        Miss::LimitReached => {
            (usize::MAX, filter, "a pattern is too large or took too many steps".into())
        }
        Miss::OtherProgram => (0, filter, "it is for another program".into()),
    }
}
