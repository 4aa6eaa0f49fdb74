//! Where the time went: a lane for each program, which opens into one for each of its processes.

use std::collections::HashMap;

use maud::{Markup, html};
use unladen_weigh::timeline::{Row, Timeline};
use unladen_weigh::units::{counted, number, seconds};
use unladen_weigh::{OTHERS, Weighing};

use super::lane::Lane;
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
    let share = MOST_PROCESSES / groups.len().max(1);
    let is_open = timeline.rows.len() <= FEW_PROCESSES;
    html! {
        h2 { "From start to end" }
        div #picture {
            div.lane.axis {
                span { "Program" }
                span { "Time" }
                div { @for share in [0.25, 0.5, 0.75, 1.0] { span { (seconds(weighing.seconds * share)) } } }
            }
            div.lane #phases {
                span { "Phases" }
                span {}
                div {
                    @for phase in &weighing.phases {
                        @let name = inert(&phase.name);
                        span title={ (name) ": " (seconds(phase.seconds)) } style={ "width:" (100.0 * phase.seconds / weighing.seconds) "%" } { bdi { (name) } }
                    }
                }
            }
            div.lane #whole {
                span { "The whole job" }
                span { (seconds(weighing.seconds)) }
                (Lane::of_job(timeline, weighing.seconds).svg())
            }
            @for group in groups {
                @let name = inert(group.name);
                details open[is_open] {
                    summary.lane {
                        span title=(name) { bdi { (name) } " " small { "×" (number(group.rows.len() as u64)) } }
                        span { (seconds(group.seconds)) }
                        (Lane::new(group.rows.iter().copied(), weighing.seconds).svg())
                    }
                    (processes(group.rows, share, weighing))
                }
            }
        }
        p.aside {
            "Open a program to see its processes. A thin line is a wait for the rest of the job, or one that cost nothing."
            @if let Some(time) = timeline.incomplete_from {
                " The job is too large to draw beyond " (seconds(time)) "; the ranking covers all of it."
            }
        }
    }
}

fn processes(mut rows: Vec<&Row>, most: usize, weighing: &Weighing) -> Markup {
    let left_out = rows.len().saturating_sub(most);
    rows.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    rows.truncate(most);
    rows.sort_by(|a, b| a.start.total_cmp(&b.start));
    html! {
        @for row in rows {
            @let command = &weighing.timeline.commands[row.command];
            div.lane.process {
                code tabindex="0" { small { (row.process) } " " (inert(&command.line)) }
                span { (seconds(row.seconds)) }
                (Lane::new([row], weighing.seconds).svg())
            }
        }
        @if left_out > 0 { p.aside { "and " (counted(left_out as u64, "briefer process")) } }
    }
}

/// The busiest programs in the order of their first start, and then all the others as one.
fn by_program(timeline: &Timeline) -> Vec<Group<'_>> {
    let mut groups = HashMap::new();
    for row in &timeline.rows {
        let name = timeline.commands[row.command].program.as_str();
        let group = groups.entry(name).or_insert(Group { name, rows: Vec::new(), seconds: 0.0 });
        group.rows.push(row);
        group.seconds += row.seconds;
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by(|a, b| b.seconds.total_cmp(&a.seconds).then(a.name.cmp(b.name)));
    let notable = groups.partition_point(|one| one.seconds >= groups[0].seconds * SMALLEST_SHARE);
    let others = groups.split_off(notable.clamp(FEWEST_PROGRAMS, MOST_PROGRAMS).min(groups.len()));
    groups.sort_by(|a, b| a.rows[0].start.total_cmp(&b.rows[0].start));
    groups.extend((!others.is_empty()).then(|| Group {
        name: OTHERS,
        seconds: others.iter().map(|group| group.seconds).sum(),
        rows: others.into_iter().flat_map(|group| group.rows).collect(),
    }));
    groups
}
