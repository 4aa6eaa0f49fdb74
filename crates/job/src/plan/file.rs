//! Plan files: the options of `unladen run` as TOML keys.
//!
//! The keys are a table and not a serde derive, which cannot match a key in any letter case or
//! suggest the nearest one.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use toml::de::{DeTable, DeValue};
use toml_writer::ToTomlValue;
use unladen_host::{Context, Error, Result, duration, refuse_if, size, spelling};

use super::{Plan, Scratch, Setup, nofile};

const MOST_BYTES: u64 = 1 << 20;

type Setter<T> = fn(&mut T, &DeValue<'_>) -> Result<()>;
/// An error, with the offset in the text of the key at fault.
type Fault = (usize, Error);

/// The keys of a `[[setup]]` table.
const SETUP_KEYS: [(&str, Setter<Setup>); 4] = [
    ("run", |setup, value| set(&mut setup.command, word(value).map(Into::into))),
    ("key", |setup, value| set(&mut setup.key, list(value, |text| Ok(text.into())))),
    ("key-file", |setup, value| set(&mut setup.key_file, list(value, |path| Ok(path.into())))),
    ("key-from", |setup, value| set(&mut setup.key_from, list(value, |text| Ok(text.into())))),
];

const KEYS: [(&str, Setter<Plan>); 25] = [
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
    // Tables are read by `parse`. A lone set-up may also be written as its flags are.
    ("setup", |plan, value| match tables(value)[..] {
        [] if value.is_array() => {
            Err(Error::new("give each set-up a [[setup]] table, with run and its keys"))
        }
        [] => SETUP_KEYS[0].1(lone_setup(plan), value),
        _ => Ok(()),
    }),
    ("key", |plan, value| SETUP_KEYS[1].1(lone_setup(plan), value)),
    ("key-file", |plan, value| SETUP_KEYS[2].1(lone_setup(plan), value)),
    ("key-from", |plan, value| SETUP_KEYS[3].1(lone_setup(plan), value)),
    ("setup-cache", |plan, value| {
        set(&mut plan.layering.setup_cache, list(value, |path| Ok(path.into())))
    }),
    ("setup-as-root", |_, _| {
        Err(Error::new("a plan file cannot ask for root")
            .way_out("give the option on the command line"))
    }),
    ("max-age", |plan, value| {
        set(&mut plan.layering.max_age, duration::parse(&word(value)?).map(Some))
    }),
    ("layers", |plan, value| set(&mut plan.layering.layers, Ok(Some(word(value)?.into())))),
    ("layers-size", |plan, value| {
        set(&mut plan.layering.layers_size, size::parse_large(&word(value)?).map(Some))
    }),
    ("registry", |plan, value| set(&mut plan.layering.registry, word(value)?.parse().map(Some))),
    ("push", |plan, value| set(&mut plan.layering.push, switch(value))),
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
        let Some(file) = file else { return Ok(self) };
        let lower = read(file)?;
        // The file may be the user's, and a layer can hold a program that is setuid root.
        let names_registry = self.layering.registry.is_none() && lower.layering.registry.is_some();
        refuse_if(
            self.user.is_some() && names_registry,
            "with --user, a plan file cannot choose the registry; give --registry on the command line",
        )?;
        Ok(self.over(lower))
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
    let mut text = format!("schema = 1\n{}", lines(&plan.options())?);
    for setup in &plan.setup {
        let options = [("run", setup.command.clone())].into_iter().chain(setup.key_options());
        let options = Vec::from_iter(options.map(|(name, value)| (name, Some(value))));
        text += &format!("\n[[setup]]\n{}", lines(&options)?);
    }
    Ok(text)
}

fn lines(options: &[(&str, Option<OsString>)]) -> Result<String> {
    let mut text = String::new();
    for same_key in options.chunk_by(|a, b| a.0 == b.0) {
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
    // The library would keep each CR of a set-up that has several lines, and a shell trips on them.
    let text = &*text.replace("\r\n", "\n");
    let line_at = |offset| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    if is_malformed {
        let line = line_at(text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
        return Err((line, Error::new("this is not UTF-8").way_out("save the file as UTF-8")));
    }
    let table = DeTable::parse(text).map_err(|error| {
        let line = line_at(error.span().map_or(0, |span| span.start));
        (line, Error::new(error.message()).way_out(syntax_advice(text, line)))
    })?;

    read_plan(table.get_ref()).map_err(|(offset, error)| (line_at(offset), error))
}

fn read_plan(table: &DeTable<'_>) -> Result<Plan, Fault> {
    let mut plan: Plan = read_table(table, &KEYS)?;
    for (key, value) in table.iter().filter(|(key, _)| key.get_ref().eq_ignore_ascii_case("setup"))
    {
        let tables = tables(value.get_ref());
        if !tables.is_empty() && !plan.setup.is_empty() {
            let error = Error::new("a key option stands outside the [[setup]] tables");
            return Err((key.span().start, error.way_out("move it into its own")));
        }
        for table in tables {
            plan.setup.push(read_table(table, &SETUP_KEYS)?);
        }
    }
    Ok(plan)
}

fn read_table<T: Default>(
    table: &DeTable<'_>,
    keys: &[(&'static str, Setter<T>)],
) -> Result<T, Fault> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let names = Vec::from_iter(keys.iter().enumerate().map(|(index, (name, _))| (*name, index)));
    let mut target = T::default();
    let mut seen = vec![false; keys.len()];
    for (key, value) in entries {
        let at_key = |error| (key.span().start, error);
        let index = spelling::choose("key", key.get_ref(), &names).map_err(|error| {
            let is_misplaced = KEYS.iter().any(|(name, _)| name == key.get_ref());
            at_key(if is_misplaced {
                error.way_out("or move it above the first [[setup]]")
            } else {
                error
            })
        })?;
        let (name, setter) = keys[index];
        if std::mem::replace(&mut seen[index], true) {
            return Err(at_key(Error::new(format_args!("{name} is set twice; remove one"))));
        }
        setter(&mut target, value.get_ref()).context(name).map_err(at_key)?;
    }
    Ok(target)
}

/// A table, or an array of nothing else.
fn tables<'a, 'text>(value: &'a DeValue<'text>) -> Vec<&'a DeTable<'text>> {
    match value.as_array() {
        Some(values) => values
            .iter()
            .map(|it| it.get_ref().as_table())
            .collect::<Option<_>>()
            .unwrap_or_default(),
        None => Vec::from_iter(value.as_table()),
    }
}

fn lone_setup(plan: &mut Plan) -> &mut Setup {
    plan.setup.resize_with(1, Setup::default);
    &mut plan.setup[0]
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
setup-cache = "downloads"
max-age = "90m"
layers = "/srv/layers"
layers-size = "5G"
registry = "oci://host/name"
push = true
[[setup]]
run = "base"
key = 1
[[setup]]
key-from = "resolve"
key-file = ["a", "b"]
run = "dependencies"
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
             --user=builder --setup-cache=downloads --max-age=1h 30m --layers=/srv/layers \
             --layers-size=5G --registry=oci://host/name --push --setup=base --key=1 \
             --setup=dependencies --key-file=a --key-file=b --key-from=resolve"
        );
    }

    #[test]
    fn a_set_up_of_several_lines_has_no_carriage_returns() {
        let plan = parse(b"[[setup]]\r\nrun = '''\r\none\r\ntwo\r\n'''").unwrap();
        assert_eq!(plan.setup[0].command, "one\ntwo\n");
    }

    #[test]
    fn a_lone_set_up_needs_no_table() {
        let flags = parse(b"key-file = 'list'\nsetup = 'install'").unwrap().to_flags();
        assert_eq!(flags, ["--setup=install", "--key-file=list"]);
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
            (b"setup-as-root = true", 1, "command line"),
            (b"setup = ['a', 'b']", 1, "[[setup]]"),
            (b"key = 1\n[[setup]]\nrun = 'a'", 2, "outside"),
            (b"[[setup]]\nrun = 'a'\nfast = true", 3, "above the first"),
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
