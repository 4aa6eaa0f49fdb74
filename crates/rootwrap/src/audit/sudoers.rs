//! The filters that sudo can apply by itself.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use super::naming::{place, program_word};
use crate::filter::{Filter, Rule, base_name};
use crate::pattern::Pattern;
use crate::policy::Policy;
use crate::trust::writer_other_than;

/// What [`sudoers`] made.
pub struct Sudoers {
    /// The rules, and as comments the filters that have none.
    pub text: String,
    /// How many filters have a rule.
    pub exact: usize,
    /// How many do not.
    pub left_out: usize,
}

/// Rules that let `caller` run what some of the filters do, and nothing more.
pub fn sudoers(policy: &Policy, caller: &str) -> Result<Sudoers, String> {
    if !is_user_name(caller) {
        return Err(format!("{caller:?} cannot stand for one user in sudoers; give a login name"));
    }
    let mut rules = Vec::new();
    let mut comments = Vec::new();
    // By the program that they are for, or `None` where a pattern says.
    let mut users: HashMap<Option<&[u8]>, HashSet<&String>> = HashMap::new();
    for filter in &policy.filters {
        // A name must not end the comment, nor begin it with a directive or a user id.
        let label = format!("# Filter {} ({})", filter.name, place(filter));
        // The first filter that accepts decides the user, which sudo would leave to the caller.
        let word = program_word(filter);
        let is_pattern = matches!(filter.rule, Rule::RegExp(_) | Rule::ChainingRegExp(_))
            && word.contains(|c| !is_plain_character(c) || ".+".contains(c));
        let name = (!is_pattern).then(|| base_name(word.as_bytes()));
        let mut others = [name, None].into_iter().filter_map(|name| users.get(&name)).flatten();
        let is_shadowed = others.any(|user| *user != &filter.user);
        users.entry(name).or_default().insert(&filter.user);
        let shadowed = Err("an earlier filter may run this program as another user".into());
        match if is_shadowed { shadowed } else { command(policy, filter) } {
            Ok(command) => {
                rules.push(format!(
                    "{}\n{caller} ALL = ({}) NOPASSWD: {command}",
                    one_line(&label),
                    filter.user
                ));
            }
            Err(why) => comments.push(one_line(&format!("{label}: {why}"))),
        }
    }
    let mut text = format!("# Rules that allow {caller} exactly what these filters do.\n");
    rules.iter().for_each(|rule| _ = writeln!(text, "\n{rule}"));
    if !comments.is_empty() {
        _ = writeln!(
            text,
            "\n# These have no rule, so they still need rootwrap.\n{}",
            comments.join("\n")
        );
    }
    Ok(Sudoers { text, exact: rules.len(), left_out: comments.len() })
}

fn command(policy: &Policy, filter: &Filter) -> Result<String, String> {
    let arguments = match &filter.rule {
        Rule::Command => None,
        Rule::ReadFile(file) => Some(vec![file.clone()]),
        Rule::RegExp(patterns) if !patterns.is_empty() => {
            let words: Option<Vec<_>> = patterns.iter().map(Pattern::only_word).collect();
            Some(words.ok_or("sudo's wildcards and patterns run across words")?.split_off(1))
        }
        Rule::Path(_) => return Err("sudo does not resolve paths".into()),
        Rule::Env { .. } => return Err("sudo cannot allow just these variables".into()),
        Rule::Kill { .. } => return Err("sudo cannot check which program a process runs".into()),
        Rule::Ip => return Err("sudo cannot exclude the forms of ip that run a command".into()),
        _ => return Err("sudo cannot check a command inside another".into()),
    };
    let arguments = match arguments.as_deref() {
        None => String::new(),
        Some([word]) if is_plain(word) => {
            format!(" {}", word.replace(':', "\\:").replace('=', "\\="))
        }
        Some([]) => r#" """#.into(),
        Some([_]) => {
            return Err("its argument has a blank, or a character that is special to sudo".into());
        }
        Some(_) => return Err("sudo joins arguments, and would take them as one word too".into()),
    };
    let program =
        policy.matcher().find(&filter.executable).ok_or("its program is not installed")?;
    let is_clear =
        |path: &&str| path.starts_with('/') && is_plain(path) && !path.contains([':', '=']);
    let path = program
        .to_str()
        .filter(is_clear)
        .filter(|path| program.is_file() && !path.ends_with("/sudoedit"));
    let path = path.ok_or("sudo would read its program's path otherwise")?;
    if let Some(why) = writer_other_than(0, &program, false) {
        return Err(why);
    } else if !is_user_name(&filter.user) {
        return Err("sudo would read its user's name otherwise".into());
    }
    Ok(format!("{path}{arguments}"))
}

fn is_plain(word: &str) -> bool {
    !word.is_empty() && word.chars().all(is_plain_character)
}

fn is_plain_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "/._-+@%:=".contains(character)
}

/// In upper case it could be `ALL` or an alias.
fn is_user_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_lowercase() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn one_line(text: &str) -> String {
    text.replace(|character: char| character.is_control() || character == '\\', "?")
}
