//! Splitting a stream into lines of bounded length, and refusing one that is no request log.

use std::io::{BufRead, Read};

use encoding_rs::{Encoding, UTF_8};
use serde::Serialize;
use unladen_host::{Context, Error, Result};

use crate::line::{Line, Parser};

const LONGEST_LINE: usize = 1 << 20;
/// A file that starts with this much of something else is no log.
const LONGEST_PREAMBLE: usize = 16 << 20;

#[derive(Debug, Default, Serialize)]
pub struct Lines {
    /// Without the blank ones.
    pub total: u64,
    /// Cut off, or run together with another.
    pub damaged: u64,
    pub foreign: u64,
}

pub fn read(mut input: impl BufRead, mut each: impl FnMut(Line)) -> Result<Lines> {
    let mut parser = Parser::default();
    let mut lines = Lines::default();
    let mut spanning = Vec::new();
    let attempt = "cannot read it";
    let mut preamble = Some(0);
    if let Some(cause) = other_format(input.fill_buf().context(attempt)?) {
        return Err(Error::new(cause));
    }
    while preamble < Some(LONGEST_PREAMBLE) {
        let buffer = input.fill_buf().context(attempt)?;
        let (line, length) = match memchr::memchr(b'\n', buffer) {
            Some(end) => {
                let line = parser.parse(&buffer[..end]);
                input.consume(end + 1);
                (line, end + 1)
            }
            None if buffer.is_empty() => break,
            None => {
                spanning.clear();
                let mut limited = input.by_ref().take(LONGEST_LINE as u64);
                let length = limited.read_until(b'\n', &mut spanning).context(attempt)?;
                (parser.parse(&spanning), length)
            }
        };
        preamble = preamble.map(|so_far| so_far + length);
        match line {
            Line::Blank => continue,
            Line::Damaged => lines.damaged += 1,
            Line::Foreign => lines.foreign += 1,
            line => {
                preamble = None;
                each(line);
            }
        }
        lines.total += 1;
    }
    let cause = match preamble {
        None => return Ok(lines),
        Some(_) if lines.total == 0 => "it is empty",
        Some(_) => "it is not a request log",
    };
    Err(Error::new(format!(
        "{cause}; make one with `unladen disk serve --log` or nbdkit's log filter"
    )))
}

fn other_format(start: &[u8]) -> Option<String> {
    let (format, command) = match start {
        [0x1f, 0x8b, ..] => ("compressed", "zcat"),
        [0xfd, b'7', b'z', ..] => ("compressed", "xzcat"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ("compressed", "zstdcat"),
        [b'B', b'Z', b'h', ..] => ("compressed", "bzcat"),
        _ if Encoding::for_bom(start).is_some_and(|(encoding, _)| encoding != UTF_8) => {
            ("UTF-16", "iconv -f UTF-16 -t UTF-8")
        }
        [b'2', 0, ..] => ("UTF-16", "iconv -f UTF-16LE -t UTF-8"),
        [0, b'2', 0, ..] => ("UTF-16", "iconv -f UTF-16BE -t UTF-8"),
        [b'2', ..] if start.contains(&b'\r') && !start.contains(&b'\n') && start.len() > 512 => {
            ("text whose lines end in CR alone", "tr '\\r' '\\n' <")
        }
        _ => return None,
    };
    Some(format!("it is {format}; use `{command} LOG | unladen disk report -`"))
}
