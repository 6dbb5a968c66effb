//! A whole recording on one chart, with its peaks and gaps to go to.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ringtune_model::units;

use crate::Dashboard;
use crate::timeline::{Kind, Landmark};
use crate::widget::{self, Column, figure, percent};

const DAY_MS: u64 = 86_400_000;

pub fn draw(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    let (Some(timeline), clock) = (&dashboard.timeline, &dashboard.clock) else {
        return;
    };
    let landmarks = timeline.landmarks();
    let rows = (landmarks.len().max(1) as u16 + 3).min(area.height * 2 / 5);
    let [top, bottom] = area.layout(&Layout::vertical([Fill(1), Length(rows)]));
    let [first, last] = timeline.ends;
    let length_ms = last.saturating_sub(first);
    let time = |unix_ms| match length_ms < DAY_MS {
        true => clock.time(unix_ms),
        false => clock.day_and_minute(unix_ms),
    };

    let mut notes = Vec::from_iter(timeline.progress().map(|it| percent(it) + " read"));
    let (from, length) = (clock.date_and_time(first), units::length(length_ms));
    notes.push(format!("{length} from {from}"));
    let title = "highest throughput and latency";
    let inside = widget::panel(top, buffer, title, &notes.join(" · "));
    let count = widget::chart_columns(inside);
    let (mut times, mut points): (Vec<_>, Vec<_>) = timeline.columns(count).into_iter().unzip();
    let position = dashboard.playback.map_or(0, |playback| playback.position);
    if let Some(point) = points.get_mut(timeline.column_of(position, count)) {
        point.is_cursor = true;
    }
    times.reverse();
    points.reverse();
    widget::whole_chart(inside, buffer, &points, |age| times[age].map(time));

    let rank = |kind: Kind, landmark: &Landmark| {
        let mut alike = landmarks.iter().filter(|other| other.0 == kind);
        1 + (alike.position(|other| other.1.number == landmark.number)).unwrap_or(0)
    };
    let columns: [Column<(Kind, &Landmark)>; _] = [
        Column("peak", 16, &|&(kind, it)| match kind {
            Kind::Throughput => format!("throughput {}", rank(kind, it)),
            Kind::Latency => format!("latency {}", rank(kind, it)),
            Kind::Gap => {
                let seconds = it.point.gap_seconds.unwrap_or_default();
                format!("gap {}", units::length((seconds * 1e3) as u64))
            }
        }),
        Column("time", 11, &|(_, it)| time(it.unix_ms)),
        Column("throughput", 11, &|(kind, it)| {
            figure(
                (*kind != Kind::Gap).then(|| it.point.total_rate()),
                units::rate,
            )
        }),
        Column("p99", 8, &|(kind, it)| {
            let latency = it.point.latency.filter(|_| *kind != Kind::Gap);
            figure(latency.map(|latency| latency.p99.into()), units::time)
        }),
        Column("busiest", 23, &|(_, it)| it.busiest.clone()),
        Column("warning", 24, &|(_, it)| it.warning.clone()),
    ];
    let inside = widget::panel(bottom, buffer, "peaks", "");
    match landmarks.is_empty() {
        true => widget::excuse(inside, buffer, "No I/O has been found."),
        false => widget::table(inside, buffer, &columns, &landmarks, dashboard.landmark),
    }
}
