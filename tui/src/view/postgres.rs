//! The scans that the PostgreSQL extension reads ahead of.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ringtune_model::scan::Scans;
use ringtune_model::{text, units};

use crate::Dashboard;
use crate::widget::{self, Column, figure};

const TITLE: &str = "PostgreSQL's scans";

pub fn draw(dashboard: &mut Dashboard, area: Rect, buffer: &mut Buffer) {
    let Dashboard { frame, cursor, .. } = dashboard;
    *cursor = (*cursor).min(frame.scans.len().saturating_sub(1));
    let Some(Scans { name, counts }) = frame.scans.get(*cursor) else {
        let why = "No scan has reported in the last minute. The extension reports to the agent \
                   while a scan waits for a device; ringtune top shows that.";
        return widget::excuse(widget::panel(area, buffer, TITLE, ""), buffer, why);
    };
    let count = |count: u64| units::count(count as f64);
    let mean = |sum: u64, count: u64| (count > 0).then(|| sum as f64 / count as f64);
    let columns: [Column<Scans>; _] = [
        Column("table", 14, &|row| text::safe(&row.name.table)),
        Column("database", 9, &|row| text::safe(&row.name.database)),
        Column("hinted", 7, &|row| count(row.counts.hinted)),
        Column("used", 7, &|row| count(row.counts.used)),
        Column("wasted", 6, &|row| count(row.counts.wasted)),
        Column("stalls", 6, &|row| count(row.counts.stalls)),
        Column("distance", 8, &|row| {
            figure(
                mean(row.counts.distance_sum, row.counts.hinted),
                units::count,
            )
        }),
        Column("~in flight", 10, &|row| {
            figure(
                mean(row.counts.in_flight_sum, row.counts.hinted),
                units::count,
            )
        }),
        Column("query id", 20, &|row| row.name.query_id.to_string()),
    ];
    let [list, chosen] = area.layout(&Layout::vertical([Fill(1), Length(7)]));
    let inside = widget::panel(list, buffer, TITLE, "totals · ~ is an estimate");
    widget::table(inside, buffer, &columns, &frame.scans, Some(*cursor));

    let inside = widget::panel(chosen, buffer, &text::excerpt(&name.table), "");
    let figures = [
        ("query id", name.query_id.to_string()),
        ("server's user", name.uid.to_string()),
        ("~waiting saved", units::time(counts.saved_ns as f64)),
        ("time stalled", units::time(counts.stall_ns as f64)),
        (
            "mean stall",
            figure(mean(counts.stall_ns, counts.stalls), units::time),
        ),
    ];
    widget::figures(inside, buffer, &figures);
}
