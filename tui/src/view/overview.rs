//! The first view: throughput, the policy, the shape of the I/O and the latest decisions.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ringtune_model::frame::{Frame, Subject};
use ringtune_model::{Key, text, units};

use super::{dispatch, each_second, findings, throughput, tuner, whose};
use crate::Dashboard;
use crate::history::History;
use crate::widget::{self, Point, Scale, figure, percent, share};

const POLICY_ROWS: u16 = Key::ALL.len() as u16 + 2;

pub fn draw(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    let frame = &dashboard.frame;
    let spare = area.height - 21;
    let rows = [
        Fill(1),
        Length(6 + (spare / 5).min(6)),
        Length(5 + spare / 4),
    ];
    let [top, middle, bottom] = area.layout(&Layout::vertical(rows));
    let side_width = if area.width >= 110 { 30 } else { 26 };
    let [chart, mut side] = top.layout(&Layout::horizontal([Fill(1), Length(side_width)]));

    let inside = widget::panel(
        chart,
        buffer,
        &format!("throughput {}", throughput(frame, frame.bytes)),
        &headline(frame),
    );
    widget::chart(inside, buffer, points(&dashboard.history, dashboard.zoom));
    if let Some(subject) = dashboard.subject() {
        let below = if side.height >= POLICY_ROWS + 4 {
            side.height - POLICY_ROWS
        } else {
            0
        };
        let [above, below] = side.layout(&Layout::vertical([Fill(1), Length(below)]));
        policy(dashboard, subject, above, buffer);
        side = below;
    }
    if !side.is_empty() {
        widget::figures(
            widget::panel(side, buffer, "requests", ""),
            buffer,
            &requests(frame),
        );
    }
    histograms(dashboard, middle, buffer);

    let width = bottom.width - 4;
    match dashboard.subject() {
        Some(subject) if subject.tuner.is_some() => {
            let inside = widget::panel(bottom, buffer, "decisions", &tuner::state(subject));
            widget::lines(
                inside,
                buffer,
                tuner::decisions(dashboard, width, inside.height.into()),
            );
        }
        _ => widget::lines(
            widget::panel(bottom, buffer, "findings", ""),
            buffer,
            findings::brief(frame, width),
        ),
    }
}

/// The chart's columns, newest first. A column keeps its frames as time moves on.
fn points(history: &History, zoom: usize) -> impl Iterator<Item = Point<'_>> + Clone {
    let (first, end) = (history.dropped, history.dropped + history.samples.len());
    (first / zoom..end.div_ceil(zoom)).rev().map(move |column| {
        let frames = (column * zoom).max(first) - first..((column + 1) * zoom).min(end) - first;
        history
            .samples
            .range(frames)
            .fold(Point::default(), |point, sample| Point {
                bytes: point.bytes + sample.bytes as f64,
                seconds: point.seconds + sample.interval_ns as f64 / 1e9,
                change: sample.change.or(point.change),
                phase: sample.phase.as_deref().or(point.phase),
            })
    })
}

/// Requests a second and the share of them that went to a worker.
fn headline(frame: &Frame) -> String {
    let (ios, handed) = match &frame.kernel {
        Some(kernel) => (
            kernel.uring.submitted,
            kernel
                .uring
                .forced_async
                .saturating_add(kernel.uring.fallback_async),
        ),
        None => match frame
            .subjects
            .iter()
            .find_map(|subject| subject.stream.as_ref())
        {
            Some(stream) => (stream.counters.ios, stream.counters.handed_over),
            None => return String::new(),
        },
    };
    format!(
        "{} IOPS · {} async",
        each_second(frame, ios),
        figure(share(handed, ios), percent)
    )
}

fn policy(dashboard: &Dashboard, subject: &Subject, area: Rect, buffer: &mut Buffer) {
    let inside = widget::panel(
        area,
        buffer,
        &whose(dashboard, "policy"),
        &text::safe(&subject.policy_name),
    );
    let row = |&key: &Key| {
        let pinned = subject
            .tuner
            .as_ref()
            .is_some_and(|tuner| tuner.pinned.contains(&key));
        (
            key.name(),
            format!(
                "{}{}",
                if pinned { "pin " } else { "" },
                subject.held_policy().get(key)
            ),
        )
    };
    widget::figures(
        inside,
        buffer,
        &Key::ALL.iter().map(row).collect::<Vec<_>>(),
    );
}

fn requests(frame: &Frame) -> Vec<(&'static str, String)> {
    let Some(kernel) = &frame.kernel else {
        return vec![("probes", "not running".into())];
    };
    let flow = kernel.totals.file();
    let of_all = |count| figure(share(count, flow.submitted), percent);
    let workers = kernel
        .totals
        .workers
        .map(|workers| format!("{} of {}", workers.live, workers.cap));
    vec![
        ("latency", figure(flow.latency.mean(), units::time)),
        (
            "cache hits",
            figure(
                share(
                    flow.cache_hits,
                    flow.cache_hits.saturating_add(flow.cache_misses),
                ),
                percent,
            ),
        ),
        ("workers", workers.unwrap_or(widget::ABSENT.into())),
        (
            "idle cores",
            figure(kernel.idle_cores(), |cores| format!("{cores:.1}")),
        ),
        ("forced", of_all(flow.forced_async)),
        ("fallback", of_all(flow.fallback_async)),
        ("in flight", kernel.uring.in_flight.to_string()),
        ("errors/s", each_second(frame, flow.errors)),
        ("direct", of_all(flow.direct)),
        ("reads/s", each_second(frame, kernel.totals.reads.submitted)),
        (
            "writes/s",
            each_second(frame, kernel.totals.writes.submitted),
        ),
        (
            "not files/s",
            each_second(frame, kernel.totals.other.submitted),
        ),
        ("timed", figure(kernel.uring.timed_share, percent)),
    ]
}

/// The kernel's figures if there are any, and otherwise the stream's own.
fn histograms(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    let stream = dashboard
        .subject()
        .and_then(|subject| subject.stream.as_ref());
    let unprobed = "needs the probes";
    let mut panels = match &dashboard.frame.kernel {
        Some(kernel) if kernel.uring.submitted > 0 || stream.is_none() => vec![
            ("depth", Scale::Count, Ok(&kernel.uring.shapes.depth)),
            ("size", Scale::Bytes, Ok(&kernel.uring.shapes.size_bytes)),
            ("dispatch", Scale::Time, dispatch(kernel)),
            ("latency", Scale::Time, Ok(&kernel.uring.shapes.latency_ns)),
        ],
        kernel => vec![
            (
                "depth",
                Scale::Count,
                stream.map(|stream| &stream.ios_in_flight).ok_or(unprobed),
            ),
            (
                "blocks",
                Scale::Blocks,
                stream.map(|stream| &stream.io_blocks).ok_or(unprobed),
            ),
            (
                "dispatch",
                Scale::Time,
                kernel.as_ref().map_or(Err(unprobed), dispatch),
            ),
            (
                "latency",
                Scale::Time,
                stream.map(|stream| &stream.latency_ns).ok_or(unprobed),
            ),
        ],
    };
    panels.truncate(if area.width >= 140 { 4 } else { 3 });
    let places = Layout::horizontal(vec![Fill(1); panels.len()]).split(area);
    for (place, (title, scale, values)) in places.iter().zip(panels) {
        widget::histogram(*place, buffer, title, scale, values);
    }
}
