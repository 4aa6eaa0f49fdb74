//! Telling, from two command lines, that one program was there to start the other.

use unladen_host::program::base_name;

use crate::program::Program;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Style {
    /// `sudo -n make all` starts `make all`.
    Prefix,
    /// `shims/python3 x` starts `versions/3.11/python3 x`.
    Shim,
    /// The script `tool x` becomes `java -jar tool.jar x`.
    Launcher,
    /// `#!/usr/bin/env python3` looks for the interpreter.
    EnvLine,
}

/// Whether the words of `inner` end those of `outer`, the first by its base name. If so, also
/// where the command starts among the words of each.
pub(super) fn repeats_words(outer: &Program, inner: &Program) -> Option<(Style, (usize, usize))> {
    let own = outer.script.unwrap_or(0);
    let compare = |start: usize| {
        let (called, arguments) = inner.words.get(start..)?.split_first()?;
        let at = outer.words.len().checked_sub(1 + arguments.len())?;
        if base_name(&outer.words[at]) != base_name(called) || outer.words[at + 1..] != *arguments {
            return None;
        }
        let is_shell_text = at > 1 && outer.words[at - 1].ends_with(b"c") && outer.is_bare_shell();
        let style = match at {
            _ if is_shell_text || outer.is_cut_short || inner.is_cut_short => return None,
            _ if at > own => Style::Prefix,
            _ if at > 0 && at < own => Style::EnvLine,
            // A program that starts itself again.
            _ if location(outer, at) == location(inner, start) => return None,
            _ => Style::Shim,
        };
        Some((style, (at, start)))
    };
    compare(0).or_else(|| compare(inner.script?))
}

/// If `outer` is a script whose arguments end those of `inner`, the words that come before them.
pub(super) fn added_words<'a>(outer: &Program, inner: &'a Program) -> Option<&'a [Vec<u8>]> {
    let arguments = outer.words.get(outer.script? + 1..).filter(|words| !words.is_empty())?;
    inner.words.get(1..)?.strip_suffix(arguments)
}

/// The file that the word at `position` stands for.
fn location(program: &Program, position: usize) -> &[u8] {
    program.words.get(position).filter(|_| position > 0).unwrap_or(&program.path)
}
