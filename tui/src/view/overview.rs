//! The first view: throughput, the policy, the shape of the I/O and the latest decisions.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ringtune_model::frame::{Frame, Subject};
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
    let side_width = if area.width >= 110 { 30 } else { 26 };
    let [chart, mut side] = top.layout(&Layout::horizontal([Fill(1), Length(side_width)]));

    let inside = widget::panel(
        chart,
        buffer,
        &format!("throughput {}", throughput(frame, frame.bytes)),
        &headline(frame),
    );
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

/// Requests a second and the share of them that went to a worker.
fn headline(frame: &Frame) -> String {
    let point = history::point(frame);
    let (ios, handed_over) = (point.ios as u64, point.handed_over as u64);
    match share(handed_over, ios) {
        Some(share) => format!(
            "{} IOPS · {} async",
            each_second(frame, ios),
            percent(share)
        ),
        None => String::new(),
    }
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
