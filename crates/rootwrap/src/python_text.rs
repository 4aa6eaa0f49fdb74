//! Spelling bytes as Python does, for the messages that the original prints and logs.

/// As Python prints a string, with `\udcff` for a byte that is not UTF-8.
pub fn shown(bytes: &[u8]) -> String {
    spelled(bytes, |character| character.into())
}

/// As Python's `repr`.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    let bytes = text.as_ref();
    let quote = if bytes.contains(&b'\'') && !bytes.contains(&b'"') { '"' } else { '\'' };
    let inner = spelled(bytes, |character| match character {
        special if special == quote || special == '\\' => format!("\\{special}"),
        ' ' => ' '.into(),
        unseen if unseen.is_control() || unseen.is_whitespace() => escaped(unseen),
        plain => plain.into(),
    });
    format!("{quote}{inner}{quote}")
}

fn spelled(bytes: &[u8], spell: impl Fn(char) -> String) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.extend(chunk.valid().chars().map(&spell));
        text.extend(chunk.invalid().iter().map(|byte| format!("\\udc{byte:02x}")));
    }
    text
}

pub fn escaped(character: char) -> String {
    match character {
        '\t' | '\n' | '\r' => character.escape_default().to_string(),
        ..='\u{ff}' => format!("\\x{:02x}", character as u32),
        _ => format!("\\u{:04x}", character as u32),
    }
}
