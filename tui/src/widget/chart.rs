//! Throughput over time, with latency below it, and the tuner's changes, phases and gaps marked.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ringtune_model::units;

use super::{Point, column, figure, percent, put};
use crate::clock::stopwatch;
use crate::theme::{DEPTH, FAINT, KEY, OUTSIDE, PLAIN, RISING, SIZE, TAIL, TIME, TUNER, WARNING};

/// The labels and the upright axis.
const MARGIN_COLUMNS: u16 = 13;
const TICK_SPACING: usize = 16;

/// A low chart under the axis: its name, its value at a point, how that reads, and its colour.
struct Strip(
    &'static str,
    fn(&Point) -> Option<f64>,
    fn(f64) -> String,
    Style,
);

/// A short chart has only the first two.
const STRIPS: [Strip; 4] = [
    Strip("p99", |it| Some(it.latency?.p99.into()), units::time, TAIL),
    Strip("p50", |it| Some(it.latency?.p50.into()), units::time, TIME),
    Strip(
        "depth",
        |it| it.per_io(it.depth_sum),
        |it| format!("{it:.0}"),
        DEPTH,
    ),
    Strip("async", |it| it.per_io(it.handed_over), percent, SIZE),
];

/// How many points a chart has room for.
pub fn chart_columns(area: Rect) -> usize {
    plot(area).width.into()
}

/// Draws as many of `points`, newest first, as fit. The axis counts back from the newest.
pub fn chart<'a>(area: Rect, buffer: &mut Buffer, points: impl Iterator<Item = Point<'a>>) {
    let mut older = points;
    let shown: Vec<_> = older.by_ref().take(chart_columns(area)).collect();
    let first_phase = older.find_map(|point| point.phase);
    let axis = draw(area, buffer, &shown, first_phase, 0);
    let seconds = |point: &Point| point.seconds + point.gap_seconds.unwrap_or(0.0);
    for age in (TICK_SPACING..shown.len()).step_by(TICK_SPACING) {
        let seconds: f64 = shown[..age].iter().map(seconds).sum();
        tick(
            axis,
            buffer,
            age,
            &format!("-{}", stopwatch(seconds.round() as u64)),
        );
    }
    put(buffer, axis, axis.right().saturating_sub(4), " now", FAINT);
}

/// Draws a whole recording: exactly [`chart_columns`] of `points`, newest first. `time` names the
/// time of the one at an age.
pub fn whole_chart(
    area: Rect,
    buffer: &mut Buffer,
    points: &[Point],
    time: impl Fn(usize) -> Option<String>,
) {
    let cursor = points.iter().position(|point| point.is_cursor);
    let axis = draw(area, buffer, points, None, cursor.unwrap_or(0));
    for age in (TICK_SPACING / 2..points.len().saturating_sub(6)).step_by(TICK_SPACING) {
        let is_clear = cursor.is_none_or(|cursor| cursor.abs_diff(age) > 6);
        if let Some(time) = time(age).filter(|_| is_clear) {
            tick(axis, buffer, age, &time);
        }
    }
    if let Some(age) = cursor {
        put(buffer, axis, place(axis, age), "▲", KEY);
    }
}

/// Draws all but the ticks, and gives the axis for those. The strips are labelled with the values
/// of the point at the age `now`.
fn draw(
    area: Rect,
    buffer: &mut Buffer,
    shown: &[Point],
    first_phase: Option<&str>,
    now: usize,
) -> Rect {
    let mut phases = shown.iter().filter_map(|it| it.phase).chain(first_phase);
    let phased = phases.any(|phase| !phase.is_empty());
    let marked = shown
        .iter()
        .any(|it| it.change.is_some() || it.gap_seconds.is_some());
    let timed = area.height >= 5 && shown.iter().any(|point| point.latency.is_some());
    let counted = area.height >= 14 && shown.iter().any(|point| point.ios > 0.0);
    let latency_rows = u16::from(timed) * (area.height / 8).clamp(1, 5);
    let other_rows = u16::from(counted) * (area.height / 12).clamp(1, 3);
    let [phases, marks, body, axis, strips @ ..] = area.layout::<8>(&Layout::vertical([
        Length(phased.into()),
        Length((marked && area.height >= 10).into()),
        Fill(1),
        Length(1),
        Length(latency_rows),
        Length(latency_rows),
        Length(other_rows),
        Length(other_rows),
    ]));

    name_phases(plot(phases), buffer, shown, first_phase);
    let marks = plot(marks.union(body));
    for (age, _) in shown
        .iter()
        .enumerate()
        .filter(|(_, it)| it.change.is_some())
    {
        (marks.rows()).for_each(|row| put(buffer, row, place(marks, age), "┊", TUNER));
    }
    throughput(body, buffer, shown);
    mark_changes(marks, buffer, shown);
    mark_gaps(marks, buffer, shown);
    label(axis, buffer, "0", '└');
    let axis = plot(axis);
    put(buffer, axis, axis.x, &"─".repeat(axis.width.into()), FAINT);
    for (area, kind) in strips.into_iter().zip(&STRIPS) {
        strip(area, buffer, kind, shown, now);
    }
    axis
}

fn throughput(body: Rect, buffer: &mut Buffer, shown: &[Point]) {
    let top = round_up(shown.iter().map(Point::total_rate).fold(0.0, f64::max));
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
    for (place, point) in body.columns().rev().zip(shown) {
        let (all, ring) = (
            point.total_rate() / top,
            point.per_second(point.bytes) / top,
        );
        column(place, buffer, all, &RISING);
        // A cell has one colour, which is that of the greater part of it.
        let rows = f64::from(body.height);
        for (level, row) in (0..).map(f64::from).zip(place.rows().rev()) {
            let filled = (all * rows - level).min(1.0);
            if filled > 0.0 && ring * rows - level < filled / 2.0 {
                buffer.set_style(row, OUTSIDE);
            }
        }
    }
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
    put(buffer, row, row.x, &format!("{text:>11} {axis}"), FAINT);
}

fn tick(axis: Rect, buffer: &mut Buffer, age: usize, text: &str) {
    let x = place(axis, age).saturating_sub(text.len() as u16 / 2);
    put(buffer, axis, x, &format!(" {text} "), FAINT);
}

/// It is scaled to its highest value, which is given too if there is a line for that.
fn strip(area: Rect, buffer: &mut Buffer, kind: &Strip, shown: &[Point], now: usize) {
    let (Some(foot), &Strip(name, value, show, style)) = (area.rows().next_back(), kind) else {
        return;
    };
    let highest = shown.iter().filter_map(value).fold(0.0, f64::max);
    area.rows().for_each(|row| label(row, buffer, "", '│'));
    if area.height > 1 {
        label(area, buffer, &format!("max {}", show(highest)), '│');
    }
    let now = figure(shown.get(now).and_then(value), show);
    put(buffer, foot, foot.x, &format!("{now:>11}"), PLAIN);
    put(buffer, foot, foot.x, name, style);
    // A share is drawn against the whole. The tallest bar stops short, which keeps strips apart.
    let top = highest.max(1.0) / (1.0 - 0.25 / f64::from(area.height));
    for (place, point) in area.columns().rev().zip(shown) {
        column(place, buffer, value(point).unwrap_or(0.0) / top, &[style]);
    }
}

fn mark_changes(plot: Rect, buffer: &mut Buffer, shown: &[Point]) {
    let mut free_until = plot.right();
    for (age, point) in shown.iter().enumerate() {
        let (x, Some(number)) = (place(plot, age), point.change) else {
            continue;
        };
        let label = format!("▼{number}");
        let roomy = usize::from(free_until - x) >= label.chars().count();
        let label = if roomy { &label } else { "▼" };
        put(buffer, plot, x, label, TUNER.bold());
        free_until = x;
    }
}

/// A gap's length stands to its left, or to its right at the chart's edge.
fn mark_gaps(plot: Rect, buffer: &mut Buffer, shown: &[Point]) {
    let mut free_until = plot.right();
    for (age, point) in shown.iter().enumerate() {
        let (x, Some(seconds)) = (place(plot, age), point.gap_seconds) else {
            continue;
        };
        (plot.rows()).for_each(|row| put(buffer, row, x, "╎", WARNING));
        let label = format!(" gap {} ", units::length((seconds * 1e3) as u64));
        let start = Some(x.saturating_sub(label.len() as u16)).filter(|start| *start >= plot.x);
        let start = start.unwrap_or(x + 1);
        if start + label.len() as u16 <= free_until {
            put(buffer, plot, start, &label, WARNING);
            free_until = start;
        }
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
