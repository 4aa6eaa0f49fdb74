//! Choosing from a fixed vocabulary, with a suggestion for a typo.

use std::ffi::OsStr;

use crate::error::{Context, Error, Result};

/// Looks `text` up in `words`. Letter case, surrounding space and `_` for `-` do not matter.
pub fn choose<T: Copy>(kind: &str, text: &str, words: &[(&str, T)]) -> Result<T> {
    let wanted = text.trim().to_ascii_lowercase().replace('_', "-");
    if let Some(&(_, meaning)) = words.iter().find(|(word, _)| *word == wanted) {
        return Ok(meaning);
    }
    // No word is this long, and comparing takes time in proportion.
    let shown: String = text.chars().take(40).collect();
    let wanted: String = wanted.chars().take(40).collect();
    let likeness = |word: &str| strsim::jaro_winkler(word, &wanted);
    let mut known: Vec<&str> = words.iter().map(|(word, _)| *word).collect();
    let advice = if known.len() <= 5 || known.iter().all(|word| likeness(word) < 0.7) {
        let last = known.pop().unwrap_or_default();
        format!("use {} or {last}", known.join(", "))
    } else {
        known.sort_by(|a, b| likeness(b).total_cmp(&likeness(a)));
        format!("the nearest is {:?}", known[0])
    };
    Err(Error::new(format_args!("unknown {kind} {shown:?}")).way_out(advice))
}

pub fn word_for<T: PartialEq>(meaning: &T, words: &[(&'static str, T)]) -> &'static str {
    words.iter().find(|(_, known)| known == meaning).map_or("", |(word, _)| word)
}

/// An option's value, where that has to be text.
pub fn utf8(word: &OsStr) -> Result<&str> {
    word.to_str().ok_or("it is not UTF-8").context(format_args!("cannot read {word:?}"))
}
