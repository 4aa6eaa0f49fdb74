//! Plan files: the options of `unladen run` as TOML keys.
//!
//! The keys are a table and not a serde derive, which cannot match a key in any letter case or
//! suggest the nearest one.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use toml::de::{DeTable, DeValue};
use toml_writer::ToTomlValue;
use unladen_host::{Context, Error, Result, spelling};

use super::{Plan, Scratch, nofile};

const MOST_BYTES: u64 = 1 << 20;

type Setter = fn(&mut Plan, &DeValue<'_>) -> Result<()>;

const KEYS: [(&str, Setter); 14] = [
    ("fast", |plan, value| set(&mut plan.fast, switch(value))),
    ("nofile", |plan, value| set(&mut plan.nofile, word(value)?.parse().map(Some))),
    ("short-sweeps", |plan, value| set(&mut plan.short_sweeps, sweepers(value))),
    ("close-fds", |plan, value| set(&mut plan.close_fds, switch(value))),
    ("keep-fd", |plan, value| set(&mut plan.keep_fd, list(value, descriptor))),
    ("flush", |plan, value| set(&mut plan.flush, word(value)?.parse().map(Some))),
    ("keep-flush", |plan, value| set(&mut plan.keep_flush, list(value, |path| Ok(path.into())))),
    ("scratch", |plan, value| {
        set(&mut plan.scratch, list(value, |word| Scratch::parse(word.as_ref())))
    }),
    ("keep", |plan, value| set(&mut plan.keep, list(value, |path| Ok(path.into())))),
    ("keep-on-failure", |plan, value| set(&mut plan.keep_on_failure, switch(value))),
    ("own-accounting", |plan, value| set(&mut plan.own_accounting, switch(value))),
    ("owner-uids", |plan, value| set(&mut plan.owner_uids, word(value)?.parse().map(Some))),
    ("user", |plan, value| set(&mut plan.user, word(value).map(Some))),
    ("schema", |_, value| match word(value)?.as_str() {
        "1" => Ok(()),
        _ => Err(Error::new("this unladen reads schema 1").way_out("use a newer one")),
    }),
];

impl Plan {
    /// Completes the plan of a command line from the environment and then from a plan file.
    pub fn complete(mut self, file: Option<&Path>) -> Result<Self> {
        if self.nofile.is_none() {
            self.nofile = nofile::from_environment(|name| std::env::var_os(name))?;
        }
        Ok(match file {
            Some(file) => self.over(read(file)?),
            None => self,
        })
    }

    /// This plan as a plan file. Fails if a path in it is not UTF-8.
    pub fn to_toml(&self) -> Result<String> {
        write(self)
    }
}

fn read(path: &Path) -> Result<Plan> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
        .context(format_args!("cannot read the plan file {}", path.display()))?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(Error::new(format_args!("{} is over 1 MiB", path.display()))
            .way_out("check that it is a plan file"));
    }
    parse(&bytes).map_err(|(line, error)| {
        Error::new(format_args!("{}, line {line}: {error}", path.display()))
    })
}

/// A key is a flag without its dashes, and a repeated flag is an array.
fn write(plan: &Plan) -> Result<String> {
    let mut text = String::from("schema = 1\n");
    for same_key in plan.options().chunk_by(|a, b| a.0 == b.0) {
        let values = same_key.iter().filter_map(|(_, value)| value.as_deref());
        let values: Vec<_> = values.map(spelling::utf8).collect::<Result<_>>()?;
        let value = match values[..] {
            [] => true.to_toml_value(),
            [value] => value.to_toml_value(),
            _ => values.to_toml_value(),
        };
        text += &format!("{} = {value}\n", same_key[0].0);
    }
    Ok(text)
}

/// Fails with the number of the line at fault.
fn parse(bytes: &[u8]) -> Result<Plan, (usize, Error)> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = &*text;
    let line_at = |offset| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    if is_malformed {
        let line = line_at(text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
        return Err((line, Error::new("this is not UTF-8").way_out("save the file as UTF-8")));
    }
    let table = DeTable::parse(text).map_err(|error| {
        let line = line_at(error.span().map_or(0, |span| span.start));
        (line, Error::new(error.message()).way_out(syntax_advice(text, line)))
    })?;

    let mut entries: Vec<_> = table.get_ref().iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let names: [_; KEYS.len()] = std::array::from_fn(|index| (KEYS[index].0, index));
    let mut plan = Plan::default();
    let mut seen = [false; KEYS.len()];
    for (key, value) in entries {
        let at_key = |error| (line_at(key.span().start), error);
        let index = spelling::choose("key", key.get_ref(), &names).map_err(at_key)?;
        let (name, setter) = KEYS[index];
        if std::mem::replace(&mut seen[index], true) {
            return Err(at_key(Error::new(format_args!("{name} is set twice; remove one"))));
        }
        setter(&mut plan, value.get_ref()).context(name).map_err(at_key)?;
    }
    Ok(plan)
}

/// Names the cause where it is a character that cannot be told by eye.
fn syntax_advice(text: &str, line: usize) -> &'static str {
    let line = text.split('\n').nth(line - 1).unwrap_or_default();
    if line.contains('\0') {
        "this is UTF-16 or binary data, so save the file as UTF-8"
    } else if line.trim_end().contains('\r') {
        "the lines end in CR alone, so save the file with LF or CRLF"
    } else if line.contains(['“', '”', '‘', '’']) {
        "replace the curly quotes with straight ones"
    } else if line.contains('\u{a0}') {
        "replace the no-break space with a plain one"
    } else {
        "a plan is TOML, with lines like flush = \"defer\""
    }
}

fn set<T>(field: &mut T, value: Result<T>) -> Result<()> {
    *field = value?;
    Ok(())
}

fn expected(wanted: &str, found: &DeValue<'_>) -> Error {
    Error::new(format_args!("expected {wanted}, found this {}", found.type_str()))
}

fn switch(value: &DeValue<'_>) -> Result<bool> {
    value.as_bool().ok_or_else(|| expected("true or false", value))
}

/// A string or a whole number, as it would be typed after the flag.
fn word(value: &DeValue<'_>) -> Result<String> {
    match value {
        DeValue::String(text) if text.is_empty() => Err(Error::new("the text is empty")),
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .context("cannot read the number"),
        _ => Err(expected("quoted text, as it would follow the flag", value)),
    }
}

/// One word or an array of them.
fn list<T>(value: &DeValue<'_>, item: fn(&str) -> Result<T>) -> Result<Vec<T>> {
    match value.as_array() {
        Some(values) => values.iter().map(|value| item(&word(value.get_ref())?)).collect(),
        None => Ok(vec![item(&word(value)?)?]),
    }
}

fn descriptor(word: &str) -> Result<u32> {
    word.parse().map_err(|_| Error::new(format_args!("{word:?} is not a descriptor's number")))
}

fn sweepers(value: &DeValue<'_>) -> Result<Option<Vec<String>>> {
    if let Some(on) = value.as_bool() {
        return Ok(on.then(Vec::new));
    }
    let words = list(value, |word| Ok(word.to_owned()))?;
    Ok(Some(words.iter().flat_map(|word| word.split(',')).map(str::to_owned).collect()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FULL: &str = r#"schema = 1
fast = true
nofile = 4_096
short-sweeps = ["a", "b,c"]
close-fds = true
keep-fd = [7, 9]
flush = "defer"
keep-flush = "cache"
scratch = ["build,size=1G", "/tmp,store=disk"]
keep = ["build/out"]
keep-on-failure = true
own-accounting = true
owner-uids = "70000-70009"
user = "builder"
"#;

    fn fault(bytes: &[u8]) -> (usize, String) {
        let (line, error) = parse(bytes).unwrap_err();
        (line, error.to_string())
    }

    #[test]
    fn every_option_has_a_key() {
        assert_eq!(
            parse(FULL.as_bytes()).unwrap().to_flags().join(" ".as_ref()),
            "--fast --nofile=4096 --short-sweeps=a,b,c --close-fds --keep-fd=7 --keep-fd=9 \
             --flush=defer --keep-flush=cache --scratch=build,size=1G --scratch=/tmp,store=disk \
             --keep=build/out --keep-on-failure --own-accounting --owner-uids=70000-70009 \
             --user=builder"
        );
    }

    #[test]
    fn a_written_plan_is_read_back() {
        let mut plan = parse(FULL.as_bytes()).unwrap();
        plan.keep.push("a \"b\" = 'c'\n\\\u{7f}".into());
        for plan in [plan, Plan::default(), Plan { short_sweeps: Some(vec![]), ..Plan::default() }]
        {
            assert_eq!(parse(write(&plan).unwrap().as_bytes()), Ok(plan));
        }
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let saved = format!("\u{feff}\n{}", FULL.trim_end())
            .replace('\n', " \r\n\r\n")
            .replace("close-fds", "Close_Fds")
            .replace("defer", "DEFER");
        assert_eq!(parse(saved.as_bytes()), parse(FULL.as_bytes()));
        let utf16: Vec<_> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse(&utf16), parse(FULL.as_bytes()));
    }

    #[test]
    fn a_wrong_key_gets_its_line_and_the_nearest_one() {
        let expected = r#"unknown key "flsuh"; the nearest is "flush""#;
        assert_eq!(fault(b"fast = true\n\nflsuh = 'drop'\naaa = 1"), (3, expected.into()));
        assert!(fault(b"quiet = true").1.contains("fast, nofile"));
    }

    #[test]
    fn other_faults_get_their_line_and_cause() {
        for (text, line, cause) in [
            (&b"\nflush = defer"[..], 2, "TOML"),
            (b"\nflush = 'never'", 2, "keep, defer or drop"),
            (b"fast = 'yes'", 1, "true or false"),
            (b"keep_fd = 1\nkeep-fd = 2", 2, "twice"),
            (b"keep-fd = [-1]", 1, "descriptor"),
            (b"[[scratch]]\npath = 'a'", 1, "quoted text"),
            (b"schema = 2", 1, "newer"),
            (b"f\0a\0", 1, "UTF-16"),
            (b"\nuser = '\xe9'", 2, "UTF-8"),
            (b"fast = true\rflush = 'drop'\r", 1, "CR alone"),
            ("flush = “drop”".as_bytes(), 1, "curly"),
        ] {
            let (found, message) = fault(text);
            assert!(found == line && message.contains(cause), "{text:?}: {found}: {message}");
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert_eq!(fault(format!("keep = {}", "[".repeat(100_000)).as_bytes()).0, 1);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damage_is_accepted_or_blamed_on_a_real_line(
            edits in prop::collection::vec((0..FULL.len(), any::<u8>()), 1..4)
        ) {
            let mut bytes = FULL.as_bytes().to_vec();
            edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            if let Err((line, _)) = parse(&bytes) {
                prop_assert!((1..=bytes.split(|&byte| byte == b'\n').count()).contains(&line));
            }
        }
    }
}
