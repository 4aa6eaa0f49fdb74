//! The `KEY=VALUE` words that follow a plugin's name.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use unladen_host::size::parse as parse_size;

const NO: [&str; 6] = ["false", "0", "f", "no", "n", "off"];
const YES: [&str; 6] = ["true", "1", "t", "yes", "y", "on"];

/// Those that nothing has taken yet.
pub struct Parameters(pub Vec<(String, OsString)>);

impl Parameters {
    pub fn read(words: Vec<OsString>, bare_key: &str) -> Self {
        let is_key = |key: &[u8]| {
            key.first().is_some_and(u8::is_ascii_alphabetic)
                && key.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte))
        };
        let pairs = words.into_iter().map(|word| {
            let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=');
            match (parts.next().filter(|key| is_key(key)), parts.next()) {
                (Some(key), Some(value)) => {
                    (String::from_utf8_lossy(key).into(), OsStr::from_bytes(value).into())
                }
                _ => (bare_key.into(), word),
            }
        });
        Self(pairs.collect())
    }

    /// The last one counts.
    pub fn take(&mut self, key: &str) -> Option<OsString> {
        self.0.extract_if(.., |(given, _)| given == key).last().map(|(_, value)| value)
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        self.take(key).map(|value| value.to_string_lossy().into())
    }

    /// Gives the first of `words` if the parameter is absent.
    pub fn one_of(&mut self, key: &str, words: &[&'static str]) -> Result<&'static str> {
        let Some(given) = self.text(key) else { return Ok(words[0]) };
        let word = words.iter().find(|word| word.eq_ignore_ascii_case(&given));
        word.copied()
            .with_context(|| format!("{key}={given} is not supported; use {}", words.join(", ")))
    }

    /// `false` if it is absent.
    pub fn is_on(&mut self, key: &str) -> Result<bool> {
        Ok(YES.contains(&self.one_of(key, &[NO, YES].concat())?))
    }

    pub fn size(&mut self) -> Result<u64> {
        let text = self.text("size").context("the plugin needs a size, such as size=1G")?;
        let sectors = text.strip_suffix(['s', 'S']).and_then(|count| count.parse::<u64>().ok());
        Ok(sectors.map_or_else(|| parse_size(&text), |count| Ok(count.saturating_mul(512)))?)
    }
}
