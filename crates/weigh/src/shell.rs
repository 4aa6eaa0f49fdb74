//! Words as a shell would need them typed.

use std::fmt::Write;

use unladen_job::internal::base_name;

const MOST_RECORDED_BYTES: usize = 1000;

/// One line that gives a shell exactly these words, and holds no control character.
pub(crate) fn line<W: AsRef<[u8]>>(words: impl IntoIterator<Item = W>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// Like [`line()`], but cut short, and without the values that `env` or `sudo` put in an environment.
pub(crate) fn recorded(words: &[Vec<u8>]) -> String {
    let (mut text, mut sets_variables) = (String::new(), false);
    for word in words {
        text += if text.is_empty() { "" } else { " " };
        text += &match variable(word).filter(|_| sets_variables) {
            Some(name) => format!("{name}=\"${name}\""),
            None => quote(&word[..word.len().min(MOST_RECORDED_BYTES + 1)]),
        };
        if text.len() > MOST_RECORDED_BYTES {
            text.truncate(text.floor_char_boundary(MOST_RECORDED_BYTES));
            return text + "…";
        }
        sets_variables |= matches!(base_name(word), b"env" | b"sudo");
    }
    text
}

fn variable(word: &[u8]) -> Option<&str> {
    let name = &word[..word.iter().position(|&byte| byte == b'=')?];
    let is_name = name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    str::from_utf8(name).ok().filter(|name| is_name && !name.is_empty())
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
        let of = |text: &str| recorded(&text.split(' ').map(Vec::from).collect::<Vec<_>>());
        assert_eq!(
            of("nice /bin/env -i KEY=secret cc --std=c11"),
            r#"nice /bin/env -i KEY="$KEY" cc --std=c11"#
        );
        assert_eq!(of("dd bs=1M"), "dd bs=1M");
        assert_eq!(of(&"é".repeat(5000)).chars().last(), Some('…'));
        assert_eq!(of(&"a ".repeat(5000)).len(), MOST_RECORDED_BYTES + '…'.len_utf8());
    }
}
