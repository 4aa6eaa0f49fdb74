//! From Python's regular expressions to fancy-regex's.
//!
//! The two read some text differently (`[[:alpha:]]`, `[a&&b]`, `\<`, `$`), so nothing is passed
//! on as it stands: each construct is recognised and written out anew, or is a [`PatternError`].

use super::classes;
use super::limits::{DEEPEST, PatternError};

const MOST_REPEATS: usize = 10_000;

#[derive(Debug, Default)]
pub struct Translation {
    /// Anchored at both ends.
    pub regex: String,
    /// Beyond ASCII its meaning would be in doubt.
    pub takes_only_ascii: bool,
    /// It has a `|` outside any group, of which the original anchors only the last branch.
    pub has_open_branches: bool,
    pub has_ascii_digits: bool,
}

/// `is_for_ascii` promises that only such words will be tried.
pub fn translate(source: &str, is_for_ascii: bool) -> Result<Translation, PatternError> {
    let (flags, rest) = (source.strip_prefix("(?").and_then(|rest| rest.split_once(')')))
        .filter(|(flags, _)| !flags.is_empty() && flags.chars().all(|flag| "is".contains(flag)))
        .unwrap_or(("", source));
    let folds = flags.contains('i');
    let dot_takes_all = flags.contains('s');
    let mut reader = Reader { rest, is_for_ascii, folds, dot_takes_all, ..Reader::default() };
    let regex = format!(r"\A(?:{})\z", reader.branches(Place::default())?.text);
    if !reader.rest.is_empty() {
        return Err(PatternError::Invalid("a ) has no ("));
    }
    let takes_only_ascii = reader.found.takes_only_ascii || folds;
    Ok(Translation { regex, takes_only_ascii, ..reader.found })
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    is_for_ascii: bool,
    folds: bool,
    dot_takes_all: bool,
    /// Each numbered group's name, and whether a backreference to it means the same to both.
    groups: Vec<(&'a str, bool)>,
    found: Translation,
}

#[derive(Clone, Copy, Default)]
struct Place {
    depth: usize,
    /// The more that matches here, the less the whole pattern does.
    excludes: bool,
}

struct Piece {
    text: String,
    /// In characters, if it is always the same, as a lookbehind needs.
    width: Option<usize>,
}

impl Piece {
    fn new(text: impl Into<String>, width: impl Into<Option<usize>>) -> Self {
        Self { text: text.into(), width: width.into() }
    }
}

impl Reader<'_> {
    fn take(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self, otherwise: &'static str) -> Result<char, PatternError> {
        let next = self.rest.chars().next().ok_or(PatternError::Invalid(otherwise))?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    fn branches(&mut self, place: Place) -> Result<Piece, PatternError> {
        let mut all = self.sequence(place)?;
        while self.take("|") {
            self.found.has_open_branches |= place.depth == 0;
            let next = self.sequence(place)?;
            all.text.extend(["|", &next.text]);
            all.width = all.width.filter(|&width| next.width == Some(width));
        }
        Ok(all)
    }

    fn sequence(&mut self, place: Place) -> Result<Piece, PatternError> {
        let mut all = Piece::new("", 0);
        while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
            let earlier_groups = self.groups.len();
            let mut piece = self.atom(place)?;
            if let Some((repeat, count)) = self.repeat()? {
                if piece.width == Some(0) {
                    return Err(PatternError::Unsupported("a repeat of what matches no character"));
                }
                piece.text += &repeat;
                piece.width = piece.width.zip(count).map(|(width, n)| width.saturating_mul(n));
                self.groups[earlier_groups..].iter_mut().for_each(|group| group.1 = false);
            }
            all.text += &piece.text;
            all.width = all.width.zip(piece.width).map(|(all, own)| all.saturating_add(own));
        }
        Ok(all)
    }

    /// Its text, and its count if that is fixed. A field holds no comma, so no `{1,2}` either.
    fn repeat(&mut self) -> Result<Option<(String, Option<usize>)>, PatternError> {
        let counted = self.rest.strip_prefix('{').and_then(|rest| {
            let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
            Some((&rest[..digits], rest[digits..].strip_prefix('}').filter(|_| digits > 0)?))
        });
        let repeat = if let Some((digits, rest)) = counted {
            let count = digits.parse().ok().filter(|&count| count <= MOST_REPEATS);
            self.rest = rest;
            (format!("{{{}}}", count.ok_or(PatternError::TooLarge)?), count)
        } else if let Some(sign) = ["*", "+", "?"].into_iter().find(|sign| self.take(sign)) {
            (sign.into(), None)
        } else {
            return Ok(None);
        };
        if self.take("+") {
            return Err(PatternError::Unsupported("a possessive repeat"));
        }
        // Laziness changes which match is found, and not whether there is one.
        self.take("?");
        Ok(Some(repeat))
    }

    fn atom(&mut self, place: Place) -> Result<Piece, PatternError> {
        if self.repeat()?.is_some() {
            return Err(PatternError::Invalid("a repeat has nothing before it to repeat"));
        }
        let is_last = |rest: &str| place.depth == 0 && (rest.is_empty() || rest.starts_with('|'));
        Ok(match self.next("it ends early")? {
            '(' => self.group(Place { depth: place.depth + 1, ..place })?,
            '[' => Piece::new(self.class(place)?, 1),
            '.' => Piece::new(if self.dot_takes_all { "(?s:.)" } else { r"[^\n]" }, 1),
            '^' => Piece::new(r"\A", 0),
            // Without a lookahead, fancy-regex can match in linear time.
            '$' if is_last(self.rest) => Piece::new(r"\z", 0),
            '$' => Piece::new(r"(?=\n?\z)", 0),
            '\\' => self.escape(place)?,
            plain => Piece::new(format!("[{}]", self.range(plain.into(), plain.into())?), 1),
        })
    }

    fn group(&mut self, mut place: Place) -> Result<Piece, PatternError> {
        if place.depth > DEEPEST {
            return Err(PatternError::TooLarge);
        }
        let opening = ["?:", "?=", "?!", "?<=", "?<!"].into_iter().find(|kind| self.take(kind));
        let opening = opening.unwrap_or("");
        let number = self.groups.len();
        if opening.is_empty() {
            self.open_numbered_group()?;
        }
        place.excludes ^= opening.ends_with('!');
        let inner = self.branches(place)?;
        if !self.take(")") {
            return Err(PatternError::Invalid("a ( has no ); a comma ends a pattern"));
        } else if opening.starts_with("?<") && inner.width.is_none() {
            return Err(PatternError::Unsupported("a lookbehind of varying width"));
        } else if opening.is_empty() {
            self.groups[number].1 = place.depth == 1;
        }
        let width = if opening.ends_with(['=', '!']) { Some(0) } else { inner.width };
        let text = if inner.text.is_empty() { "a{0}" } else { &inner.text };
        Ok(Piece::new(format!("({opening}{text})"), width))
    }

    fn open_numbered_group(&mut self) -> Result<(), PatternError> {
        let mut name = "";
        if self.take("?P<") {
            (name, self.rest) = self.rest.split_once('>').unwrap_or_default();
            let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let is_taken = self.groups.iter().any(|group| group.0 == name);
            if !is_word || is_taken || !name.starts_with(|first: char| !first.is_ascii_digit()) {
                return Err(PatternError::Unsupported("this name for a group"));
            }
        } else if self.rest.starts_with('?') {
            return Err(PatternError::Unsupported(
                "this kind of (? group, or flags but a leading i or s",
            ));
        }
        self.groups.push((name, false));
        Ok(())
    }

    fn escape(&mut self, place: Place) -> Result<Piece, PatternError> {
        const WORD: &str = "[0-9A-Z_a-z]";
        let before = self.rest;
        let letter = self.next("it ends in a backslash")?;
        Ok(match letter {
            'A' => Piece::new(r"\A", 0),
            'Z' => Piece::new(r"\z", 0),
            'b' => {
                self.found.takes_only_ascii = true;
                Piece::new(format!("(?:(?<={WORD})(?!{WORD})|(?<!{WORD})(?={WORD}))"), 0)
            }
            '1'..='9' => {
                let is_sure = self.groups.get(letter as usize - '1' as usize).is_some_and(|g| g.1);
                if !is_sure || self.folds || self.rest.starts_with(|c: char| c.is_ascii_digit()) {
                    return Err(PatternError::Unsupported("this backreference or octal escape"));
                }
                self.found.takes_only_ascii = true;
                Piece::new(format!(r"(?:\{letter})"), None)
            }
            _ => {
                self.rest = before;
                let members = match self.named_class(place.excludes) {
                    Some(members) => members,
                    None => self.escaped().and_then(|code| self.range(code, code))?,
                };
                Piece::new(format!("[{members}]"), 1)
            }
        })
    }

    /// After a backslash.
    fn named_class(&mut self, excludes: bool) -> Option<String> {
        let letter = self.rest.chars().next()?;
        let members = classes::named(letter, excludes, self.is_for_ascii)?;
        self.found.has_ascii_digits |= letter == if excludes { 'D' } else { 'd' };
        self.rest = &self.rest[1..];
        Some(members)
    }

    /// After a backslash: the code of the one character that is meant.
    fn escaped(&mut self) -> Result<u32, PatternError> {
        let (radix, fewest, most) = match self.next("it ends in a backslash")? {
            '0' => (8, 0, 2),
            'x' => (16, 2, 2),
            'u' => (16, 4, 4),
            'U' => (16, 8, 8),
            letter @ ('a' | 'b' | 't' | 'n' | 'v' | 'f' | 'r') => {
                return Ok(7 + "abtnvfr".chars().take_while(|&c| c != letter).count() as u32);
            }
            other if other.is_ascii_alphanumeric() => {
                return Err(PatternError::Unsupported("this escape"));
            }
            other => return Ok(other.into()),
        };
        let count = self.rest.chars().take(most).take_while(|digit| digit.is_digit(radix)).count();
        let code = u32::from_str_radix(&self.rest[..count], radix).unwrap_or(0);
        self.rest = &self.rest[count..];
        let is_whole = count >= fewest && code <= char::MAX.into();
        is_whole.then_some(code).ok_or(PatternError::Invalid("an escape has the wrong digits"))
    }

    fn class(&mut self, place: Place) -> Result<String, PatternError> {
        let is_negated = self.take("^");
        let mut members = String::new();
        while members.is_empty() || !self.take("]") {
            let low = self.member(place.excludes != is_negated)?;
            let is_range = !self.rest.starts_with("-]") && self.take("-");
            let high = if is_range { Some(self.member(false)?) } else { None };
            members += &match (low, high) {
                (Member::Set(set), None) => set,
                (Member::One(code), None) => self.range(code, code)?,
                (Member::One(low), Some(Member::One(high))) => self.range(low, high)?,
                _ => return Err(PatternError::Invalid("a class is the end of a range")),
            };
        }
        Ok(format!("[{}{members}]", if is_negated { "^" } else { "" }))
    }

    fn member(&mut self, excludes: bool) -> Result<Member, PatternError> {
        match self.next("a [ has no ]; a comma ends a pattern")? {
            '\\' => match self.named_class(excludes) {
                Some(set) => Ok(Member::Set(set)),
                None => self.escaped().map(Member::One),
            },
            plain => Ok(Member::One(plain.into())),
        }
    }

    fn range(&self, low: u32, high: u32) -> Result<String, PatternError> {
        classes::range(low, high, self.folds)
    }
}

enum Member {
    One(u32),
    Set(String),
}
