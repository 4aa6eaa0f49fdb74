//! The page's figures.

use maud::{Markup, html};
use unladen_requests::{HeatMap, HitRate, Report};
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
pub fn bars(title: &str, bars: &[(String, u64)]) -> Markup {
    let total: f64 = bars.iter().map(|&(_, value)| value as f64).sum();
    html! {
        @if total > 0.0 {
            figure {
                figcaption { (title) }
                div.bars {
                    @for (label, value) in bars {
                        @let share = *value as f64 / total;
                        span { (label) }
                        i style={ "width:" (tenths(100.0 * share)) "%" } {}
                        span { (percent(share)) }
                    }
                }
            }
        }
    }
}

pub fn curve(report: &Report) -> Markup {
    let [first, .., last] = report.hit_rates[..] else { return html! {} };
    let doublings = |ram: u64| (ram as f64 / first.ram_bytes as f64).log2();
    let across = |ram: u64| doublings(ram) / doublings(last.ram_bytes);
    let x = |point: &HitRate| tenths(across(point.ram_bytes) * WIDTH);
    let y = |point: &HitRate| tenths((1.0 - point.hit_rate) * HEIGHT);
    let marks = html! {
        polyline points={ @for point in &report.hit_rates { (x(point)) "," (y(point)) " " } } {}
        @for point in &report.hit_rates {
            @let radius = if report.recommendation.ram_bytes == point.ram_bytes { 6 } else { 3 };
            circle cx=(x(point)) cy=(y(point)) r=(radius) {
                title { (show_size(point.ram_bytes)) ": " (percent(point.hit_rate)) }
            }
        }
    };
    let ticked = report.hit_rates.iter().step_by(2);
    let sizes = ticked.map(|point| (across(point.ram_bytes), show_size(point.ram_bytes)));
    framed("Predicted hit rate by --ram", "", marks, sizes, quarters(percent))
}

pub fn heat(kind: &str, map: &HeatMap, cells: &[Vec<u64>]) -> Markup {
    let rows = cells.len() as f64;
    let columns = cells[0].len() as f64;
    let most = cells.iter().flatten().copied().fold(0, u64::max);
    let mut paths = vec![String::new(); LEVELS + 1];
    for (y, row) in cells.iter().rev().enumerate() {
        for (x, &bytes) in row.iter().enumerate().filter(|&(_, &bytes)| bytes > 0) {
            paths[warmth(bytes, most, LEVELS)] += &format!("M{x} {y}h1v1h-1z");
        }
    }
    let marks = html! {
        g transform={ "scale(" (WIDTH / columns) " " (HEIGHT / rows) ")" } {
            @for (level, path) in paths.iter().enumerate().filter(|(_, path)| !path.is_empty()) {
                path opacity=(level as f64 / LEVELS as f64) d=(path) {}
            }
        }
    };
    let times = quarters(|share| {
        if share == 0.0 { "0".into() } else { seconds(share * columns * map.column_seconds) }
    });
    let offsets = quarters(|share| show_size((share * rows * map.row_bytes as f64) as u64));
    framed(&format!("Bytes {kind}, up to {} a cell", show_size(most)), kind, marks, times, offsets)
}

fn quarters(label: impl Fn(f64) -> String) -> impl Iterator<Item = (f64, String)> {
    [0.0, 0.25, 0.5, 0.75, 1.0].into_iter().map(move |share| (share, label(share)))
}

/// Each tick is a share of its axis, and a label.
fn framed(
    title: &str,
    class: &str,
    marks: Markup,
    across: impl Iterator<Item = (f64, String)>,
    up: impl Iterator<Item = (f64, String)>,
) -> Markup {
    html! {
        figure class=(class) {
            figcaption { (title) }
            svg role="img" aria-label=(title) viewBox={ "-52 -10 " (WIDTH + 80.0) " " (HEIGHT + 32.0) } {
                @for (share, label) in across {
                    text x=(tenths(share * WIDTH)) y=(HEIGHT + 16.0) text-anchor="middle" { (label) }
                }
                @for (share, label) in up {
                    @let y = (1.0 - share) * HEIGHT;
                    line x2=(WIDTH) y1=(y) y2=(y) {}
                    text x="-8" y=(y) dy="4" text-anchor="end" { (label) }
                }
                (marks)
            }
        }
    }
}

fn tenths(number: f64) -> String {
    format!("{number:.1}")
}
