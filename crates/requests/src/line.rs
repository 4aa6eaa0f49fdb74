//! One line of a request log.
//!
//! A line must be whole to count, so that one which another writer broke into is not misread.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Read,
    Write,
    Flush,
    Trim,
    Zero,
    Cache,
    Extents,
}

impl Action {
    pub const ALL: [Self; 7] =
        [Self::Read, Self::Write, Self::Flush, Self::Trim, Self::Zero, Self::Cache, Self::Extents];

    pub fn name(self) -> &'static str {
        ["read", "write", "flush", "trim", "zero", "cache", "extents"][self as usize]
    }

    pub fn carries_data(self) -> bool {
        matches!(self, Self::Read | Self::Write)
    }
}

/// No server answers a longer read or write.
const LARGEST_TRANSFER: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub action: Action,
    pub id: u64,
    pub offset: u64,
    pub length: u64,
    pub has_fua: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Connect {
    pub export: String,
    pub is_tls: bool,
    /// Only our server writes these two.
    pub disk: Option<String>,
    pub grace_micros: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    Connect(Connect),
    Start(Request),
    End { action: Action, id: u64, is_error: bool },
    Disconnect,
}

/// Times are in microseconds since 1970.
#[derive(Debug, PartialEq)]
pub enum Line {
    Of {
        connection: u64,
        time: u64,
        event: Event,
    },
    ServerStarted,
    /// Of the log, and of no interest.
    Other,
    Blank,
    /// Cut off, or run together with another.
    Damaged,
    Foreign,
}

const SECOND_WIDTH: usize = "2026-01-31 23:59:59".len();
const STAMP_WIDTH: usize = SECOND_WIDTH + ".123456 ".len();

/// Works out the date only when it changes.
#[derive(Default)]
pub struct Parser {
    second: Option<([u8; SECOND_WIDTH], u64)>,
}

impl Parser {
    pub fn parse(&mut self, line: &[u8]) -> Line {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        let time = self.time(line);
        let whole = time.and_then(|time| Cursor(&line[STAMP_WIDTH..]).line(time));
        whole.unwrap_or_else(|| classify(line))
    }

    fn time(&mut self, line: &[u8]) -> Option<u64> {
        let (text, rest) = line.split_first_chunk::<SECOND_WIDTH>()?;
        let [b'.', fraction @ .., b' '] = rest.first_chunk::<8>()? else { return None };
        let second = match self.second {
            Some((known, second)) if known == *text => second,
            _ => {
                let time = humantime::parse_rfc3339_weak(str::from_utf8(text).ok()?).ok()?;
                self.second
                    .insert((*text, time.duration_since(std::time::UNIX_EPOCH).ok()?.as_secs()))
                    .1
            }
        };
        let mut fraction = Cursor(fraction);
        let micros = fraction.number(10)?;
        fraction.0.is_empty().then_some(second * 1_000_000 + micros)
    }
}

/// For a line that cannot be used.
fn classify(line: &[u8]) -> Line {
    let holds = |part: &[u8]| line.windows(part.len()).any(|window| window == part);
    let shape = line
        .iter()
        .map(|&byte| if byte.is_ascii_digit() { b'0' } else { byte.to_ascii_lowercase() });
    let is_start =
        shape.zip(b"0000-00-00 00:00:00.000000 connection=").all(|(is, wanted)| is == *wanted);
    match line {
        [] => Line::Blank,
        _ if is_start || holds(b"connection=") || holds(b" count=0x") || holds(b" return=") => {
            Line::Damaged
        }
        _ => Line::Foreign,
    }
}

/// What is left of a line.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn line(mut self, time: u64) -> Option<Line> {
        if self.take("connection=").is_none() {
            return match self.take("ready") {
                Some(()) => self.settings(|_, _| {}).map(|()| Line::ServerStarted),
                None => self.other(),
            };
        }
        let connection = self.number(10)?;
        self.take(" ")?;
        let is_end = self.take("...").is_some();
        let event = match self.action() {
            Some(action) if is_end => self.end(action)?,
            Some(action) => Event::Start(self.request(action)?),
            None if self.take("connect").is_some() => Event::Connect(self.connect()?),
            None if self.take("disconnect").is_some() => {
                self.settings(|_, _| {}).map(|()| Event::Disconnect)?
            }
            None => return self.other(),
        };
        Some(Line::Of { connection, time, event })
    }

    fn action(&mut self) -> Option<Action> {
        let (action, rest) = match self.0.first()?.to_ascii_lowercase() {
            b'r' => (Action::Read, self.take("read")),
            b'w' => (Action::Write, self.take("write")),
            _ => return Action::ALL.into_iter().find(|action| self.take(action.name()).is_some()),
        };
        rest.and(Some(action))
    }

    fn other(mut self) -> Option<Line> {
        self.take("...");
        let words = ["preconnect ", "listexports ", "fork"];
        words.into_iter().find_map(|word| self.take(word)).map(|()| Line::Other)
    }

    fn request(mut self, action: Action) -> Option<Request> {
        let id = self.take(" id=").and_then(|()| self.number(10))?;
        let mut request = Request { action, id, offset: 0, length: 0, has_fua: false };
        if action != Action::Flush {
            request.offset = self.take(" offset=0x").and_then(|()| self.number(16))?;
            request.length = self.take(" count=0x").and_then(|()| self.number(16))?;
        }
        self.0 = self.0.strip_suffix(b" ...")?;
        self.settings(|key, value| {
            request.has_fua |= key.eq_ignore_ascii_case(b"fua") && value == b"1"
        })?;
        let is_possible =
            request.offset.checked_add(request.length).is_some_and(|end| end <= 1 << 63)
                && (request.length <= LARGEST_TRANSFER || !action.carries_data());
        is_possible.then_some(request)
    }

    fn end(mut self, action: Action) -> Option<Event> {
        let id = self.take(" id=").and_then(|()| self.number(10))?;
        if self.take(" extents=(").is_some() {
            self.0 = &self.0[self.0.iter().position(|&byte| byte == b')')? + 1..];
        }
        let is_error = self.take(" return=0").is_none();
        if is_error {
            self.take(" return=-1")?;
        }
        self.settings(|_, _| {}).map(|()| Event::End { action, id, is_error })
    }

    fn connect(mut self) -> Option<Connect> {
        let mut connect = Connect::default();
        if self.take(" export=").is_some() {
            connect.export = self.quoted()?;
        }
        let mut has_size = false;
        self.settings(|key, value| {
            let value = String::from_utf8_lossy(value).to_ascii_lowercase();
            match &key.to_ascii_lowercase()[..] {
                b"size" => has_size = true,
                b"tls" => connect.is_tls = value == "1",
                b"disk" => connect.disk = Some(value),
                b"grace" => {
                    connect.grace_micros =
                        value.parse().ok().map(|seconds: f64| (seconds * 1e6) as u64)
                }
                _ => {}
            }
        })?;
        has_size.then_some(connect)
    }

    /// A word as a shell would read it.
    fn quoted(&mut self) -> Option<String> {
        if self.take("\"").is_none() {
            return Some(String::from_utf8_lossy(self.take_while(|byte| byte != b' ')).into());
        }
        let mut text = Vec::new();
        loop {
            let (byte, rest) = match self.0 {
                [b'\\', byte @ (b'$' | b'`' | b'\\' | b'"'), rest @ ..] => (byte, rest),
                [b'"', ..] => {
                    return self.take("\"").map(|()| String::from_utf8_lossy(&text).into());
                }
                other => other.split_first()?,
            };
            text.push(*byte);
            self.0 = rest;
        }
    }

    /// The rest, which must be like ` fua=1 fast=0`.
    fn settings(mut self, mut each: impl FnMut(&[u8], &[u8])) -> Option<()> {
        while !self.0.is_empty() {
            self.take(" ")?;
            let key = self.take_while(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            self.take("=")?;
            let sign = self.take("-");
            let value = self.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
            (!value.is_empty()).then_some(())?;
            if sign.is_none() {
                each(key, value);
            }
        }
        Some(())
    }

    #[inline(always)]
    fn take(&mut self, text: &str) -> Option<()> {
        let (start, rest) = self.0.split_at_checked(text.len())?;
        (start == text.as_bytes() || start.eq_ignore_ascii_case(text.as_bytes()))
            .then(|| self.0 = rest)
    }

    fn take_while(&mut self, is_wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let (start, rest) =
            self.0.split_at(self.0.iter().take_while(|&&byte| is_wanted(byte)).count());
        self.0 = rest;
        start
    }

    #[inline(always)]
    fn number(&mut self, radix: u32) -> Option<u64> {
        let mut number = 0u64;
        let mut length = 0;
        // A table, since hexadecimal digits and letters come in no order that a branch could learn.
        while let Some(&byte) = self.0.get(length)
            && u32::from(DIGITS[usize::from(byte)]) < radix
        {
            number =
                number.checked_mul(radix.into())?.checked_add(DIGITS[usize::from(byte)].into())?;
            length += 1;
        }
        self.0 = &self.0[length..];
        (length > 0).then_some(number)
    }
}

const DIGITS: [u8; 256] = {
    let mut digits = [u8::MAX; 256];
    let mut byte = 0u8;
    while byte < 128 {
        if let Some(digit) = (byte as char).to_digit(16) {
            digits[byte as usize] = digit as u8;
        }
        byte += 1;
    }
    digits
};

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const STAMP: &str = "2001-09-09 01:46:40.000007";
    const TEXTS: [&str; 7] = [
        r#"connection=3 Connect export="a \"b\" \$c" tls=1 size=0x400 disk=00FF grace=1.5"#,
        "connection=3 Write id=12 offset=0x1a00 count=0x200 fua=1 ...",
        "connection=3 ...Write id=12 return=-1 error=ENOSPC",
        "connection=3 Flush id=13 ...",
        r#"connection=3 ...Extents id=14 extents=(0x0 0x8000 "hole,zero") return=0"#,
        "connection=3 Disconnect transactions=3",
        "Ready thread_model=3",
    ];

    fn parse(line: &str) -> Line {
        Parser::default().parse(line.as_bytes())
    }

    #[test]
    fn each_kind_of_line_gives_its_values() {
        let export = r#"a "b" $c"#.into();
        let disk = Some("00ff".into());
        let events = [
            Event::Connect(Connect { export, is_tls: true, disk, grace_micros: Some(1_500_000) }),
            Event::Start(Request {
                action: Action::Write,
                id: 12,
                offset: 0x1a00,
                length: 512,
                has_fua: true,
            }),
            Event::End { action: Action::Write, id: 12, is_error: true },
            Event::Start(Request {
                action: Action::Flush,
                id: 13,
                offset: 0,
                length: 0,
                has_fua: false,
            }),
            Event::End { action: Action::Extents, id: 14, is_error: false },
            Event::Disconnect,
        ];
        let lines =
            events.map(|event| Line::Of { connection: 3, time: 1_000_000_000_000_007, event });
        for (text, line) in TEXTS.iter().zip(lines.into_iter().chain([Line::ServerStarted])) {
            assert_eq!(parse(&format!("{STAMP} {text}")), line);
        }
    }

    #[test]
    fn other_lines_are_told_apart() {
        assert_eq!(parse(" \r\n"), Line::Blank);
        assert_eq!(parse(&format!("{STAMP} ...Preconnect id=1 return=0")), Line::Other);
        assert_eq!(parse(&format!("{STAMP} backup started")), Line::Foreign);
        assert_eq!(parse("nbdkit: debug: memory: open"), Line::Foreign);
        for impossible in ["offset=0xffffffffffffffff count=0x1", "offset=0x0 count=0xffffffff"] {
            assert_eq!(
                parse(&format!("{STAMP} connection=1 Read id=1 {impossible} ...")),
                Line::Damaged
            );
        }
    }

    #[test]
    fn a_request_that_is_cut_anywhere_is_damaged_whatever_follows() {
        for first in [TEXTS[1], TEXTS[3]].map(|text| format!("{STAMP} {text}")) {
            for cut in (1..first.len()).map(|length| &first[..length]) {
                assert_eq!(parse(cut), Line::Damaged, "{cut}");
                for second in TEXTS.iter().take(6) {
                    assert_eq!(parse(&format!("{cut}{STAMP} {second}")), Line::Damaged, "{cut}");
                }
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(6), cases: 4000, ..Default::default()
        })]

        #[test]
        fn a_changed_line_never_panics(which in 0..7usize, at in 0..120usize, noise: Vec<u8>, gone in 0..9usize) {
            let mut line = format!("{STAMP} {}", TEXTS[which]).into_bytes();
            let at = at.min(line.len());
            line.splice(at..line.len().min(at + gone), noise.into_iter().take(3));
            let parsed = Parser::default().parse(&line);
            line.extend(b"\r\n");
            prop_assert_eq!(Parser::default().parse(&line), parsed);
        }
    }
}
