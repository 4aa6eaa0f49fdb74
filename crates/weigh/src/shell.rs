//! Words as a shell would need them typed.

use std::fmt::Write;

use unladen_host::program::base_name;

const MOST_RECORDED_BYTES: usize = 1000;

/// One line that gives a shell exactly these words, and holds no control character.
pub fn line<W: AsRef<[u8]>>(words: impl IntoIterator<Item = W>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// Like [`line()`], but cut short, and without any value that may be bound for an environment.
pub(crate) fn recorded(words: &[Vec<u8>]) -> String {
    let mut text = String::new();
    let mut sets_variables = false;
    let mut follows_option = false;
    for word in words {
        let word = &word[..word.len().min(MOST_RECORDED_BYTES + 1)];
        text += if text.is_empty() { "" } else { " " };
        let equals = assignment(word, sets_variables);
        text += &match equals.map(|equals| &word[..equals]) {
            Some(name) if name.iter().all(is_in_name) && !word.contains(&b' ') => {
                format!("{0}=\"${{{0}?}}\"", name.escape_ascii())
            }
            Some(before) => quote(&[before, "=…".as_bytes()].concat()),
            None => quote(word),
        };
        if text.len() > MOST_RECORDED_BYTES {
            text.truncate(text.floor_char_boundary(MOST_RECORDED_BYTES));
            return text + "…";
        }
        let is_option = word.starts_with(b"-");
        sets_variables &= equals.is_some() || is_option || follows_option;
        sets_variables |= matches!(base_name(word), b"env" | b"sudo");
        follows_option = is_option;
    }
    text
}

/// Finds the `=` after a name in capitals, or after any name in shell text or for `env`.
fn assignment(word: &[u8], sets_variables: bool) -> Option<usize> {
    let is_shell_text = word.iter().any(u8::is_ascii_whitespace);
    let mut signs = (1..word.len()).filter(|&position| word[position] == b'=');
    signs.find(|&equals| {
        let start =
            word[..equals].iter().rposition(|byte| !is_in_name(byte)).map_or(0, |at| at + 1);
        let name = &word[start..equals];
        let stands_alone = word[..start].last().is_none_or(|byte| !b"-/.".contains(byte));
        let is_capitals = !name.iter().any(u8::is_ascii_lowercase);
        (sets_variables && !word.starts_with(b"-"))
            || (!name.is_empty() && stands_alone && (is_capitals || is_shell_text))
    })
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

pub(crate) fn quote(word: &[u8]) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "%+,-./:=@_".contains(c);
    match str::from_utf8(word) {
        Ok(text) if !text.is_empty() && !text.starts_with('=') && text.chars().all(is_plain) => {
            text.into()
        }
        Ok(text) if !text.chars().any(is_invisible) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => {
            let mut text = String::from("$'");
            for &byte in word {
                let _ = match byte {
                    b'\n' => write!(text, r"\n"),
                    b'\'' | b'\\' => write!(text, r"\{}", char::from(byte)),
                    b' '..=b'~' => write!(text, "{}", char::from(byte)),
                    _ => write!(text, r"\{byte:03o}"),
                };
            }
            text + "'"
        }
    }
}

/// Control characters, and those that break or reorder a line on the screen.
fn is_invisible(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bash_reads_back_any_words() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = "a1 '\"\\$`!*~#=;\n\t\x1bé\u{202e}".as_bytes();
        let mut word =
            |_| (0..random.usize(..6)).map(|_| *random.choice(alphabet).unwrap()).collect();
        let words: Vec<Vec<u8>> = (0..2000).map(&mut word).collect();
        let line = line(&words);
        assert!(!line.chars().any(is_invisible));
        let script = format!(r"printf '%s\0' {line}");
        let printed =
            std::process::Command::new("bash").args(["-c", &script]).output().unwrap().stdout;
        assert_eq!(printed, [words.join(&0), vec![0]].concat());
    }

    #[test]
    fn a_recorded_line_is_short_and_holds_no_environment() {
        let of = |text: &str| {
            let words = text.split(' ').map(|word| word.replace('~', " ").into());
            recorded(&words.collect::<Vec<_>>())
        };
        for (words, expected) in [
            (
                "nice /bin/env -u A key=secret dd bs=1M",
                r#"nice /bin/env -u A key="${key?}" dd bs=1M"#,
            ),
            ("sudo -n db.key=secret cc -DA=1 --std=c11", "sudo -n 'db.key=…' cc -DA=1 --std=c11"),
            (
                "docker run -e KEY=secret --env=KEY=secret",
                r#"docker run -e KEY="${KEY?}" '--env=KEY=…'"#,
            ),
            ("sh -c cd~a;~key='a~secret'~make", "sh -c 'cd a; key=…'"),
            ("sh -c KEY=secret~make", "sh -c 'KEY=…'"),
            ("env -S~KEY=secret~sh", "env '-S KEY=…'"),
        ] {
            assert_eq!(of(words), expected);
        }
        assert_eq!(of(&"é".repeat(5000)).chars().last(), Some('…'));
        assert_eq!(of(&"a ".repeat(5000)).len(), MOST_RECORDED_BYTES + '…'.len_utf8());
    }
}
