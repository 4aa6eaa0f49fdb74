//! Adding a finished period to the tally.

use std::collections::HashMap;

use super::period::{Cost, Interval, Period, length};
use super::shares::Shares;
use super::tally::Tally;
use super::wrappers;
use crate::event::Calibration;
use crate::shell;
use crate::timeline::{Command, Span};

/// A stint's time with no child and no cost.
type Work = (usize, Interval);

/// The timeline's times count from `origin`, and without one it stays empty.
pub(super) fn settle(
    period: &mut Period,
    tally: &mut Tally,
    calibration: &Calibration,
    origin: Option<f64>,
) {
    for cost in &mut period.costs {
        let stint = &period.stints[cost.stint].span;
        cost.span = cost.span.start.max(stint.start)..cost.span.end.min(stint.end);
    }
    let work = charge_wrappers(work(period), period, tally, calibration);
    let shares = Shares::new(activity(period, &work, calibration.cpus).into_iter());
    for cost in &period.costs {
        tally.causes[cost.cause].saving += cost.removable * shares.of(&cost.span);
    }
    if let Some(origin) = origin {
        draw(period, &work, tally, origin);
    }
}

fn work(period: &Period) -> Vec<Work> {
    let costs = period.costs.iter().map(|cost| (cost.stint, &cost.span));
    let waits = period.waits.iter().map(|(stint, span)| (*stint, span));
    let mut taken: Vec<_> = costs.chain(waits).filter(|(_, span)| !span.is_empty()).collect();
    taken.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.start.total_cmp(&b.1.start)));
    let mut taken = taken.into_iter().peekable();
    let mut work = Vec::new();
    for (position, stint) in period.stints.iter().enumerate() {
        let mut start = stint.span.start;
        while let Some((_, span)) = taken.next_if(|(owner, _)| *owner == position) {
            work.push((position, start..span.start));
            start = start.max(span.end);
        }
        work.push((position, start..stint.span.end));
    }
    work.retain(|(_, span)| !span.is_empty());
    work
}

/// Turns the work that is a wrapper's into costs, and returns the rest. A sweep inside a wrapper
/// is no work, and so counts once.
fn charge_wrappers(
    mut work: Vec<Work>,
    period: &mut Period,
    tally: &mut Tally,
    calibration: &Calibration,
) -> Vec<Work> {
    let mut causes = HashMap::new();
    for image in 0..period.images.len() {
        if let Some((name, nature)) = wrappers::describe(period, image) {
            let cause = tally.position(&name, nature);
            tally.causes[cause].count += 1;
            causes.insert(image, cause);
        }
    }
    let mut unpaid: Vec<_> =
        period.stints.iter().map(|stint| f64::from(stint.stops) * calibration.stop).collect();
    work.retain(|&(stint, ref span)| {
        let middle = span.start.midpoint(span.end);
        let payer = wrappers::payer(period, period.stints[stint].image, middle);
        let Some(&cause) = payer.and_then(|payer| causes.get(&payer)) else { return true };
        let tracing = unpaid[stint].min(length(span));
        unpaid[stint] -= tracing;
        tally.causes[cause].seconds += length(span) - tracing;
        period.costs.push(Cost {
            stint,
            cause,
            span: span.clone(),
            removable: length(span) - tracing,
        });
        false
    });
    work
}

/// When each process kept the job going. One that sleeps, such as `tee`, weighs little.
fn activity(period: &Period, work: &[Work], cpus: usize) -> Vec<(Interval, f64)> {
    let life = |stint: usize| period.stints[stint].life;
    let mut working = vec![0.0; period.lives.len()];
    let mut paying = vec![0.0; period.lives.len()];
    work.iter().for_each(|(stint, span)| working[life(*stint)] += length(span));
    period.costs.iter().for_each(|cost| paying[life(cost.stint)] += length(&cost.span));
    let busy = |life: usize| period.lives[life].busy.unwrap_or(working[life]);

    let costs = period.costs.iter().map(|cost| (cost.span.clone(), 1.0));
    let work = work
        .iter()
        .map(|(stint, span)| (span.clone(), (busy(life(*stint)) / working[life(*stint)]).min(1.0)));
    // What is left over was done by other threads, or while children ran. When is not known, so a
    // crowd of threads that queued once must not count as a crowd throughout.
    let besides = period.lives.iter().enumerate().map(|(life, own)| {
        let threads = (busy(life) - working[life] - paying[life]) / length(&own.span);
        (own.span.clone(), threads.clamp(0.0, cpus as f64))
    });
    costs.chain(work).chain(besides).collect()
}

fn draw(period: &mut Period, work: &[Work], tally: &mut Tally, origin: f64) {
    let timeline = &mut tally.timeline;
    for stint in &mut period.stints {
        let image = &mut period.images[stint.image];
        let life = &period.lives[stint.life];
        if stint.row.is_none() && !stint.span.is_empty() {
            image.command = image.command.or_else(|| {
                let line = shell::recorded(&image.program.words);
                timeline.add_command(Command { program: image.name.clone(), line })
            });
            let start = stint.span.start - origin;
            stint.row = timeline.add_row(life.id, life.parent, image.command, start);
        }
        if let Some(row) = stint.row {
            timeline.rows[row].end = stint.span.end - origin;
        }
    }
    let kind = |cost: &Cost| Some(tally.causes[cost.cause].nature.kind());
    let costs = period.costs.iter().map(|cost| (cost.stint, &cost.span, kind(cost)));
    let mut spans: Vec<_> = costs.chain(work.iter().map(|(s, span)| (*s, span, None))).collect();
    spans.sort_by(|a, b| a.1.start.total_cmp(&b.1.start));
    for (stint, span, cost) in spans {
        if let Some(row) = period.stints[stint].row {
            timeline
                .add_span(row, Span { start: span.start - origin, end: span.end - origin, cost });
        }
    }
}
