//! The streams' own statistics. Distance, I/Os in flight and I/O size stand side by side, because
//! a healthy distance can hide reads that are small and never overlap.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ringtune_model::units;

use super::{each_second, throughput, whose};
use crate::Dashboard;
use crate::widget::{self, Scale, figure, percent, share};

pub fn draw(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    let (frame, title) = (&dashboard.frame, whose(dashboard, "streams"));
    let Some(stats) = dashboard
        .subject()
        .and_then(|subject| subject.stream.as_ref())
    else {
        let why = "Only programs that run on uring-engine have stream statistics.";
        return widget::excuse(widget::panel(area, buffer, &title, ""), buffer, why);
    };
    let counters = &stats.counters;
    let each_second = |count| each_second(frame, count);
    let of_ios = |count| figure(share(count, counters.ios), percent);
    let figures = [
        ("mean distance", figure(stats.avg_distance(), units::count)),
        (
            "mean in flight",
            figure(stats.avg_ios_in_flight(), units::count),
        ),
        (
            "mean I/O blocks",
            figure(stats.avg_io_blocks(), units::count),
        ),
        (
            "entries ahead",
            figure(stats.entries_ahead.mean(), units::count),
        ),
        ("I/Os/s", each_second(counters.ios)),
        (
            "pool hits",
            figure(share(counters.hits, counters.blocks), percent),
        ),
        ("I/Os waited for", of_ios(counters.waits)),
        ("I/Os handed over", of_ios(counters.handed_over)),
        ("I/Os at full size", of_ios(counters.full_ios)),
        ("I/Os direct", of_ios(counters.direct_ios)),
        ("reissued/s", each_second(counters.reissued)),
        ("errors/s", each_second(counters.errors)),
        ("stalls/s", each_second(counters.stalls)),
        ("skipped/s", each_second(counters.skipped)),
        ("resets/s", each_second(counters.resets)),
        ("pauses/s", each_second(counters.pauses)),
        ("ungets/s", each_second(counters.ungets)),
        ("forwarded/s", each_second(counters.forwarded)),
    ];
    let [top, middle, bottom] = area.layout(&Layout::vertical([Length(8), Fill(1), Fill(1)]));
    let note = format!(
        "{} · {} blocks/s",
        throughput(frame, counters.bytes),
        each_second(counters.blocks)
    );
    widget::figures(widget::panel(top, buffer, &title, &note), buffer, &figures);

    let [distance, in_flight, size] = middle.layout(&Layout::horizontal([Fill(1); 3]));
    widget::histogram(
        distance,
        buffer,
        "distance",
        Scale::Blocks,
        Ok(&stats.distance),
    );
    widget::histogram(
        in_flight,
        buffer,
        "in flight",
        Scale::Count,
        Ok(&stats.ios_in_flight),
    );
    widget::histogram(
        size,
        buffer,
        "I/O blocks",
        Scale::Blocks,
        Ok(&stats.io_blocks),
    );
    let [ahead, latency] = bottom.layout(&Layout::horizontal([Fill(1); 2]));
    let scanning = Some(&stats.entries_ahead).filter(|ahead| ahead.count() > 0);
    widget::histogram(
        ahead,
        buffer,
        "entries ahead",
        Scale::Count,
        scanning.ok_or("no index scan in this interval"),
    );
    widget::histogram(
        latency,
        buffer,
        "I/O latency",
        Scale::Time,
        Ok(&stats.latency_ns),
    );
}
