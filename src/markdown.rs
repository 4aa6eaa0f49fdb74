//! Putting a job's text into Markdown. It is always in code, where no link, mention or markup is made of it.

use crate::messages::inert;

/// So that a summary stays far below the 1 MiB that GitHub takes.
const MOST_CHARACTERS: usize = 4000;

pub fn shortened(text: &str) -> String {
    let text = inert(text);
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}

/// More backticks than `text` has in a row.
fn fence(text: &str, fewest: usize) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(fewest.max(longest + 1))
}

pub fn span(text: &str) -> String {
    let text = shortened(text);
    let fence = fence(&text, 1);
    let pad = if text.contains('`') { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}

pub fn block(command: &str) -> String {
    let command = shortened(command);
    let fence = fence(&command, 3);
    format!("{fence}sh\n{command}\n{fence}")
}

/// A [`span`] in a table. Nothing stays nothing.
pub fn cell(text: &str) -> String {
    if text.is_empty() { String::new() } else { span(text).replace('|', r"\|") }
}
