//! One line of the picture: what some processes were doing over the length of the job.
//!
//! Time is cut into columns, so a lane's size does not grow with what happened in it.

use std::collections::BTreeMap;
use std::fmt::Write;

use maud::{Markup, html};
use unladen_weigh::time::{ByKind, TimeKind};
use unladen_weigh::timeline::{Row, Timeline};

const COLUMNS: usize = 400;
const HEIGHT: u32 = 20;
/// So that the briefest process still shows.
const LOWEST: f64 = 3.0;

pub struct Lane {
    column_seconds: f64,
    /// The columns in which a process lived, and the seconds of each kind there.
    columns: BTreeMap<usize, ByKind>,
}

impl Lane {
    pub fn new<'a>(rows: impl IntoIterator<Item = &'a Row>, job_seconds: f64) -> Self {
        let column_seconds = job_seconds.max(1e-6) / COLUMNS as f64;
        let column = |time: f64| ((time / column_seconds) as usize).min(COLUMNS - 1);
        let mut columns = BTreeMap::<_, ByKind>::new();
        for row in rows {
            (column(row.start)..=column(row.end)).for_each(|x| _ = columns.entry(x).or_default());
            for span in &row.spans {
                for x in column(span.start)..=column(span.end) {
                    let left = x as f64 * column_seconds;
                    let inside = span.end.min(left + column_seconds) - span.start.max(left);
                    columns.entry(x).or_default()[span.kind as usize] += inside.max(0.0);
                }
            }
        }
        Self { column_seconds, columns }
    }

    /// The job as a whole, in which every column is full.
    pub fn of_job(timeline: &Timeline, job_seconds: f64) -> Self {
        let column = |x: usize| {
            let time = (x as f64 + 0.5) / COLUMNS as f64 * job_seconds;
            let kinds = *timeline.columns.get((time / timeline.column_seconds) as usize)?;
            let total = kinds.iter().sum::<f64>().max(f64::EPSILON);
            Some((x, kinds.map(|seconds| seconds / total)))
        };
        Self { column_seconds: 1.0, columns: (0..COLUMNS).filter_map(column).collect() }
    }

    /// A full column is one process that was active throughout, or as many as the lane ever has.
    pub fn svg(&self) -> Markup {
        let totals = self.columns.values().map(|layers| layers.iter().sum::<f64>());
        let full = totals.fold(self.column_seconds, f64::max);
        let mut paths = vec![path("waiting", self.columns.keys().map(|&x| (x, 1)))];
        // Each layer is drawn from the floor, and the lower ones over it.
        for (layer, kind) in TimeKind::ALL.into_iter().enumerate().rev() {
            let present = self.columns.iter().filter(|(_, layers)| layers[layer] > 0.0);
            let heights = present.map(|(&x, layers)| {
                let up_to_here = layers[..=layer].iter().sum::<f64>();
                let total = layers.iter().sum::<f64>();
                let top = (f64::from(HEIGHT) * total / full).max(LOWEST);
                (x, (top * up_to_here / total).round() as u32)
            });
            paths.push(path(kind.name(), heights));
        }
        html! {
            svg viewBox={ "0 0 " (COLUMNS) " " (HEIGHT) } preserveAspectRatio="none" aria-hidden="true" {
                @for path in paths { (path) }
            }
        }
    }
}

/// Neighbours of one height become one rectangle.
fn path(class: &str, heights: impl Iterator<Item = (usize, u32)>) -> Markup {
    let mut heights = heights.filter(|(_, height)| *height > 0).peekable();
    let mut outline = String::new();
    while let Some((x, height)) = heights.next() {
        let mut width = 1;
        while heights.next_if_eq(&(x + width, height)).is_some() {
            width += 1;
        }
        let _ = write!(outline, "M{x} {HEIGHT}v-{height}h{width}v{height}");
    }
    html! { @if !outline.is_empty() { path class=(class) d=(outline) {} } }
}
