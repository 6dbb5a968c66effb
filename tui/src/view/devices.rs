//! The block devices, and the target's share of each beside its neighbours'.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Span};
use ringtune_model::kernel::Device;
use ringtune_model::{text, units};

use super::{curve, each_second, p99, probed, shapes, throughput};
use crate::Dashboard;
use crate::history::History;
use crate::theme::{FAINT, PLAIN, THROUGHPUT, WARNING};
use crate::trails::Trail;
use crate::widget::{self, Column, figure, percent, share};

pub fn draw(dashboard: &mut Dashboard, area: Rect, buffer: &mut Buffer) {
    let Dashboard {
        frame,
        history,
        cursor,
        device: chosen,
        ..
    } = dashboard;
    let Some(kernel) = probed(frame, area, buffer, "devices") else {
        return;
    };
    let idle = |(name, _): (&String, _)| {
        let mut device = Device::default();
        device.device.clone_from(name);
        device
    };
    let idle: Vec<_> = history.devices.idle().map(idle).collect();
    let mut devices: Vec<_> = kernel.block.iter().chain(&idle).collect();
    devices.sort_by_key(|device| &device.device);
    let followed = devices
        .iter()
        .position(|device| Some(&device.device) == chosen.as_ref());
    *cursor = followed
        .unwrap_or(*cursor)
        .min(devices.len().saturating_sub(1));
    *chosen = devices.get(*cursor).map(|device| device.device.clone());
    let Some(device) = devices.get(*cursor) else {
        let why =
            "No block device has done any I/O lately. Reads from the page cache never reach one.";
        return widget::excuse(widget::panel(area, buffer, "devices", ""), buffer, why);
    };

    let [list, owners, shape] = area.layout(&Layout::vertical([
        Fill(1),
        Length(5),
        Length((area.height / 4).max(6)),
    ]));
    let [mut list, mut chart] = table_and_chart(list, devices.len());
    if let Some(known) = curve::of(&frame.curves, &device.device) {
        // It takes the chart's place, or half of it where that is wide.
        let place;
        if chart.height == 0 {
            [list, place] = list.layout(&Layout::vertical([Length(4), Fill(1)]));
        } else {
            let left = if chart.width >= 130 {
                chart.width - 80
            } else {
                0
            };
            [chart, place] = chart.layout(&Layout::horizontal([Length(left), Fill(1)]));
        }
        curve::draw(known, place, buffer);
    }
    trail(history, history.devices.get(&device.device), chart, buffer);
    let columns: [Column<&Device>; _] = [
        Column("device", 11, &|row| text::safe(&row.device)),
        Column("throughput", 11, &|row| throughput(frame, row.bytes)),
        Column("IOPS", 6, &|row| each_second(frame, row.requests)),
        Column("size", 8, &|row| {
            figure(row.shapes.size_bytes.mean(), units::size)
        }),
        Column("depth", 6, &|row| {
            figure(row.shapes.depth.mean(), units::count)
        }),
        Column("latency", 8, &|row| {
            figure(row.shapes.latency_ns.mean(), units::time)
        }),
        Column("written", 8, &|row| {
            figure(share(row.written_bytes, row.bytes), percent)
        }),
        Column("errors/s", 9, &|row| each_second(frame, row.errors)),
        Column("p99", 8, &|row| p99(&row.shapes.latency_ns)),
        Column("in flight", 9, &|row| row.in_flight.to_string()),
        Column("target", 7, &|row| {
            figure(share(row.target_bytes, row.bytes), percent)
        }),
    ];
    let inside = widget::panel(
        list,
        buffer,
        "devices",
        "whole host · stacked devices repeat the same I/O",
    );
    widget::table(inside, buffer, &columns, &devices, Some(*cursor));

    let title = format!("who uses {}", text::excerpt(&device.device));
    let inside = widget::panel(
        owners,
        buffer,
        &title,
        if device.bio_based {
            "counted in bios"
        } else {
            ""
        },
    );
    let parts = [
        ("target", device.target_bytes, THROUGHPUT),
        ("neighbours", device.neighbour_bytes(), WARNING),
        ("unattributed", device.unattributed_bytes, PLAIN),
    ];
    let line = |(name, bytes, style)| {
        let part = share(bytes, device.bytes);
        let words = format!(
            "{:>11} {:>5}  ",
            throughput(frame, bytes),
            figure(part, percent)
        );
        let mut line = Line::from(vec![
            Span::styled(format!("{name:13}"), FAINT),
            Span::raw(words),
        ]);
        line.extend(widget::bar(
            part.unwrap_or(0.0),
            inside.width.saturating_sub(line.width() as u16),
            style,
        ));
        line
    };
    widget::lines(inside, buffer, parts.map(line));
    shapes(shape, buffer, &device.shapes);
}

/// The recent throughput of one device.
fn trail(history: &History, trail: Option<&Trail>, area: Rect, buffer: &mut Buffer) {
    let name = trail.map_or(String::new(), |trail| {
        format!(" of {}", text::excerpt(&trail.name))
    });
    let inside = widget::panel(area, buffer, &format!("throughput{name}"), "");
    widget::chart(inside, buffer, history.points_of(trail));
}

/// Splits `area` into a table of `rows` and, if that leaves room, a chart.
fn table_and_chart(area: Rect, rows: usize) -> [Rect; 2] {
    const LEAST_CHART_ROWS: u16 = 6;
    // The table grows in steps, so that the chart does not jump with every row.
    let table = (rows.clamp(1, 1000).next_power_of_two() as u16 + 3).max(area.height / 3);
    let chart = Some(area.height.saturating_sub(table)).filter(|rows| *rows >= LEAST_CHART_ROWS);
    let least = if area.height >= 20 {
        LEAST_CHART_ROWS + 1
    } else {
        0
    };
    area.layout(&Layout::vertical([Fill(1), Length(chart.unwrap_or(least))]))
}
