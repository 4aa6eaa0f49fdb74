//! What there is to say of one filter, from its text alone.

use self::Severity::{Difference, Warning};
use crate::filter::{Filter, ROOT, Rule, base_name};
use crate::pattern::{Pattern, PatternError, translate};

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The wrapper would refuse every request.
    Error,
    /// It is unsafe, or does not do what it seems to.
    Warning,
    /// oslo.rootwrap gives it another meaning.
    Difference,
}

/// With arguments of the caller's choice, each can write any file or run any command.
const UNRESTRICTED: &str = "awk bash busybox chgrp chmod chown chroot cp dash dd dnsmasq env find haproxy \
    install insmod ionice ip keepalived ln mkfs mknod modprobe mount mv nice nsenter perl privsep-helper \
    python python2 python3 qemu-img rsync sed setfacl sh su sudo sysctl systemctl systemd-run tar tee \
    timeout unshare xargs zsh";

pub fn on(filter: &Filter) -> Vec<(Severity, String)> {
    let mut remarks = Vec::new();
    let mut say = |severity, text: &str| remarks.push((severity, text.to_owned()));
    let program = String::from_utf8_lossy(base_name(filter.executable.as_bytes()));
    let is_unrestricted = UNRESTRICTED.split(' ').any(|name| name == program);
    let takes_anything = |pattern: &Pattern| pattern.matches(b"of=/etc/shadow; id") == Ok(true);
    match &filter.rule {
        _ if !is_unrestricted || filter.user != ROOT => {}
        Rule::Command | Rule::Env { .. } => {
            say(Warning, &format!("{program} with any arguments is equal to full root"))
        }
        Rule::RegExp(patterns) if patterns.iter().any(takes_anything) => {
            say(
                Warning,
                &format!("{program} with a word of the caller's choice may be equal to full root"),
            );
        }
        _ => {}
    }
    if !filter.ignored.iter().all(String::is_empty) {
        say(
            Warning,
            &format!(
                "these fields are ignored, and restrict no word: {}",
                filter.ignored.join(", ")
            ),
        );
    }
    if filter.user != ROOT {
        say(
            Difference,
            "it runs with its user's group and groups, where the original keeps root's",
        );
    }
    match &filter.rule {
        Rule::Chaining => say(Warning, "a ChainingFilter never matches; use ChainingRegExpFilter"),
        Rule::IpNetnsExec if filter.user != ROOT => {
            say(Warning, "it never matches, since its user is not root")
        }
        Rule::Env { names, .. } if names.is_empty() => {
            say(Warning, "it never matches, since it names no variable")
        }
        Rule::Env { .. } if filter.executable.contains('=') => {
            say(Warning, "it never matches, since it names a variable twice");
        }
        Rule::RegExp(patterns) | Rule::ChainingRegExp(patterns) if patterns.is_empty() => {
            say(Warning, "it never matches, since it has no pattern");
        }
        Rule::Path(fields) if fields.is_empty() => {
            say(Warning, "it never matches, since it has no argument")
        }
        Rule::IpNetnsExec | Rule::ChainingRegExp(_) => {
            say(
                Difference,
                "it refuses an inner command that is a path to another file than its filter's",
            );
        }
        Rule::Ip => say(
            Difference,
            "it refuses batch mode, unknown options and every form that runs a command",
        ),
        Rule::Kill { .. } => say(
            Difference,
            "it takes a process id of plain digits only, and sends the signal itself",
        ),
        Rule::Path(fields) => {
            for field in fields {
                if field.contains(['*', '(', '\\']) {
                    say(
                        Warning,
                        &format!("`{field}` is taken as it stands: a PathFilter has no patterns"),
                    );
                } else if field.starts_with('/') && !field.ends_with('/') {
                    say(
                        Difference,
                        &format!("a name that only begins with {field} is not under it"),
                    );
                }
            }
        }
        _ => {}
    }
    if let Rule::RegExp(patterns) | Rule::ChainingRegExp(patterns) = &filter.rule {
        for pattern in patterns {
            on_pattern(pattern, |severity, text| {
                say(severity, &format!("`{}` {text}", pattern.source))
            });
        }
    }
    remarks
}

fn on_pattern(pattern: &Pattern, mut say: impl FnMut(Severity, &str)) {
    match (pattern.flaw(), translate(&pattern.source, true)) {
        (Some(flaw @ PatternError::Invalid(_)), _) => {
            say(Warning, &format!("never matches, since {flaw}"))
        }
        (Some(flaw @ PatternError::TooLarge), _) => {
            say(Warning, &format!("refuses every request that reaches it, since {flaw}"))
        }
        (Some(flaw), _) | (_, Err(flaw)) => {
            say(Difference, &format!("never matches, since {flaw}"))
        }
        (None, Ok(found)) => {
            if let Some(word) = climbing_word(pattern) {
                say(Warning, &format!("admits .. in a path, as in {word}"));
            }
            for (applies, text) in [
                (
                    found.has_open_branches,
                    "must match the whole word in every branch, and not only in the last",
                ),
                (found.has_ascii_digits, "takes only 0 to 9 as digits"),
                (found.takes_only_ascii, "takes only words in ASCII"),
            ] {
                if applies {
                    say(Difference, text);
                }
            }
        }
    }
}

/// Tries a few words, made of the pattern's own plain start and end.
fn climbing_word(pattern: &Pattern) -> Option<String> {
    let source = pattern.source.trim_start_matches('^').trim_end_matches('$').replace("\\.", "\0");
    let is_special = |character| r"\^$.*+?{}[]|()".contains(character);
    let plain = |part: Option<&str>| part.unwrap_or_default().replace('\0', ".");
    let start = plain(source.split(is_special).next());
    let end = plain(source.rsplit(is_special).next());
    let middles = ["../x", "x/../../x", "/../x", "/x/../../x", "../", "x/../../", "/x/../"];
    let words = middles
        .iter()
        .flat_map(|middle| [format!("{start}{middle}"), format!("{start}{middle}{end}")]);
    let mut paths = words.filter(|word| word.contains("/../"));
    paths.find(|word| !pattern.is_plain() && pattern.matches(word.as_bytes()) == Ok(true))
}
