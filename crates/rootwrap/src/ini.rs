//! INI files, read as Python's `RawConfigParser` reads them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;

use crate::problem::Problem;

pub const DEFAULT: &str = "DEFAULT";

#[derive(Debug, Default)]
pub struct Ini<'a> {
    /// Each header and its line, repeats included.
    pub sections: Vec<(&'a str, usize)>,
    /// In the file's order, repeats included.
    pub entries: Vec<Entry<'a>>,
    pub has_byte_order_mark: bool,
}

#[derive(Debug)]
pub struct Entry<'a> {
    pub section: &'a str,
    pub key: String,
    pub value: String,
    pub line: usize,
}

/// Python's `str.isspace`, which takes four more control characters than Unicode does.
pub fn is_blank(character: char) -> bool {
    character.is_whitespace() || ('\x1c'..='\x1f').contains(&character)
}

pub fn trim(text: &str) -> &str {
    text.trim_matches(is_blank)
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split('\n').flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'))
}

impl<'a> Ini<'a> {
    /// An error names each bad line, and quotes none: the reader may not be allowed to see them.
    pub fn parse(file: &Path, bytes: &'a [u8]) -> Result<Self, Vec<Problem>> {
        let text = decode(file, bytes).map_err(|problem| vec![problem])?;
        let mut ini = Self { has_byte_order_mark: text.len() < bytes.len(), ..Self::default() };
        let mut problems = Vec::new();
        let mut open_indent = None;
        let mut blank_lines = 0;
        for (line, whole) in (1..).zip(lines(text)) {
            let content = trim(whole);
            if content.is_empty() || content.starts_with(['#', ';']) {
                blank_lines += usize::from(content.is_empty());
                continue;
            }
            let indent = whole.chars().take_while(|&character| is_blank(character)).count();
            let breaks = 1 + std::mem::take(&mut blank_lines);
            if open_indent.is_some_and(|open| indent > open)
                && let Some(entry) = ini.entries.last_mut()
            {
                entry.value.extend(std::iter::repeat_n('\n', breaks).chain(content.chars()));
                continue;
            }
            open_indent = None;
            match (header(content), ini.sections.last(), content.split_once([':', '='])) {
                (Some(name), ..) => ini.sections.push((name, line)),
                (None, Some(&(section, _)), Some((key, value))) if !key.is_empty() => {
                    let key = trim(key).to_lowercase();
                    let value = trim(value).into();
                    ini.entries.push(Entry { section, key, value, line });
                    open_indent = Some(indent);
                }
                (None, None, _) => {
                    return Err(vec![Problem::new(file, line, "a [section] must come first")]);
                }
                _ => {
                    let why = "expected `name: value`; indent a line that continues the one before";
                    problems.push(Problem::new(file, line, why));
                }
            }
        }
        if problems.is_empty() { Ok(ini) } else { Err(problems) }
    }

    /// The entries of `[DEFAULT]` and then of `section`, and those that a later one overrides. The
    /// last entry of a key takes the place of the first.
    pub fn members(&self, section: &str) -> (Vec<&Entry<'a>>, Vec<&Entry<'a>>) {
        let mut members = Vec::new();
        let mut overridden = Vec::new();
        let mut places = HashMap::with_capacity(self.entries.len());
        let defaults = self.entries.iter().filter(|entry| entry.section == DEFAULT);
        let own = self.entries.iter().filter(|e| e.section == section && e.section != DEFAULT);
        for entry in defaults.chain(own) {
            let place = *places.entry(&entry.key).or_insert(members.len());
            match members.get_mut(place) {
                Some(earlier) => overridden.push(std::mem::replace(earlier, entry)),
                None => members.push(entry),
            }
        }
        (members, overridden)
    }

    /// The first line that repeats a key or a section, which `rootwrap.conf` may not.
    pub fn first_repeat(&self) -> Option<usize> {
        let headers = self.sections.iter().filter(|(name, _)| *name != DEFAULT);
        let headers = headers.map(|&(name, line)| ((name, ""), line));
        let keys = self.entries.iter().map(|entry| ((entry.section, &*entry.key), entry.line));
        let mut seen = HashMap::new();
        let repeats = headers.chain(keys).filter(|&(name, line)| seen.insert(name, line).is_some());
        repeats.map(|(_, line)| line).min()
    }

    /// Blames a header that is `section` in another letter case, if there is one.
    pub fn lacks(&self, file: &Path, section: &str, what: &str) -> Problem {
        let is_near = |name: &str| name != section && trim(name).eq_ignore_ascii_case(section);
        match self.sections.iter().find(|(name, _)| is_near(name)) {
            Some(&(_, line)) => {
                Problem::new(file, line, format!("write [{section}], in just that letter case"))
            }
            None => Problem::new(file, None, format!("it has no {what}")),
        }
    }
}

fn header(content: &str) -> Option<&str> {
    let (name, _) = content.strip_prefix('[')?.rsplit_once(']')?;
    Some(name).filter(|name| !name.is_empty())
}

/// Python reads these files as UTF-8 only, so no other encoding may grant anything here.
fn decode<'a>(file: &Path, bytes: &'a [u8]) -> Result<&'a str, Problem> {
    match encoding_rs::UTF_8.decode(bytes) {
        (Cow::Borrowed(text), ..) if !text.contains('\0') => Ok(text),
        (text, encoding, true) if encoding == encoding_rs::UTF_8 => {
            let valid = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
            let line = lines(valid).count();
            Err(Problem::new(file, line, "this is not UTF-8; save the file as UTF-8"))
        }
        _ => Err(Problem::new(file, None, "it is UTF-16 or binary; save it as UTF-8 text")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn members(text: &str) -> Vec<String> {
        let ini = Ini::parse(Path::new("f"), text.as_bytes()).unwrap();
        ini.members("F").0.iter().map(|entry| format!("{}={}", entry.key, entry.value)).collect()
    }

    fn bad_lines(bytes: &[u8]) -> Vec<Option<usize>> {
        Ini::parse(Path::new("f"), bytes).unwrap_err().iter().map(Problem::line).collect()
    }

    #[test]
    fn values_continue_across_comments_and_blank_lines() {
        assert_eq!(members("[F]\n A: 1,\n  # x\n\n  2 # y\n\n b=c:d"), ["a=1,\n\n2 # y", "b=c:d"]);
    }

    #[test]
    fn defaults_come_first_and_the_last_value_takes_the_first_place() {
        assert_eq!(
            members("[F]\na:1\nb:2\nA:3\n[DEFAULT]\nb:4\n[F] x\nc:5"),
            ["b=2", "a=3", "c=5"]
        );
    }

    #[test]
    fn every_bad_line_is_named() {
        assert_eq!(bad_lines(b"[F]\r\nword\r\n\r\n=x\r[]"), [Some(2), Some(4), Some(5)]);
        assert_eq!(bad_lines(b"\na: b"), [Some(2)]);
        assert_eq!(bad_lines(b"[F]\n\n# caf\xe9"), [Some(3)]);
        assert_eq!(bad_lines(b"\xff\xfe[\0"), [None]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn line_ends_and_a_mark_change_nothing(
            lines in prop::collection::vec(" {0,2}[a-cA#]{1,2} ?[:=] ?[a-c,% ]{0,6}|", 0..8),
            end in "\r\n|\r",
        ) {
            let saved = format!("\u{feff}[F]{end}{}{end}", lines.join(&end));
            prop_assert_eq!(members(&saved), members(&format!("[F]\n{}", lines.join("\n"))));
        }

        #[test]
        fn nothing_panics(
            text in r"(\[Filters\]\n|\[DEFAULT\]\n|a: (Env|RegExp|Kill|ChainingRegExp)Filter,|[\]\[ ,:=\n\r\\(é]|env|a){0,30}",
        ) {
            crate::fuzzing::read_any_file(text.as_bytes());
        }
    }
}
