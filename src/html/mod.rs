//! What every page has. None has a script, or anything to load.
//!
//! Pages are `maud` templates, which escape whatever is put into them.

use std::io::{self, Write};

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::messages::inert;

const STYLE: &str = include_str!("style.css");

/// The page is about what `command` made of `subject`.
pub fn write(
    out: &mut dyn Write,
    command: &str,
    subject: &str,
    style: &'static str,
    body: Markup,
) -> io::Result<()> {
    let subject = inert(subject);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (command) ": " (subject) }
            style { (PreEscaped(STYLE)) (PreEscaped(style)) }
            main {
                h1 { (command) " " code { (subject) } }
                (body)
            }
        }
    };
    writeln!(out, "{}", page.into_string())
}
