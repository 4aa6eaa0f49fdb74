//! Requests and replies, without I/O.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::Deserialize;

use super::json::{self, Raw};
use crate::program::{FAILED, UNAUTHORIZED};
use crate::run::Outcome;

/// In all the commands of one request.
pub const MOST_WORDS: usize = 1_000_000;
const MOST_COMMANDS: usize = 100_000;
const METHODS: &str = r#"["cancel_timer","handle_timeout","prepare_timer","reset_timer","run_commands","run_one_command","shutdown"]"#;

/// One command.
#[derive(Debug, PartialEq)]
pub struct BatchCommand {
    pub words: Vec<OsString>,
    pub stdin: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub enum Call {
    /// Bookkeeping that a Python server needs, and we do not.
    Nothing,
    Create,
    AcceptConnection,
    Shutdown,
    One(BatchCommand),
    Batch {
        commands: Vec<BatchCommand>,
        keep_going: bool,
    },
}

#[derive(Debug, PartialEq)]
pub struct Request {
    /// From an earlier `create`.
    pub object: Option<String>,
    pub call: Call,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keywords<'a> {
    #[serde(borrow, alias = "userargs", alias = "commands")]
    first: Option<Raw<'a>>,
    #[serde(borrow, alias = "stdin", alias = "keep_going")]
    second: Option<Raw<'a>>,
}

impl Request {
    pub fn parse(frame: &[u8]) -> Result<Self, String> {
        let (object, method, arguments, keywords): (_, String, Raw<'_>, Raw<'_>) =
            serde_json::from_slice(frame).or(Err("expected [ID, METHOD, [ARGS], {KWARGS}]"))?;
        let both = || {
            let mut given = json::list(arguments, 2, "arguments")?.into_iter();
            let Keywords { first, second } = json::parse(keywords, "the method's own keywords")?;
            let first = given.next().or(first).ok_or("an argument is missing")?;
            Ok::<_, String>((first, given.next().or(second).filter(|raw| raw.get() != "null")))
        };
        let mut words_left = MOST_WORDS;
        let call = match &*method {
            "dummy" | "incref" | "decref" => Call::Nothing,
            "cancel_timer" | "handle_timeout" | "prepare_timer" | "reset_timer" => Call::Nothing,
            "create" => Call::Create,
            "accept_connection" => Call::AcceptConnection,
            "shutdown" => Call::Shutdown,
            "run_one_command" => {
                let (words, stdin) = both()?;
                Call::One(BatchCommand::new(words, stdin, &mut words_left)?)
            }
            "run_commands" => {
                let (commands, keep_going) = both()?;
                let commands = json::list(commands, MOST_COMMANDS, "commands")?.into_iter();
                let commands =
                    commands.map(|command| BatchCommand::parse(command, &mut words_left));
                let keep_going =
                    keep_going.map_or(Ok(false), |raw| json::parse(raw, "a boolean"))?;
                Call::Batch { commands: commands.collect::<Result<_, _>>()?, keep_going }
            }
            _ => return Err(format!("there is no method {method:.60}")),
        };
        Ok(Self { object, call })
    }
}

impl BatchCommand {
    fn new(words: Raw<'_>, stdin: Option<Raw<'_>>, words_left: &mut usize) -> Result<Self, String> {
        let words = json::list(words, *words_left, "words")?;
        *words_left -= words.len();
        let words = words.into_iter().map(|word| json::text(word).map(OsString::from_vec));
        let stdin = stdin.map_or(Ok(Vec::new()), json::text)?;
        Ok(Self { words: words.collect::<Result<_, _>>()?, stdin })
    }

    /// A list of words, or `{"argv": WORDS, "stdin": TEXT}`.
    fn parse(raw: Raw<'_>, words_left: &mut usize) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Long<'a> {
            #[serde(borrow)]
            argv: Raw<'a>,
            #[serde(borrow)]
            stdin: Option<Raw<'a>>,
        }
        if raw.get().starts_with('[') {
            return Self::new(raw, None, words_left);
        }
        let Long { argv, stdin } =
            json::parse(raw, r#"[WORD...] or {"argv": [WORD...], "stdin": TEXT}"#)?;
        Self::new(argv, stdin, words_left)
    }

    pub fn write_words(&self, out: &mut dyn Write) -> io::Result<()> {
        json::write_list(out, &self.words, |out, word| json::write_text(out, word.as_bytes()))
    }

    pub fn write(out: &mut dyn Write, command: &Self) -> io::Result<()> {
        out.write_all(br#"{"argv":"#)?;
        command.write_words(out)?;
        out.write_all(br#","stdin":"#)?;
        json::write_text(out, &command.stdin)?;
        out.write_all(b"}")
    }
}

/// A batch as JSON Lines.
pub fn parse_lines(text: &[u8]) -> Result<Vec<BatchCommand>, String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(text);
    if is_malformed {
        return Err("it is not UTF-8; save it as UTF-8".into());
    }
    let lines = text.lines().map(str::as_bytes);
    let mut commands = Vec::new();
    let mut words_left = MOST_WORDS;
    for (number, line) in (1u64..).zip(lines).filter(|(_, line)| !line.trim_ascii().is_empty()) {
        let command = match serde_json::from_slice(line) {
            _ if commands.len() == MOST_COMMANDS => {
                Err(format!("a batch has at most {MOST_COMMANDS} commands"))
            }
            Ok(raw) => BatchCommand::parse(raw, &mut words_left),
            Err(error) => Err(format!("it is not one JSON value, from column {}", error.column())),
        };
        commands.push(command.map_err(|why| format!("line {number}: {why}"))?);
    }
    Ok(commands)
}

pub enum Reply {
    Nothing,
    Created(String),
    One(Outcome),
    /// `None` for a command that was not run.
    Batch(Vec<Option<Outcome>>),
    BadRequest(String),
    Failed(String),
    /// From the service, to a user that it does not admit.
    Stranger(String),
}

impl Reply {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let kind = match self {
            Self::BadRequest(_) => "TRACEBACK",
            Self::Failed(_) => "UNSERIALIZABLE",
            Self::Stranger(_) => "STRANGER",
            _ => "RETURN",
        };
        write!(out, r##"["#{kind}","##)?;
        match self {
            Self::Nothing => out.write_all(b"null"),
            Self::Created(object) => write!(out, r#"["{object}",{METHODS}]"#),
            Self::One(outcome) => write_outcome(out, outcome),
            Self::Batch(outcomes) => {
                json::write_list(out, outcomes, |out, outcome| match outcome {
                    Some(outcome) => write_outcome(out, outcome),
                    None => out.write_all(b"null"),
                })
            }
            Self::BadRequest(why) | Self::Failed(why) | Self::Stranger(why) => {
                json::write_text(out, why.as_bytes())
            }
        }?;
        out.write_all(b"]")
    }

    /// The results in a reply, which are one or many.
    pub fn outcomes(frame: &[u8], is_batch: bool) -> Result<Vec<Option<Outcome>>, (u8, String)> {
        let failed = |why| (FAILED, why);
        let (kind, value): (String, Raw<'_>) = serde_json::from_slice(frame)
            .map_err(|_| failed("this is no rootwrap service".into()))?;
        if kind != "#RETURN" {
            let status = if kind == "#STRANGER" { UNAUTHORIZED } else { FAILED };
            return Err((status, json::parse(value, "a message").map_err(failed)?));
        }
        let outcome = |raw| {
            let Some((status, stdout, stderr)) = json::parse(raw, "a result")? else {
                return Ok(None);
            };
            Ok(Some(Outcome { status, stdout: json::text(stdout)?, stderr: json::text(stderr)? }))
        };
        let all =
            if is_batch { json::list(value, MOST_COMMANDS, "results") } else { Ok(vec![value]) };
        all.and_then(|all| all.into_iter().map(outcome).collect()).map_err(failed)
    }
}

fn write_outcome(out: &mut dyn Write, outcome: &Outcome) -> io::Result<()> {
    write!(out, "[{},", outcome.status)?;
    json::write_text(out, &outcome.stdout)?;
    out.write_all(b",")?;
    json::write_text(out, &outcome.stderr)?;
    out.write_all(b"]")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn arguments_may_be_given_by_keyword() {
        let call = |json: &str| Request::parse(json.as_bytes()).map(|request| request.call);
        let cat = || BatchCommand { words: vec!["cat".into()], stdin: "x".into() };
        assert_eq!(call(r#"["1", "run_one_command", [["cat"], "x"], {}]"#), Ok(Call::One(cat())));
        assert_eq!(
            call(r#"["1", "run_one_command", [["cat"]], {"stdin": "x"}]"#),
            Ok(Call::One(cat()))
        );
        assert_eq!(
            call(
                r#"["1", "run_commands", [[{"argv": ["cat"], "stdin": "x"}]], {"keep_going": true}]"#
            ),
            Ok(Call::Batch { commands: vec![cat()], keep_going: true })
        );
        assert!(call(r#"["1", "run_one_command", [["cat"]], {"env": {}}]"#).is_err());
        assert!(call(&"[".repeat(1_000_000)).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_batch_reads_back_however_it_is_saved(commands: Vec<(Vec<u8>, Vec<u8>)>, end in "\n|\r\n| \n\n") {
            let command = |(word, stdin)| BatchCommand { words: vec![OsString::from_vec(word)], stdin };
            let commands: Vec<_> = commands.into_iter().map(command).collect();
            let mut text = Vec::from("\u{feff}");
            for command in &commands {
                BatchCommand::write(&mut text, command).unwrap();
                text.extend(end.bytes());
            }
            prop_assert_eq!(parse_lines(&text), Ok(commands));
        }

        #[test]
        fn nothing_panics(tail in r#"([\]\[{},:"1]|"a"|\\udc8|null|"argv":|\]\],\{\}\]){0,12}"#) {
            for method in ["run_one_command", "run_commands"] {
                crate::daemon::read_anything(format!(r#"[null,"{method}",[[{tail}"#).as_bytes());
            }
        }
    }
}
