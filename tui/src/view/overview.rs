//! The first view: throughput, the policy, the shape of the I/O and the latest decisions.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ringtune_model::frame::{Frame, Subject, cached_share};
use ringtune_model::{Key, text, units};

use super::{dispatch, each_second, findings, throughput, tuner, whose};
use crate::Dashboard;
use crate::history;
use crate::widget::{self, Scale, figure, percent, share};

const POLICY_ROWS: u16 = Key::ALL.len() as u16 + 2;

pub fn draw(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    let frame = &dashboard.frame;
    let spare = area.height - 21;
    let rows = [
        Fill(1),
        Length(6 + (spare / 8).min(6)),
        Length(5 + spare / 5),
    ];
    let [top, middle, bottom] = area.layout(&Layout::vertical(rows));
    let side_width = if area.width >= 110 { 32 } else { 29 };
    let [chart, mut side] = top.layout(&Layout::horizontal([Fill(1), Length(side_width)]));

    let (title, note) = headline(dashboard);
    let inside = widget::panel(chart, buffer, &title, &note);
    widget::chart(inside, buffer, dashboard.history.points(dashboard.zoom));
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

    match dashboard.subject() {
        Some(subject) if subject.tuner.is_some() => {
            let inside = widget::panel(bottom, buffer, "decisions", &tuner::state(subject));
            widget::lines(inside, buffer, tuner::latest_decisions(dashboard, inside));
        }
        _ => widget::lines(
            widget::panel(bottom, buffer, "findings", ""),
            buffer,
            findings::brief(frame, bottom.width - 4),
        ),
    }
}

/// The throughput; then what went round io_uring, the requests a second and those handed over.
fn headline(dashboard: &Dashboard) -> (String, String) {
    let frame = &dashboard.frame;
    let Some(rate) = frame.throughput().filter(|_| dashboard.stale().is_none()) else {
        return (format!("throughput {}", widget::ABSENT), String::new());
    };
    let point = history::point(frame);
    let (ios, handed_over) = (point.ios as u64, point.handed_over as u64);
    let mut notes = Vec::new();
    if let Some(share) = share(handed_over, ios) {
        let (rate, share) = (each_second(frame, ios), percent(share));
        notes.extend([format!("{rate} IOPS"), format!("{share} async")]);
    }
    if point.outside_bytes > 0.0 {
        let outside = throughput(frame, point.outside_bytes as u64);
        let place = if point.outside_bytes > point.bytes / 10.0 {
            0
        } else {
            notes.len()
        };
        notes.insert(place, format!("+{outside} no io_uring"));
    }
    (
        format!("throughput {}", units::rate(rate)),
        notes.join(" · "),
    )
}

fn policy(dashboard: &Dashboard, subject: &Subject, area: Rect, buffer: &mut Buffer) {
    // The panel is too narrow for both its own name and a process's.
    let title = match subject.is_own() {
        true => whose(dashboard, "policy"),
        false => text::excerpt(&subject.name),
    };
    let inside = widget::panel(area, buffer, &title, &text::safe(&subject.policy_name));
    let row = |&key: &Key| {
        let pinned = subject
            .tuner
            .as_ref()
            .is_some_and(|tuner| tuner.pinned.contains(&key));
        (
            key.name(),
            subject.held_policy().get(key) + if pinned { " pinned" } else { "" },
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
            "cached",
            figure(cached_share(&kernel.totals.reads, 0), percent),
        ),
        ("direct", of_all(flow.direct)),
        (
            "async",
            of_all(flow.forced_async.saturating_add(flow.fallback_async)),
        ),
        ("errors/s", each_second(frame, flow.errors)),
        ("workers", workers.unwrap_or(widget::ABSENT.into())),
        (
            "idle cores",
            figure(kernel.idle_cores(), |cores| format!("{cores:.1}")),
        ),
        ("in flight", kernel.uring.in_flight.to_string()),
        ("forced async", of_all(flow.forced_async)),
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
    // The wait for a worker has no histogram by process.
    panels.retain(|panel| panel.0 != "dispatch" || dashboard.frame.filter.is_none());
    panels.truncate(if area.width >= 140 { 4 } else { 3 });
    let places = Layout::horizontal(vec![Fill(1); panels.len()]).split(area);
    for (place, (title, scale, values)) in places.iter().zip(panels) {
        widget::histogram(*place, buffer, title, scale, values);
    }
}
