//! The page's figures. None holds any text from the log.

use unladen_requests::{HeatMap, Report};
use unladen_sys::show_size;
use unladen_weigh::units::seconds;

use super::wording::percent;

/// The plotting area, which labels surround.
const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 200.0;
const LEVELS: usize = 8;
/// Less than the hottest cell by this many doublings is as cold as can be shown.
const DOUBLINGS: f64 = 12.0;

/// From 0, for nothing at all, to `levels`.
pub fn warmth(bytes: u64, most: u64, levels: usize) -> usize {
    let colder = (most as f64 / bytes as f64).log2() / DOUBLINGS * levels as f64;
    if bytes == 0 { 0 } else { levels.saturating_sub(colder as usize).max(1) }
}

/// Each as a share of their sum. Empty if that is nothing.
pub fn bars(title: &str, bars: &[(String, u64)]) -> String {
    let total: f64 = bars.iter().map(|&(_, value)| value as f64).sum();
    if total == 0.0 {
        return String::new();
    }
    let rows = bars.iter().map(|(label, value)| {
        let share = *value as f64 / total;
        format!(
            r#"<span>{label}</span><i style="width:{:.1}%"></i><span>{}</span>"#,
            100.0 * share,
            percent(share)
        )
    });
    format!(
        r#"<figure><figcaption>{title}</figcaption><div class="bars">{}</div></figure>"#,
        rows.collect::<String>()
    )
}

pub fn curve(report: &Report) -> String {
    let [first, .., last] = report.hit_rates[..] else { return String::new() };
    let doublings = |ram: u64| (ram as f64 / first.ram_bytes as f64).log2();
    let across = |ram: u64| doublings(ram) / doublings(last.ram_bytes);
    let mut line = String::new();
    let mut dots = String::new();
    for point in &report.hit_rates {
        let x = across(point.ram_bytes) * WIDTH;
        let y = (1.0 - point.hit_rate) * HEIGHT;
        let is_chosen = report.recommendation.ram_bytes == point.ram_bytes;
        let radius = if is_chosen { 6 } else { 3 };
        let ram = show_size(point.ram_bytes);
        let rate = percent(point.hit_rate);
        line += &format!("{x:.1},{y:.1} ");
        dots += &format!(
            r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius}"><title>{ram}: {rate}</title></circle>"#
        );
    }
    let sizes = report
        .hit_rates
        .iter()
        .step_by(2)
        .map(|point| (across(point.ram_bytes), show_size(point.ram_bytes)));
    let marks = format!(r#"<polyline points="{line}"/>{dots}"#);
    framed("Predicted hit rate by --ram", "", &marks, sizes, quarters(percent))
}

pub fn heat(kind: &str, map: &HeatMap, cells: &[Vec<u64>]) -> String {
    let rows = cells.len() as f64;
    let columns = cells[0].len() as f64;
    let most = cells.iter().flatten().copied().fold(0, u64::max);
    let mut paths = vec![String::new(); LEVELS + 1];
    for (y, row) in cells.iter().rev().enumerate() {
        for (x, &bytes) in row.iter().enumerate().filter(|&(_, &bytes)| bytes > 0) {
            paths[warmth(bytes, most, LEVELS)] += &format!("M{x} {y}h1v1h-1z");
        }
    }
    let paths = paths.iter().enumerate().filter(|(_, path)| !path.is_empty());
    let paths = paths.map(|(level, path)| {
        format!(r#"<path opacity="{}" d="{path}"/>"#, level as f64 / LEVELS as f64)
    });
    let marks = format!(
        r#"<g transform="scale({} {})">{}</g>"#,
        WIDTH / columns,
        HEIGHT / rows,
        paths.collect::<String>()
    );
    let times = quarters(|share| {
        if share == 0.0 { "0".into() } else { seconds(share * columns * map.column_seconds) }
    });
    let offsets = quarters(|share| show_size((share * rows * map.row_bytes as f64) as u64));
    framed(&format!("Bytes {kind}, up to {} a cell", show_size(most)), kind, &marks, times, offsets)
}

fn quarters(label: impl Fn(f64) -> String) -> impl Iterator<Item = (f64, String)> {
    [0.0, 0.25, 0.5, 0.75, 1.0].into_iter().map(move |share| (share, label(share)))
}

/// Each tick is a share of its axis, and a label.
fn framed(
    title: &str,
    class: &str,
    marks: &str,
    across: impl Iterator<Item = (f64, String)>,
    up: impl Iterator<Item = (f64, String)>,
) -> String {
    let across = across.map(|(share, label)| {
        format!(
            r#"<text x="{:.1}" y="{}" text-anchor="middle">{label}</text>"#,
            share * WIDTH,
            HEIGHT + 16.0
        )
    });
    let up = up.map(|(share, label)| {
        let y = (1.0 - share) * HEIGHT;
        format!(r#"<line x2="{WIDTH}" y1="{y}" y2="{y}"/><text x="-8" y="{y}" dy="4" text-anchor="end">{label}</text>"#)
    });
    format!(
        r#"<figure class="{class}"><figcaption>{title}</figcaption><svg role="img" aria-label="{title}" viewBox="-52 -10 {} {}">{}{marks}</svg></figure>"#,
        WIDTH + 80.0,
        HEIGHT + 32.0,
        across.chain(up).collect::<String>()
    )
}
