//! Sets of characters, as members of a bracketed class for fancy-regex.

use super::limits::{PatternError, UNDECODABLE};

const BLANKS: &str = r"\x09-\x0d\x1c-\x20\x{85}\x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}";

/// `\d`, `\s`, `\w` or a complement of one.
///
/// What these hold depends on Python's version of Unicode. So a set that admits is no larger than
/// Python's can be, and one that `excludes` is no smaller.
pub fn named(letter: char, excludes: bool, is_for_ascii: bool) -> Option<String> {
    let is_complement = letter.is_ascii_uppercase();
    let members = match (letter.to_ascii_lowercase(), excludes != is_complement) {
        ('d', false) => "0-9",
        ('d', true) => r"\p{Nd}",
        ('w', _) if is_for_ascii => "0-9A-Z_a-z",
        ('w', false) => r"[\p{L}\p{N}_]&&\p{Age=13.0}",
        ('w', true) => r"\p{L}\p{N}_",
        ('s', _) => BLANKS,
        _ => return None,
    };
    Some(format!("[{}{members}]", if is_complement { "^" } else { "" }))
}

/// The characters from `low` to `high`, and with `folds` the ASCII letters' other case too.
pub fn range(low: u32, high: u32, folds: bool) -> Result<String, PatternError> {
    if low > high {
        return Err(PatternError::Invalid("a range runs backwards"));
    } else if [low, high].iter().any(|end| (0xd800..=UNDECODABLE.into()).contains(end)) {
        return Err(PatternError::Unsupported("a surrogate, or U+E000"));
    } else if folds && high > 0x7f {
        return Err(PatternError::Unsupported("(?i) with a character beyond ASCII"));
    }
    let letters =
        ('A'..='Z').chain('a'..='z').filter(|&c| folds && (low..=high).contains(&c.into()));
    let other_case: String = letters.map(|letter| char::from(letter as u8 ^ 0x20)).collect();
    Ok(format!(r"\x{{{low:x}}}-\x{{{high:x}}}{other_case}"))
}
