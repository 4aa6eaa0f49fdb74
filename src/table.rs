//! Rows of text under a heading.

use crate::messages::inert;

/// A longer cell pushes only its own row out of line.
const WIDEST_COLUMN: usize = 100;

pub struct Table {
    pub heading: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<const COLUMNS: usize>(
        heading: [&'static str; COLUMNS],
        rows: impl IntoIterator<Item = [String; COLUMNS]>,
    ) -> Self {
        Self {
            heading: heading.into(),
            rows: rows.into_iter().map(|row| row.map(inert).into()).collect(),
        }
    }

    /// As indented lines for a terminal.
    pub fn aligned(&self) -> String {
        let heading = self.heading.iter().map(|title| title.to_uppercase()).collect();
        let rows: Vec<&Vec<String>> = [&heading].into_iter().chain(&self.rows).collect();
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max);
        let widths: Vec<_> =
            (0..self.heading.len()).map(|column| width(column).min(WIDEST_COLUMN)).collect();
        let line = |row: &&Vec<String>| {
            let cells = row.iter().zip(&widths).map(|(cell, width)| format!("  {cell:width$}"));
            format!("{}\n", cells.collect::<String>().trim_end())
        };
        rows.iter().map(line).collect()
    }
}
