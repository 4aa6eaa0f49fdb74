//! What the original might accept where we do not. This never allows anything.
//!
//! A request that we turn down goes on to later filters. If the original would have stopped here,
//! one of those could run it as another user than the operator has ever seen.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::definition::{Filter, ROOT, Rule};
use super::ip;
use crate::host::Host;
use crate::pattern::Pattern;

impl Filter {
    /// If it might, the tail that another filter must then accept, which is empty unless it chains.
    pub fn original_may_accept<'a>(
        &self,
        words: &'a [&'a [u8]],
        host: &dyn Host,
    ) -> Option<&'a [&'a [u8]]> {
        let [program, arguments @ ..] = words else { return None };
        let may_match =
            |all: &[Pattern]| all.iter().zip(words).all(|(one, word)| one.original_may_match(word));
        let may_fit = |(field, word): (&String, &&[u8])| match field.starts_with('/') {
            true => (host.real_path(OsStr::from_bytes(word).as_ref()))
                .is_none_or(|real| real.as_os_str().as_bytes().starts_with(field.as_bytes())),
            false => field == "pass" || field.as_bytes() == *word,
        };
        let may = match &self.rule {
            Rule::ChainingRegExp(patterns) => {
                return words
                    .get(patterns.len()..)
                    .filter(|tail| !tail.is_empty() && may_match(patterns));
            }
            Rule::IpNetnsExec if self.user == ROOT => {
                return self.matches(words, host).ok().map(|found| found.tail);
            }
            Rule::RegExp(patterns) => patterns.len() == words.len() && may_match(patterns),
            Rule::Path(fields) => {
                self.is_named(program)
                    && fields.len() == arguments.len()
                    && fields.iter().zip(arguments).all(may_fit)
            }
            Rule::Ip => program == b"ip" && ip::passes_the_original(arguments),
            Rule::Kill { .. } => {
                program == b"kill"
                    && arguments
                        .last()
                        .is_some_and(|pid| !pid.iter().all(u8::is_ascii_digit) || pid.len() > 10)
            }
            _ => false,
        };
        (may || self.matches(words, host).is_ok()).then_some(&[])
    }
}
