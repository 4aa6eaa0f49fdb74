//! What the report says, for the terminal and the page alike.

use std::cmp::Reverse;

use unladen_requests::{Action, Connection, Reason, Report, Spread};
use unladen_sys::show_size as size;
use unladen_weigh::units::{counted, number, seconds};

use crate::table::Table;

const CONNECTIONS_SHOWN: usize = 8;
/// A name is the key to its disk, and a report gets passed round.
const NAME_SHOWN: usize = 16;

pub struct Section {
    pub title: &'static str,
    pub table: Table,
    pub sentences: Vec<String>,
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn share(part: u64, whole: u64) -> String {
    percent(part as f64 / whole.max(1) as f64)
}

pub fn has_requests(report: &Report) -> bool {
    report.requests.values().any(|&count| count > 0)
}

pub fn overview(report: &Report) -> Vec<String> {
    let requests = counted(report.requests.values().sum(), "request");
    let connections = counted(report.connection_count, "connection");
    let mut first =
        format!("{requests} over {connections} to {}", counted(report.disk_count, "disk"));
    if let Some(started) = &report.started {
        first += &format!(", in {} from {started}", seconds(report.seconds));
    }
    let mut sentences = vec![first + "."];
    let lines = &report.lines;
    if lines.damaged + lines.foreign > 0 {
        let total = counted(lines.total, "line");
        let damaged = number(lines.damaged);
        let foreign = number(lines.foreign);
        sentences.push(format!(
            "Skipped, of {total}: {damaged} cut off or run together, and {foreign} foreign."
        ));
    }
    if report.connections_joined_by_name > 0 {
        let hint = "Connections with one export name are taken to share a disk; \
                    for tmpdisk, where each has its own, add --disks connection.";
        sentences.push(hint.into());
    }
    if report.unanswered > 0 {
        let unanswered = counted(report.unanswered, "request");
        sentences
            .push(format!("With no answer in the log, and taken to have succeeded: {unanswered}."));
    }
    sentences
}

pub fn requests(report: &Report) -> Section {
    let time = |time: Option<f64>| time.map_or("-".into(), seconds);
    let rows =
        report.commands.iter().filter(|(_, command)| command.count > 0).map(|(action, command)| {
            let usual = command.sizes.iter().max_by_key(|bucket| bucket.count);
            [
                action.name().into(),
                number(command.count),
                number(command.errors),
                usual.map_or("-".into(), |_| size(command.bytes)),
                usual.map_or("-".into(), |usual| {
                    format!("≤{} ({})", size(usual.up_to), share(usual.count, command.count))
                }),
                time(command.median_seconds),
                time(command.p99_seconds),
                time(command.longest_seconds),
            ]
        });
    let heading = ["Command", "Count", "Errors", "Bytes", "Usual size", "Median", "99%", "Longest"];
    let flushes = &report.flushes;
    let count = report.requests[&Action::Flush];
    let mut sentences = vec![match count {
        0 => "There were no flushes, so dropping them saves nothing.".into(),
        _ => format!(
            "Disks waited {} for {}, which is the most that --flush drop saves.",
            seconds(flushes.seconds),
            counted(count, "flush")
        ),
    }];
    if flushes.fua_requests > 0 {
        let requests = counted(flushes.fua_requests, "request");
        let time = seconds(flushes.fua_seconds);
        sentences.push(format!("It also saves part of the {time} of {requests} with FUA."));
    }
    Section { title: "Requests", table: Table::new(heading, rows), sentences }
}

pub fn busiest(report: &Report) -> Vec<&Connection> {
    let mut connections: Vec<_> = report.connections.iter().collect();
    connections.sort_by_key(|connection| Reverse(connection.requests));
    connections.truncate(CONNECTIONS_SHOWN);
    connections
}

pub fn connections(report: &Report) -> Section {
    let rows = busiest(report).into_iter().map(|connection| {
        let mut name = connection.export.chars();
        let start: String = name.by_ref().take(NAME_SHOWN).collect();
        [
            connection.id.to_string(),
            connection.disk.to_string(),
            number(connection.requests),
            share(connection.requests, report.requests.values().sum()),
            size(connection.bytes_read),
            size(connection.bytes_written),
            start + name.next().map_or("", |_| "…"),
        ]
    });
    let table =
        Table::new(["Connection", "Disk", "Requests", "Share", "Read", "Written", "Export"], rows);
    let mut sentences = match &report.spread {
        Some(spread) => explain(spread),
        None => vec!["No disk was used over several connections at once.".into()],
    };
    if report.connection_count > CONNECTIONS_SHOWN as u64 {
        sentences
            .insert(0, format!("These are the busiest of {}.", number(report.connection_count)));
    }
    Section { title: "Connections", table, sentences }
}

fn explain(spread: &Spread) -> Vec<String> {
    let mut carried = format!("{} of the requests", percent(spread.busiest_share));
    if let Some(written) = spread.busiest_share_of_written {
        carried += &format!(" and {} of the bytes written", percent(written));
    }
    let facts = format!(
        "A disk had up to {} connections at once. Its busiest carried {carried}; an even share is {}.",
        spread.most_at_once,
        percent(spread.even_share)
    );
    let lead = match spread.busiest_share > 1.2 * spread.even_share {
        true => "That is usual with the kernel's client:",
        false => "With the kernel's client one often carries most, since",
    };
    let cause = "a request takes the connection of the CPU that submits it, and one flusher thread \
                 submits the buffered writes of every process. More connections do not change that.";
    vec![facts, format!("{lead} {cause}")]
}

/// What became of the bytes written.
pub fn fates(report: &Report) -> [(&'static str, u64); 4] {
    let written = &report.written;
    [
        ("read back", written.read_back_bytes),
        ("overwritten unread", written.overwritten_unread_bytes),
        ("trimmed unread", written.trimmed_unread_bytes),
        ("left unread", written.left_unread_bytes),
    ]
}

pub fn written(report: &Report) -> Section {
    let written = &report.written;
    let all = report.written.read_back_bytes + report.written.never_read_bytes;
    let rows = fates(report).map(|(fate, bytes)| [fate.into(), size(bytes), share(bytes, all)]);
    let sentence = match all {
        0 => "Nothing was written.".into(),
        _ => format!(
            "{} was never read. Read or not, {} was overwritten and {} trimmed or zeroed.",
            share(written.never_read_bytes, all),
            size(written.overwritten_bytes),
            size(written.trimmed_bytes)
        ),
    };
    let table = Table::new(["Fate", "Bytes", "Share"], rows.into_iter().filter(|_| all > 0));
    let partial = (written.partial_rewrites > 0).then(|| {
        let writes = counted(written.partial_rewrites, "write");
        format!("These figures leave out {writes} to part of a 4K block that was still unread.")
    });
    Section {
        title: "What was written",
        table,
        sentences: [sentence].into_iter().chain(partial).collect(),
    }
}

pub fn working_set(report: &Report) -> Section {
    let set = &report.working_set;
    let mut sentences = vec![format!(
        "{} was touched, and at most {} stored at once.",
        size(set.touched_bytes),
        size(set.peak_stored_bytes)
    )];
    if set.read_unwritten_bytes > 0 {
        let bytes = size(set.read_unwritten_bytes);
        sentences.push(format!(
            "Reads of what this log did not write, {bytes}, do not count in the hit rates."
        ));
    }
    if set.sampled_one_in > 1 {
        let rate = number(set.sampled_one_in);
        sentences
            .push(format!("These figures and the fates are estimates from one MiB in {rate}."));
    }
    let rows =
        report.hit_rates.iter().map(|point| [size(point.ram_bytes), percent(point.hit_rate)]);
    Section {
        title: "Working set",
        table: Table::new(["Tiered RAM", "Predicted hits"], rows),
        sentences,
    }
}

pub fn heat_scale(row_bytes: u64, column_seconds: f64) -> String {
    format!("Each cell is {} of the disks for {}.", size(row_bytes), seconds(column_seconds))
}

/// A sentence, and the options that follow from it.
pub fn conclusion(report: &Report) -> (String, String) {
    let advice = &report.recommendation;
    let peak = size(report.working_set.peak_stored_bytes);
    let best = percent(report.hit_rates.last().map_or(0.0, |point| point.hit_rate));
    let reason = match advice.reason {
        Reason::NothingWritten => "With nothing written, the store makes no difference.".into(),
        Reason::Small => format!("All of it fits in {peak} of memory."),
        Reason::NoHotPart => {
            format!("No small part is hot, so keep all {peak} in memory if you have it.")
        }
        Reason::LittleReuse => {
            format!("Little is used twice: even {peak} of memory would hit only {best}.")
        }
        Reason::HotPart => {
            let ram = size(advice.ram_bytes);
            let rate = percent(advice.tiered.map_or(0.0, |point| point.hit_rate));
            format!("{ram} of memory would hit {rate}, where all {peak} would hit {best}.")
        }
    };
    let ram = if advice.store == "tiered" {
        format!(" --ram {}", size(advice.ram_bytes))
    } else {
        String::new()
    };
    (reason, format!("--store {}{ram}", advice.store))
}
