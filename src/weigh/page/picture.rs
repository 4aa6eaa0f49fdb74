//! Where the time went: a lane for each program, which opens into one for each of its processes.

use std::collections::{HashMap, HashSet};

use maud::{Markup, html};
use unladen_weigh::timeline::{Row, Timeline};
use unladen_weigh::units::{counted, number, seconds};
use unladen_weigh::{Kind, Weighing};

use super::lane::{LAYERS, Lane, class};
use crate::messages::inert;

/// Beyond the fewest, a program gets a lane only with this part of the busiest one's time.
const SMALLEST_SHARE: f64 = 0.01;
const FEWEST_PROGRAMS: usize = 8;
const MOST_PROGRAMS: usize = 40;
/// Shared among the programs, so that the page of a huge job still opens.
const MOST_PROCESSES: usize = 2000;
/// With no more than this many, all are shown from the start.
const FEW_PROCESSES: usize = 12;

struct Group<'a> {
    name: &'a str,
    rows: Vec<&'a Row>,
    seconds: f64,
}

pub fn render(weighing: &Weighing) -> Markup {
    let timeline = &weighing.timeline;
    let groups = by_program(timeline);
    let preludes = preludes(timeline);
    let share = MOST_PROCESSES / groups.len().max(1);
    let is_open = timeline.rows.len() - preludes.len() <= FEW_PROCESSES;
    let label = |layer| match layer {
        "work" => "own work, or sleep",
        "waiting" => "waiting for children",
        cost => cost,
    };
    html! {
        h2 { "Where the time went" }
        p.legend {
            @for layer in LAYERS.into_iter().rev().map(class).chain(["waiting"]) {
                span class=(layer) { (label(layer)) } " "
            }
        }
        div #picture {
            div.lane.axis {
                span { "Program" }
                span { "Time" }
                div { @for share in [0.25, 0.5, 0.75, 1.0] { span { (seconds(weighing.seconds * share)) } } }
            }
            @for group in groups {
                @let name = inert(group.name);
                @let rows = Vec::from_iter(group.rows.iter().copied().filter(|row| !preludes.contains(&identity(row))));
                details open[is_open] {
                    summary.lane {
                        span title=(name) { bdi { (name) } " " small { "×" (number(rows.len() as u64)) } }
                        span { (seconds(group.seconds)) }
                        (Lane::new(group.rows, weighing.seconds).svg())
                    }
                    (processes(rows, share, weighing))
                }
            }
        }
        p.aside {
            "Open a program to see its processes, and click one to see its whole command line. "
            "Times here include the cost of tracing."
            @if let Some(time) = timeline.incomplete_from {
                " The job is too large to draw beyond " (seconds(time)) "; the ranking covers all of it."
            }
        }
    }
}

fn processes(mut rows: Vec<&Row>, most: usize, weighing: &Weighing) -> Markup {
    let left_out = rows.len().saturating_sub(most);
    rows.sort_by(|a, b| active_seconds(b).total_cmp(&active_seconds(a)));
    rows.truncate(most);
    rows.sort_by(|a, b| a.start.total_cmp(&b.start));
    html! {
        @for row in rows {
            @let command = &weighing.timeline.commands[row.command];
            @let line = if command.line.is_empty() { &command.program } else { &command.line };
            div.lane.process {
                code tabindex="0" { small { (row.process) } " " (inert(line)) }
                span { (seconds(active_seconds(row))) }
                (Lane::new([row], weighing.seconds).svg())
            }
        }
        @if left_out > 0 { p.aside { "and " (counted(left_out as u64, "briefer process")) } }
    }
}

fn active_seconds(row: &Row) -> f64 {
    row.spans.iter().fold(0.0, |total, span| total + span.end - span.start)
}

/// The busiest programs in the order of their first start, and then all the others as one.
fn by_program(timeline: &Timeline) -> Vec<Group<'_>> {
    let mut groups = HashMap::new();
    for row in &timeline.rows {
        let name = timeline.commands[row.command].program.as_str();
        let group = groups.entry(name).or_insert(Group { name, rows: Vec::new(), seconds: 0.0 });
        group.rows.push(row);
        group.seconds += active_seconds(row);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by(|a, b| b.seconds.total_cmp(&a.seconds).then(a.name.cmp(b.name)));
    let notable = groups.partition_point(|one| one.seconds >= groups[0].seconds * SMALLEST_SHARE);
    let others = groups.split_off(notable.clamp(FEWEST_PROGRAMS, MOST_PROGRAMS).min(groups.len()));
    groups.sort_by(|a, b| a.rows[0].start.total_cmp(&b.rows[0].start));
    groups.extend((!others.is_empty()).then(|| Group {
        name: "(others)",
        seconds: others.iter().map(|group| group.seconds).sum(),
        rows: others.into_iter().flat_map(|group| group.rows).collect(),
    }));
    groups
}

fn identity(row: &Row) -> (i32, u64) {
    (row.process, row.start.to_bits())
}

/// The forks that neither sweep nor flush before they execute a program, and so get no lane.
fn preludes(timeline: &Timeline) -> HashSet<(i32, u64)> {
    let starts: HashSet<_> = timeline.rows.iter().map(identity).collect();
    let mut has_started = vec![false; timeline.commands.len()];
    let preludes = timeline.rows.iter().filter(|row| {
        let is_fork = std::mem::replace(&mut has_started[row.command], true);
        let executes = starts.contains(&(row.process, row.end.to_bits()));
        is_fork
            && executes
            && row.spans.iter().all(|span| matches!(span.cost, None | Some(Kind::Wrapper)))
    });
    preludes.map(identity).collect()
}
