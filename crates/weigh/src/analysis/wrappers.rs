//! Telling, from command lines alone, that one program was there to start another.
//!
//! A wrapper's time is its lead, from its own start to that of the wrapped command, and its tail,
//! after that command has ended. The helpers that it runs meanwhile are part of it.

use serde::{Deserialize, Serialize};
use unladen_host::program::base_name;

use super::period::{Image, Interval, Period, length};
use super::tally::Nature;
use crate::event::Program;
use crate::shell;

/// How many programs may stand between a wrapper and its command.
const DEEPEST: usize = 24;
/// A program that takes longer than this around a command is doing work of its own.
const LONGEST_SECONDS: f64 = 5.0;
/// With weak evidence, a program that runs more helpers than this is too.
const FEW_HELPERS: u32 = 2;
/// And so is one whose helpers compute for longer than this. Scripts aside, since shims are many.
const HELPER_SECONDS: f64 = 0.03;
/// A launcher only passes its arguments on, as any script may, so it has to be quick.
const LAUNCHER_SECONDS: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Style {
    /// `sudo -n make all` starts `make all`.
    Prefix,
    /// `shims/python3 x` starts `versions/3.11/python3 x`.
    Shim,
    /// The script `tool x` becomes `java -jar tool.jar x`.
    Launcher,
    /// `#!/usr/bin/env python3` looks for the interpreter.
    EnvLine,
}

/// What an image has started so far.
#[derive(Default)]
pub(super) struct Wrapping {
    /// The programs started beneath it that are not the wrapped command.
    helpers: u32,
    helper_seconds: f64,
    wrapped: Option<Wrapped>,
    is_ruled_out: bool,
}

#[derive(Clone, Copy)]
struct Wrapped {
    image: usize,
    style: Style,
    /// Where the command starts among the wrapper's words, and among its own.
    positions: (usize, usize),
}

/// Looks among the ancestors of the newest image for those that wrap it.
pub(super) fn link(images: &mut [Image]) {
    let Some((new, older)) = images.split_last_mut() else { return };
    let image = older.len();
    let mut next = new.parent;
    for depth in 0..DEEPEST {
        let Some(ancestor) = next.map(|position| &mut older[position]) else { return };
        next = ancestor.parent;
        let is_direct = depth == 0;
        let replaces = ancestor.life == new.life;
        let wrapping = &mut ancestor.wrapping;
        let has_worked = wrapping.helper_seconds > HELPER_SECONDS;
        let is_idle = !has_worked && (replaces || wrapping.helpers <= FEW_HELPERS);
        let found = repeats_words(&ancestor.program, &new.program);
        let found = found.filter(|&(style, (_, start))| match style {
            Style::Shim => is_idle,
            // One word proves little: `make check` may build and then run ./check.
            _ if new.program.words.len() - start == 1 => is_idle && is_direct,
            _ => true,
        });
        let wrapped = found.map(|(style, positions)| Wrapped { image, style, positions });
        match (wrapping.wrapped.map(|earlier| earlier.style), wrapped) {
            (None, Some(_)) | (Some(Style::Launcher), Some(Wrapped { style: Style::Shim, .. })) => {
                wrapping.wrapped = wrapped;
            }
            (None, None)
                if is_direct
                    && replaces
                    && is_idle
                    && added_words(&ancestor.program, &new.program).is_some() =>
            {
                let positions = (ancestor.program.script.unwrap_or(0), 0);
                wrapping.wrapped = Some(Wrapped { image, style: Style::Launcher, positions });
            }
            (None, None) => wrapping.helpers = wrapping.helpers.saturating_add(1),
            // It runs the command again, or it is a script that has a namesake among its steps.
            (Some(_), Some(_)) | (Some(Style::Shim), None) => wrapping.is_ruled_out |= is_direct,
            (Some(_), None) => {}
        }
    }
}

/// Tells the ancestors of `image` that a process has ended in it, after being busy for `seconds`.
pub(super) fn note_helper(images: &mut [Image], image: usize, seconds: f64) {
    let mut next = images[image].parent.filter(|_| images[image].program.script.is_none());
    for _ in 0..DEEPEST {
        let Some(ancestor) = next.map(|position| &mut images[position]) else { return };
        ancestor.wrapping.helper_seconds += seconds;
        next = ancestor.parent;
    }
}

/// Whether the words of `inner` end those of `outer`, the first by its base name.
fn repeats_words(outer: &Program, inner: &Program) -> Option<(Style, (usize, usize))> {
    let own = outer.script.unwrap_or(0);
    let compare = |start: usize| {
        let (called, arguments) = inner.words.get(start..)?.split_first()?;
        let at = outer.words.len().checked_sub(1 + arguments.len())?;
        if base_name(&outer.words[at]) != base_name(called) || outer.words[at + 1..] != *arguments {
            return None;
        }
        let is_shell_text = at > 1 && outer.words[at - 1].ends_with(b"c") && is_shell(outer);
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

fn is_shell(program: &Program) -> bool {
    program.script.is_none() && program.name().ends_with("sh")
}

/// If `outer` is a script whose arguments end those of `inner`, the words that come before them.
fn added_words<'a>(outer: &Program, inner: &'a Program) -> Option<&'a [Vec<u8>]> {
    let arguments = outer.words.get(outer.script? + 1..).filter(|words| !words.is_empty())?;
    inner.words.get(1..)?.strip_suffix(arguments)
}

/// The file that the word at `position` stands for.
fn location(program: &Program, position: usize) -> &[u8] {
    program.words.get(position).filter(|_| position > 0).unwrap_or(&program.executable)
}

/// The command that `image` wraps, with the lead and the tail.
fn call(period: &Period, image: usize) -> Option<(Wrapped, [Interval; 2])> {
    let wrapper = &period.images[image];
    let wrapped = wrapper.wrapping.wrapped.filter(|_| !wrapper.wrapping.is_ruled_out)?;
    let command = &period.images[wrapped.image];
    let lead = wrapper.span.start..command.span.start;
    let tail = period.lives[command.life].span.end..wrapper.span.end;
    let longest = if wrapped.style == Style::Launcher { LAUNCHER_SECONDS } else { LONGEST_SECONDS };
    (length(&lead) + length(&tail) <= longest).then_some((wrapped, [lead, tail]))
}

/// The wrapper whose time it is when `image` runs at `time`: the nearest, except that a shim
/// answers for all that it uses.
pub(super) fn payer(period: &Period, image: usize, time: f64) -> Option<usize> {
    let lineage = std::iter::successors(Some(image), |&image| period.images[image].parent);
    let mut payer = None;
    for ancestor in lineage.take(DEEPEST + 1) {
        if let Some((wrapped, spans)) = call(period, ancestor)
            && spans.iter().any(|span| span.contains(&time))
            && (payer.is_none() || wrapped.style == Style::Shim)
            // The command's own daemons are not the wrapper's.
            && !descends_from(period, image, wrapped.image)
        {
            payer = Some(ancestor);
        }
    }
    payer
}

fn descends_from(period: &Period, image: usize, ancestor: usize) -> bool {
    let lineage = std::iter::successors(Some(image), |&image| period.images[image].parent);
    lineage.take_while(|&image| image >= ancestor).any(|image| image == ancestor)
}

/// The name and nature of `image`, if it is a wrapper on its own account.
pub(super) fn describe(period: &Period, image: usize) -> Option<(String, Nature)> {
    let Image { program, span, .. } = &period.images[image];
    let (Wrapped { image: command, style, positions: (at, start) }, _) = call(period, image)?;
    payer(period, image, span.start).filter(|&payer| payer == image)?;
    let own = program.script.filter(|&script| script <= at).unwrap_or(0);
    let command = &period.images[command].program;
    // Not the executable, since a link, such as a virtualenv's python, can be more than its target.
    let target = command.words.get(start).filter(|_| start > 0).unwrap_or(&command.path);
    let prefix = match added_words(program, command).filter(|_| style == Style::Launcher) {
        Some(added) => shell::recorded(&command.words[..=added.len()]),
        None => shell::recorded(&program.words[own..at]),
    };
    let target = String::from_utf8_lossy(target).into_owned();
    Some((program.name_at(own), Nature::Wrapper { style, prefix, target }))
}
