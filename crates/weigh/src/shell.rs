//! Words as a shell would need them typed.

use std::fmt::Write;

/// One line that gives a shell exactly these words, and holds no control character.
pub fn line<W: AsRef<[u8]>>(words: impl IntoIterator<Item = W>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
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

/// Whether any shell can read it when it is quoted, and not only bash.
pub(crate) fn is_portable(word: &[u8]) -> bool {
    str::from_utf8(word).is_ok_and(|text| !text.chars().any(is_invisible))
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
}
