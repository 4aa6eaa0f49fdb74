//! What every page has. None has a script, or anything to load.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use crate::messages::inert;

const STYLE: &str = include_str!("style.css");

/// The page is about what `command` made of `subject`.
pub fn start(out: &mut dyn Write, command: &str, subject: &str, style: &str) -> io::Result<()> {
    let subject = Text(subject);
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{command}: {subject}</title>
<style>
{STYLE}{style}</style>
<main>
<h1>{command} <code>{subject}</code></h1>
"#
    )
}

pub fn end(out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "</main>\n</html>")
}

/// Shown as it is, in an element or in a quoted attribute.
pub struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        inert(self.0).chars().try_for_each(|character| match character {
            '&' => out.write_str("&amp;"),
            '<' => out.write_str("&lt;"),
            '>' => out.write_str("&gt;"),
            '"' => out.write_str("&quot;"),
            plain => out.write_char(plain),
        })
    }
}
