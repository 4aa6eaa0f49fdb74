//! Bytes by time and offset, in a grid whose cells double as the log goes on.

use serde::Serialize;

use crate::commands::seconds;
use crate::line::{Action, Request};

const COLUMNS: usize = 128;
const ROWS: usize = 64;

#[derive(Debug, Serialize)]
pub struct HeatMap {
    pub row_bytes: u64,
    pub column_seconds: f64,
    /// Bytes, in rows from offset 0 and columns from the first read or write.
    pub read: Vec<Vec<u64>>,
    pub written: Vec<Vec<u64>>,
}

pub struct Heat {
    origin: Option<u64>,
    /// A column has 2 to this power microseconds, and a row as many bytes.
    time_bits: u32,
    offset_bits: u32,
    /// Read and written.
    cells: Vec<[[u64; 2]; ROWS]>,
}

impl Default for Heat {
    fn default() -> Self {
        Self { origin: None, time_bits: 0, offset_bits: 12, cells: Vec::new() }
    }
}

impl Heat {
    pub fn add(&mut self, request: &Request, time: u64) {
        if !request.action.carries_data() || request.length == 0 {
            return;
        }
        let age = time.saturating_sub(*self.origin.get_or_insert(time));
        let end = request.offset + request.length;
        while age >> self.time_bits >= COLUMNS as u64 {
            self.time_bits += 1;
            self.cells = self
                .cells
                .chunks(2)
                .map(|pair| std::array::from_fn(|row| sum(pair.iter().map(|column| &column[row]))))
                .collect();
        }
        while (end - 1) >> self.offset_bits >= ROWS as u64 {
            self.offset_bits += 1;
            for column in &mut self.cells {
                *column = std::array::from_fn(|row| sum(column.iter().skip(2 * row).take(2)));
            }
        }
        let column = (age >> self.time_bits) as usize;
        let mut offset = request.offset;
        if self.cells.len() <= column {
            self.cells.resize(column + 1, [[0; 2]; ROWS]);
        }
        while offset < end {
            let row = offset >> self.offset_bits;
            let next = end.min((row + 1) << self.offset_bits);
            self.cells[column][row as usize][usize::from(request.action == Action::Write)] +=
                next - offset;
            offset = next;
        }
    }

    pub fn finish(&self) -> HeatMap {
        let last_used =
            self.cells.iter().filter_map(|column| column.iter().rposition(|cell| *cell != [0; 2]));
        let rows = last_used.max().map_or(0, |last| last + 1);
        let [read, written] = [0, 1].map(|kind| {
            (0..rows)
                .map(|row| self.cells.iter().map(|column| column[row][kind]).collect())
                .collect()
        });
        HeatMap {
            row_bytes: 1 << self.offset_bits,
            column_seconds: seconds(1 << self.time_bits),
            read,
            written,
        }
    }
}

fn sum<'a>(cells: impl Iterator<Item = &'a [u64; 2]>) -> [u64; 2] {
    cells.fold([0; 2], |total, cell| [total[0] + cell[0], total[1] + cell[1]])
}
