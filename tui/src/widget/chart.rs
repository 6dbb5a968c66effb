//! Throughput over time, with the tuner's changes and the phases marked.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Span;
use ringtune_model::units;

use super::{column, put};
use crate::clock::stopwatch;
use crate::theme::{FAINT, PLAIN, THROUGHPUT, TUNER};

const LABEL_WIDTH: u16 = 9;
const TICK_SPACING: usize = 16;

/// One column of the chart.
#[derive(Debug, Default)]
pub struct Point<'a> {
    pub bytes: f64,
    pub seconds: f64,
    pub change: Option<u64>,
    pub phase: Option<&'a str>,
}

impl Point<'_> {
    pub fn rate(&self) -> f64 {
        if self.seconds > 0.0 {
            self.bytes / self.seconds
        } else {
            0.0
        }
    }
}

/// Draws as many of `points`, newest first, as fit.
pub fn chart<'a>(area: Rect, buffer: &mut Buffer, points: impl Iterator<Item = Point<'a>> + Clone) {
    let [labels, plot] = area.layout(&Layout::horizontal([Length(LABEL_WIDTH + 1), Fill(1)]));
    let phased = points.clone().any(|point| point.phase.is_some());
    let [phases, marks, body, axis] = plot.layout(&Layout::vertical([
        Length(phased.into()),
        Length(1),
        Fill(1),
        Length(1),
    ]));
    let mut older = points;
    let shown: Vec<_> = older.by_ref().take(body.width.into()).collect();
    let place = |age: usize| body.right() - 1 - age as u16;
    let top = round_up(shown.iter().map(Point::rate).fold(0.0, f64::max));

    for (index, row) in body.rows().enumerate() {
        let halfway =
            body.height >= 6 && body.height % 2 == 0 && index == usize::from(body.height / 2);
        let value = if index == 0 {
            Some(top)
        } else {
            halfway.then_some(top / 2.0)
        };
        let label = format!(
            "{:>8} {}",
            value.map(units::size).unwrap_or_default(),
            if value.is_some() { '┐' } else { '│' }
        );
        put(
            buffer,
            Rect { y: row.y, ..labels },
            labels.x,
            &label.replace('┐', if index == 0 { "┐" } else { "┤" }),
            FAINT,
        );
    }
    let mut free_until = marks.right();
    for (age, point) in shown.iter().enumerate() {
        let x = place(age);
        if let Some(number) = point.change {
            body.rows().for_each(|row| put(buffer, row, x, "┊", TUNER));
            let label = format!("▼{number}");
            let roomy = usize::from(free_until - x) >= label.chars().count();
            put(
                buffer,
                marks,
                x,
                if roomy { &label } else { "▼" },
                TUNER.bold(),
            );
            free_until = x;
        }
        column(
            Rect {
                x,
                width: 1,
                ..body
            },
            buffer,
            point.rate() / top,
            THROUGHPUT,
        );
    }

    let mut free = phases;
    for (age, phase) in shown
        .iter()
        .enumerate()
        .filter_map(|(age, point)| Some((age, point.phase?)))
    {
        put(buffer, free, place(age), &format!("▏{phase}"), PLAIN);
        free.width = place(age) - free.x;
    }
    if let Some(phase) = older.find_map(|point| point.phase) {
        put(buffer, free, free.x, phase, PLAIN);
    }

    put(
        buffer,
        Rect {
            y: axis.y,
            height: axis.height,
            ..labels
        },
        labels.x,
        &format!("{:>8} └", "0 B/s"),
        FAINT,
    );
    put(buffer, axis, axis.x, &"─".repeat(axis.width.into()), FAINT);
    for age in (0..shown.len()).step_by(TICK_SPACING) {
        let seconds: f64 = shown[..age].iter().map(|point| point.seconds).sum();
        let label = if age == 0 {
            " now".into()
        } else {
            format!(" -{} ", stopwatch(seconds.round() as u64))
        };
        let width = Span::raw(&label).width() as u16;
        put(
            buffer,
            axis,
            (place(age) + 1).saturating_sub(if age == 0 { width } else { width / 2 }),
            &label,
            FAINT,
        );
    }
}

/// A round number of bytes that is not below `peak`, and whose half is round too.
fn round_up(peak: f64) -> f64 {
    let unit = 1024_f64.powi((peak.max(1024.0).log2() / 10.0) as i32);
    let steps = [1.0, 10.0, 100.0]
        .into_iter()
        .flat_map(|scale| [1.0, 2.0, 3.0, 4.0, 6.0, 8.0].map(|step| step * scale));
    steps
        .map(|step| step * unit)
        .find(|top| *top >= peak)
        .unwrap_or(1024.0 * unit)
}
