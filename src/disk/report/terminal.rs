//! The report as text.

use unladen_requests::{HeatMap, Report};
use unladen_sys::show_size;

use super::plots::warmth;
use super::wording::{self, Section};
use crate::messages::EMPHASIS;

const WIDTH: usize = 96;
const MAP_ROWS: usize = 16;
const MAP_COLUMNS: usize = 64;
const SHADES: [char; 5] = ['·', '░', '▒', '▓', '█'];

pub fn render(report: &Report) -> String {
    let mut text = paragraph(&wording::overview(report), "");
    if !wording::has_requests(report) {
        return text;
    }
    for section in [wording::requests, wording::connections, wording::written, wording::working_set]
    {
        let Section { title, table, sentences } = section(report);
        text += &heading(title);
        text.extend((!table.rows.is_empty()).then(|| table.aligned()));
        text += &paragraph(&sentences, "  ");
    }
    if !report.heat_map.read.is_empty() {
        text += &(heading("Reads and writes, by offset and time") + &heat_map(&report.heat_map));
    }
    let (reason, options) = wording::conclusion(report);
    text + &heading(&format!("Recommended: {options}")) + &paragraph(&[reason], "  ")
}

fn heading(title: &str) -> String {
    format!("\n{EMPHASIS}{title}{EMPHASIS:#}\n")
}

fn paragraph(sentences: &[String], indent: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in sentences.iter().flat_map(|sentence| sentence.split(' ')) {
        match lines.last_mut().filter(|line| line.len() + word.len() < WIDTH) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(format!("{indent}{word}")),
        }
    }
    lines.join("\n") + "\n"
}

fn heat_map(map: &HeatMap) -> String {
    let rows = map.read.len();
    let columns = map.read[0].len();
    let tall = rows.div_ceil(MAP_ROWS);
    let wide = columns.div_ceil(MAP_COLUMNS);
    let mut cells = vec![vec![0; columns.div_ceil(wide)]; rows.div_ceil(tall)];
    for (row, line) in map.read.iter().enumerate().chain(map.written.iter().enumerate()) {
        line.iter()
            .enumerate()
            .for_each(|(column, bytes)| cells[row / tall][column / wide] += bytes);
    }
    let most = cells.iter().flatten().copied().fold(0, u64::max);
    let row_bytes = map.row_bytes * tall as u64;
    let lines = cells.iter().enumerate().rev().map(|(row, line)| {
        let shades: String =
            line.iter().map(|&bytes| SHADES[warmth(bytes, most, SHADES.len() - 1)]).collect();
        format!("  {:>7} {shades}\n", show_size(row as u64 * row_bytes))
    });
    let scale = wording::heat_scale(row_bytes, map.column_seconds * wide as f64);
    lines.collect::<String>()
        + &paragraph(&[scale, format!("The darkest had {}.", show_size(most))], "  ")
}
