//! Throughput over time, with the tuner's changes and the phases marked.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ringtune_model::units;

use super::{column, figure, percent, put};
use crate::clock::stopwatch;
use crate::theme::{DEPTH, FAINT, PLAIN, RISING, TIME, TUNER};

/// The labels and the upright axis.
const MARGIN_COLUMNS: u16 = 12;
const TICK_SPACING: usize = 16;
/// A chart this tall has room for the strips of depth and of hand-overs.
const ROOMY_ROWS: u16 = 14;

/// One column of the chart. The figures are sums, so that points can be added up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point<'a> {
    pub bytes: f64,
    pub seconds: f64,
    pub ios: f64,
    pub handed_over: f64,
    /// The sum, over the I/Os, of the depth that each met.
    pub depth_sum: f64,
    pub change: Option<u64>,
    pub phase: Option<&'a str>,
}

impl Point<'_> {
    /// This point and the one after it, as one.
    pub fn then(self, later: Self) -> Self {
        Self {
            bytes: self.bytes + later.bytes,
            seconds: self.seconds + later.seconds,
            ios: self.ios + later.ios,
            handed_over: self.handed_over + later.handed_over,
            depth_sum: self.depth_sum + later.depth_sum,
            change: later.change.or(self.change),
            phase: later.phase.or(self.phase),
        }
    }

    fn rate(&self) -> f64 {
        if self.seconds > 0.0 {
            self.bytes / self.seconds
        } else {
            0.0
        }
    }

    fn per_io(&self, sum: f64) -> Option<f64> {
        (self.ios > 0.0).then(|| sum / self.ios)
    }
}

/// Draws as many of `points`, newest first, as fit.
pub fn chart<'a>(area: Rect, buffer: &mut Buffer, points: impl Iterator<Item = Point<'a>>) {
    let mut older = points;
    let columns = area.width.saturating_sub(MARGIN_COLUMNS);
    let shown: Vec<_> = older.by_ref().take(columns.into()).collect();
    let first_phase = older.find_map(|point| point.phase);
    let phased = first_phase.is_some() || shown.iter().any(|point| point.phase.is_some());
    let counted = area.height >= ROOMY_ROWS && shown.iter().any(|point| point.ios > 0.0);
    let strip_rows = if counted { (area.height / 8).min(3) } else { 0 };
    let marked = phased || shown.iter().any(|point| point.change.is_some());
    let [phases, marks, body, axis, depth, handed_over] = area.layout(&Layout::vertical([
        Length(phased.into()),
        Length(marked.into()),
        Fill(1),
        Length(1),
        Length(strip_rows),
        Length(strip_rows),
    ]));

    name_phases(plot(phases), buffer, &shown, first_phase);
    mark_changes(plot(marks.union(body)), buffer, &shown);
    let top = round_up(shown.iter().map(Point::rate).fold(0.0, f64::max));
    for (index, row) in (0..).zip(body.rows()) {
        // A label gives the value at the top of its row.
        match index {
            0 => label(row, buffer, &units::rate(top), '┐'),
            _ if 2 * index == body.height && index > 2 => {
                label(row, buffer, &units::rate(top / 2.0), '┤')
            }
            _ => label(row, buffer, "", '│'),
        }
    }
    bars(
        body,
        buffer,
        shown.iter().map(|point| point.rate() / top),
        &RISING,
    );
    time_axis(axis, buffer, &shown);

    let depths = || shown.iter().map(|point| point.per_io(point.depth_sum));
    let deepest = depths().flatten().fold(1.0, f64::max);
    let now = figure(depths().next().flatten(), |depth| format!("{depth:.0}"));
    strip(
        depth,
        buffer,
        ("depth", &now),
        depths().map(|depth| Some(depth? / deepest)),
        DEPTH,
    );
    let shares = || shown.iter().map(|point| point.per_io(point.handed_over));
    let now = figure(shares().next().flatten(), percent);
    strip(handed_over, buffer, ("async", &now), shares(), TIME);
}

/// The part of `area` that lies right of the labels.
fn plot(area: Rect) -> Rect {
    let margin = MARGIN_COLUMNS.min(area.width);
    Rect {
        x: area.x + margin,
        width: area.width - margin,
        ..area
    }
}

/// The column of the point that is `age` places before the newest.
fn place(plot: Rect, age: usize) -> u16 {
    plot.right() - 1 - age as u16
}

fn label(row: Rect, buffer: &mut Buffer, text: &str, axis: char) {
    put(buffer, row, row.x, &format!("{text:>10} {axis}"), FAINT);
}

fn bars(area: Rect, buffer: &mut Buffer, shares: impl Iterator<Item = f64>, styles: &[Style]) {
    for (place, share) in area.columns().rev().zip(shares) {
        column(place, buffer, share, styles);
    }
}

/// A low chart under the axis, labelled with its latest value.
fn strip(
    area: Rect,
    buffer: &mut Buffer,
    (name, now): (&str, &str),
    shares: impl Iterator<Item = Option<f64>>,
    style: Style,
) {
    area.rows().for_each(|row| label(row, buffer, "", '│'));
    if let Some(foot) = area.rows().next_back() {
        put(buffer, foot, foot.x, &format!("{now:>10}"), PLAIN);
        put(buffer, foot, foot.x, name, style);
    }
    // The tallest bar stops short of the top, which keeps the strips apart.
    bars(
        area,
        buffer,
        shares.map(|share| 0.8 * share.unwrap_or(0.0).min(1.0)),
        &[style],
    );
}

fn mark_changes(plot: Rect, buffer: &mut Buffer, shown: &[Point]) {
    let mut free_until = plot.right();
    for (age, point) in shown.iter().enumerate() {
        let (x, Some(number)) = (place(plot, age), point.change) else {
            continue;
        };
        plot.rows().for_each(|row| put(buffer, row, x, "┊", TUNER));
        let label = format!("▼{number}");
        let roomy = usize::from(free_until - x) >= label.chars().count();
        put(
            buffer,
            plot,
            x,
            if roomy { &label } else { "▼" },
            TUNER.bold(),
        );
        free_until = x;
    }
}

/// `first` is the phase that was under way at the chart's left edge.
fn name_phases(mut free: Rect, buffer: &mut Buffer, shown: &[Point], first: Option<&str>) {
    let plot = free;
    for (age, point) in shown.iter().enumerate() {
        if let Some(phase) = point.phase {
            put(buffer, free, place(plot, age), &format!("▏{phase}"), PLAIN);
            free.width = place(plot, age) - free.x;
        }
    }
    put(buffer, free, free.x, first.unwrap_or_default(), PLAIN);
}

fn time_axis(row: Rect, buffer: &mut Buffer, shown: &[Point]) {
    let axis = plot(row);
    label(row, buffer, "0", '└');
    put(buffer, axis, axis.x, &"─".repeat(axis.width.into()), FAINT);
    put(buffer, axis, axis.right().saturating_sub(4), " now", FAINT);
    for age in (TICK_SPACING..shown.len()).step_by(TICK_SPACING) {
        let seconds: f64 = shown[..age].iter().map(|point| point.seconds).sum();
        let label = format!(" -{} ", stopwatch(seconds.round() as u64));
        let x = (place(axis, age) + 1).saturating_sub(label.len() as u16 / 2);
        put(buffer, axis, x, &label, FAINT);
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
