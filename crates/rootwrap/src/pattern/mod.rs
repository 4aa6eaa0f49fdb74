//! A filter's regular expression for one word.

mod classes;
mod limits;
#[cfg(test)]
mod tests;
mod translate;

use std::sync::OnceLock;

use fancy_regex::{Regex, RegexBuilder};

pub use self::limits::PatternError;
use self::limits::UNDECODABLE;
pub use self::translate::{Translation, translate};

const MOST_STEPS: usize = 1_000_000;
const SPECIAL: &[char] = &['\\', '^', '$', '*', '+', '?', '{', '[', '|', '(', ')'];

#[derive(Debug)]
pub struct Pattern {
    pub source: String,
    /// Compiling takes longer than all the rest of a call, and most patterns are never tried.
    /// The second is for words in ASCII, and does without Unicode's large classes.
    compiled: [OnceLock<Result<Box<Compiled>, PatternError>>; 2],
}

#[derive(Debug)]
struct Compiled {
    regex: Regex,
    takes_only_ascii: bool,
}

/// It is not known whether the word matches.
#[derive(Debug, PartialEq, Eq)]
pub struct LimitReached;

impl Pattern {
    pub fn new(source: &str) -> Self {
        Self { source: source.into(), compiled: Default::default() }
    }

    /// Whether it has nothing special but `.`, and so needs no compiling.
    pub fn is_plain(&self) -> bool {
        !self.source.contains(SPECIAL)
    }

    /// The one word that it matches, if that is evident.
    pub fn only_word(&self) -> Option<String> {
        let is_literal = |part: &str| !part.contains(SPECIAL) && !part.contains('.');
        self.source.split(r"\.").all(is_literal).then(|| self.source.replace(r"\.", "."))
    }

    /// Why it matches nothing.
    pub fn flaw(&self) -> Option<PatternError> {
        if self.is_plain() { None } else { self.compiled(true).as_ref().err().copied() }
    }

    /// Whether it matches the whole of `word`.
    pub fn matches(&self, word: &[u8]) -> Result<bool, LimitReached> {
        if self.is_plain() {
            let mut found = characters(word);
            let fits = |wanted, found| wanted == found || (wanted == '.' && found != '\n');
            let is_next = |wanted| found.next().is_some_and(|found| fits(wanted, found));
            let is_named = self.source.contains(UNDECODABLE);
            return Ok(self.source.chars().all(is_next) && found.next().is_none() && !is_named);
        }
        match self.compiled(word.is_ascii()) {
            Ok(compiled) if compiled.takes_only_ascii && !word.is_ascii() => Ok(false),
            Ok(compiled) => compiled
                .regex
                .is_match(&*characters(word).collect::<String>())
                .or(Err(LimitReached)),
            Err(PatternError::Invalid(_) | PatternError::Unsupported(_)) => Ok(false),
            Err(PatternError::TooLarge) => Err(LimitReached),
        }
    }

    /// `true` wherever Python might match, and in some more cases.
    pub fn original_may_match(&self, word: &[u8]) -> bool {
        let may_differ = || match translate(&self.source, true) {
            Ok(found) => found.has_open_branches || !word.is_ascii(),
            Err(flaw) => !matches!(flaw, PatternError::Invalid(_)) || self.source.ends_with('\\'),
        };
        [word, word.strip_suffix(b"\n").unwrap_or(word)]
            .iter()
            .any(|word| self.matches(word) != Ok(false))
            || (!self.is_plain() && (word.ends_with(b"\n") || may_differ()))
    }

    fn compiled(&self, is_for_ascii: bool) -> &Result<Box<Compiled>, PatternError> {
        self.compiled[usize::from(is_for_ascii)].get_or_init(|| {
            let Translation { regex, takes_only_ascii, .. } =
                translate(&self.source, is_for_ascii)?;
            let regex = RegexBuilder::new(&regex).backtrack_limit(MOST_STEPS).build();
            Ok(Box::new(Compiled {
                regex: regex.or(Err(PatternError::TooLarge))?,
                takes_only_ascii,
            }))
        })
    }
}

fn characters(word: &[u8]) -> impl Iterator<Item = char> {
    word.utf8_chunks()
        .flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().map(|_| UNDECODABLE)))
}
