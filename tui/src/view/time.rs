//! Where the time goes: for a request in the kernel, and for the consumer of a stream.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ringtune_model::kernel::{Part, Snapshot, Sum};
use ringtune_model::stream::Counters;
use ringtune_model::{text, units};

use super::{dispatch, probed, unfiltered, whose};
use crate::Dashboard;
use crate::theme::{DEPTH, FAINT, SIZE, THROUGHPUT, TIME, WARNING};
use crate::widget::{self, Scale, figure, percent, share};

pub fn draw(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    let stream = dashboard
        .subject()
        .and_then(|subject| subject.stream.as_ref());
    let [consumer, rest] = area.layout(&Layout::vertical([
        Length(if stream.is_some() { 5 } else { 0 }),
        Fill(1),
    ]));
    if let Some(stream) = stream {
        let inside = widget::panel(
            consumer,
            buffer,
            &whose(dashboard, "the consumer's time"),
            "while a stream is open",
        );
        widget::lines(
            inside,
            buffer,
            consumer_time(&stream.counters, inside.width),
        );
    }
    let Some(kernel) = probed(&dashboard.frame, rest, buffer, "a request's time") else {
        return;
    };
    let uring = &kernel.uring;
    let mut note = format!(
        "mean {} · {} timed",
        figure(
            uring
                .time_ns
                .map(|life| life.total() as f64)
                .or(kernel.totals.file().latency.mean()),
            units::time
        ),
        figure(uring.timed_share, percent)
    );
    note.extend(
        uring
            .dispatch_source
            .as_ref()
            .map(|source| format!(" · dispatch from {}", text::excerpt(source))),
    );
    let width = rest.width.saturating_sub(4);
    let parts = life(kernel, width).unwrap_or_else(|| stages(kernel, width).into());
    let [above, timings] =
        rest.layout(&Layout::vertical([Length(parts.len() as u16 + 2), Fill(1)]));
    let inside = widget::panel(above, buffer, "a request's time", &note);
    widget::lines(inside, buffer, parts);

    let unseen = "no timed request reached a device";
    let panels = [
        ("latency", Ok(&uring.shapes.latency_ns)),
        ("dispatch", dispatch(kernel)),
        (
            "copy",
            uring
                .inline_ns
                .as_ref()
                .ok_or("no timed request was copied by its submitter"),
        ),
        ("service", uring.service_ns.as_ref().ok_or(unseen)),
        ("reap", uring.reap_ns.as_ref().ok_or(unseen)),
        (
            "hand-over",
            uring.handover_ns.as_ref().ok_or("no hand-over was timed"),
        ),
    ];
    let rows: [Rect; 2] = timings.layout(&Layout::vertical([Fill(1); 2]));
    let places = rows
        .into_iter()
        .flat_map(|row| row.layout::<3>(&Layout::horizontal([Fill(1); 3])));
    for (place, (title, values)) in places.zip(panels) {
        let title = match title {
            "latency" => title.into(),
            _ => unfiltered(&dashboard.frame, title),
        };
        widget::histogram(place, buffer, &title, Scale::Time, values);
    }
}

/// A named part of some time: a figure, its share and a bar.
fn part(name: &str, each: &str, share: Option<f64>, style: Style, width: u16) -> Line<'static> {
    let words = format!("{each:>13} {:>5}  ", figure(share, percent));
    let mut line = Line::from(vec![
        Span::styled(format!("{name:27}"), FAINT),
        Span::raw(words),
    ]);
    line.extend(widget::bar(
        share.unwrap_or(0.0),
        width.saturating_sub(line.width() as u16),
        style,
    ));
    line
}

/// The parts of a request's life that took any time.
fn life(kernel: &Snapshot, width: u16) -> Option<Vec<Line<'static>>> {
    let life = kernel.uring.time_ns?;
    let line = |which: Part| {
        let style = match which {
            Part::Submit | Part::Running => SIZE,
            Part::Worker | Part::Queued => TIME,
            Part::Device => DEPTH,
            Part::Cpu | Part::Throttled | Part::Reap => WARNING,
        };
        part(
            which.label(),
            &units::time(life.get(which) as f64),
            Some(life.share(which)),
            style,
            width,
        )
    };
    Some(
        Part::ALL
            .into_iter()
            .filter(|part| life.get(*part) > 0)
            .map(line)
            .collect(),
    )
}

/// What can be said without those parts, as of an early recording.
fn stages(kernel: &Snapshot, width: u16) -> [Line<'static>; 4] {
    let flow = kernel.totals.file();
    let whole = flow.latency.total;
    let stage = |name, sum: Sum, style| {
        let each = sum
            .mean()
            .map_or(String::new(), |mean| units::time(mean) + " each");
        part(
            name,
            &each,
            sum.mean().and(share(sum.total, whole)),
            style,
            width,
        )
    };
    let rest = [flow.dispatch, flow.inline, flow.reap]
        .iter()
        .fold(whole, |rest, sum| rest.saturating_sub(sum.total));
    [
        stage("waiting for a worker", flow.dispatch, TIME),
        stage("copied by its submitter", flow.inline, SIZE),
        part(
            "in a worker, device, batch",
            "the rest",
            share(rest, whole),
            DEPTH,
            width,
        ),
        stage("waiting to be reaped", flow.reap, WARNING),
    ]
}

fn consumer_time(counters: &Counters, width: u16) -> [Line<'static>; 3] {
    let whole = counters.open_ns;
    let rest = whole
        .saturating_sub(counters.wait_ns)
        .saturating_sub(counters.submit_ns);
    [
        part(
            "waiting for I/O",
            "",
            share(counters.wait_ns, whole),
            TIME,
            width,
        ),
        part(
            "submitting, copying inline",
            "",
            share(counters.submit_ns, whole),
            SIZE,
            width,
        ),
        part(
            "its own work",
            "the rest",
            share(rest, whole),
            THROUGHPUT,
            width,
        ),
    ]
}
