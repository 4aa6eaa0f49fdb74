//! Where the time went: a lane for each program, which opens into one for each of its processes.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use unladen_weigh::timeline::{Row, Timeline};
use unladen_weigh::units::{counted, number, seconds};
use unladen_weigh::{Kind, Weighing};

use super::Text;
use super::lane::{LAYERS, Lane, class};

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

pub fn write(out: &mut dyn Write, weighing: &Weighing) -> io::Result<()> {
    let timeline = &weighing.timeline;
    writeln!(out, "<h2>Where the time went</h2>")?;
    write!(out, r#"<p class="legend">"#)?;
    for layer in LAYERS.into_iter().rev().map(class).chain(["waiting"]) {
        let label = match layer {
            "work" => "own work, or sleep",
            "waiting" => "waiting for children",
            cost => cost,
        };
        write!(out, r#"<span class="{layer}">{label}</span> "#)?;
    }
    let ticks = (1..=4).map(|quarter| seconds(weighing.seconds * f64::from(quarter) / 4.0));
    let ticks: String = ticks.map(|tick| format!("<span>{tick}</span>")).collect();
    writeln!(
        out,
        r#"</p><div id="picture"><div class="lane axis"><span>Program</span><span>Time</span><div>{ticks}</div></div>"#
    )?;

    let groups = by_program(timeline);
    let preludes = preludes(timeline);
    let share = MOST_PROCESSES / groups.len().max(1);
    let open = if timeline.rows.len() - preludes.len() <= FEW_PROCESSES { " open" } else { "" };
    for Group { name, mut rows, seconds: time } in groups {
        let svg = Lane::new(rows.iter().copied(), weighing.seconds).svg();
        rows.retain(|row| !preludes.contains(&identity(row)));
        let name = Text(name);
        let count = number(rows.len() as u64);
        let time = seconds(time);
        write!(
            out,
            r#"<details{open}><summary class="lane"><span title="{name}"><bdi>{name}</bdi> <small>×{count}</small></span>"#
        )?;
        writeln!(out, "<span>{time}</span>{svg}</summary>")?;
        write_processes(out, rows, share, weighing)?;
        writeln!(out, "</details>")?;
    }
    writeln!(
        out,
        r#"</div><p class="aside">Open a program to see its processes, and click one to see its whole command line. Times here include the cost of tracing."#
    )?;
    if let Some(time) = timeline.incomplete_from {
        writeln!(
            out,
            "The job is too large to draw beyond {}; the ranking covers all of it.",
            seconds(time)
        )?;
    }
    writeln!(out, "</p>")
}

fn write_processes(
    out: &mut dyn Write,
    mut rows: Vec<&Row>,
    most: usize,
    weighing: &Weighing,
) -> io::Result<()> {
    let left_out = rows.len().saturating_sub(most);
    rows.sort_by(|a, b| active_seconds(b).total_cmp(&active_seconds(a)));
    rows.truncate(most);
    rows.sort_by(|a, b| a.start.total_cmp(&b.start));
    for row in rows {
        let command = &weighing.timeline.commands[row.command];
        let line = Text(if command.line.is_empty() { &command.program } else { &command.line });
        let id = row.process;
        let time = seconds(active_seconds(row));
        let svg = Lane::new([row], weighing.seconds).svg();
        writeln!(
            out,
            r#"<div class="lane process"><code tabindex="0"><small>{id}</small> {line}</code><span>{time}</span>{svg}</div>"#
        )?;
    }
    if left_out > 0 {
        let count = counted(left_out as u64, "briefer process");
        writeln!(out, r#"<p class="aside">and {count}</p>"#)?;
    }
    Ok(())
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
