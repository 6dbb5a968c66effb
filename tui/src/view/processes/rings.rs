//! One process that has been opened, and its rings.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ringtune_model::frame::{Frame, Process};
use ringtune_model::kernel::Ring;
use ringtune_model::{text, units};

use super::{BRIEF_ROWS, CHARTED_ROWS, columns, describe};
use crate::history::History;
use crate::view::{each_second, shapes};
use crate::widget::{self, Column, figure, percent, share};

pub fn draw(
    frame: &Frame,
    history: &History,
    (pid, process): (u32, Option<&Process>),
    cursor: &mut usize,
    area: Rect,
    buffer: &mut Buffer,
) {
    let all = frame.kernel.iter().flat_map(|kernel| &kernel.rings);
    let rings: Vec<&Ring> = all.filter(|ring| ring.pid == pid).collect();
    *cursor = (*cursor).min(rings.len().saturating_sub(1));
    let Some(process) = process else {
        let inside = widget::panel(area, buffer, &format!("pid {pid}"), "");
        return widget::excuse(inside, buffer, "This process has done no I/O lately.");
    };
    let Some(ring) = rings.get(*cursor) else {
        let [top, bottom] = area.layout(&Layout::vertical([Fill(1), Length(3)]));
        describe(frame, history, process, top, buffer);
        let inside = widget::panel(bottom, buffer, "rings", "");
        return widget::excuse(inside, buffer, "It used no ring in this interval.");
    };
    let about = match area.height {
        ..30 => BRIEF_ROWS,
        rows => CHARTED_ROWS.max(rows / 3),
    };
    let [about, list, detail, shape] = area.layout(&Layout::vertical([
        Length(about),
        Fill(1),
        Length(7),
        Length(area.height / 4),
    ]));
    describe(frame, history, process, about, buffer);

    let title = format!("rings of {} ({pid})", text::excerpt(&ring.name));
    let row = |ring: &&Ring| Process {
        name: format!("ring {}", ring.id),
        totals: ring.totals,
        shapes: ring.shapes.clone(),
        ..Process::default()
    };
    let rows: Vec<_> = rings.iter().map(row).collect();
    let first = [Column("ring", 10, &|row: &Process| row.name.clone())];
    let inside = widget::panel(list, buffer, &title, &format!("{} active", rows.len()));
    columns::table(frame, &first, &rows, *cursor, None, inside, buffer);

    let setup = text::safe(&ring.setup.join(" · "));
    let inside = widget::panel(detail, buffer, &format!("ring {}", ring.id), &setup);
    widget::figures(inside, buffer, &details(frame, ring));
    shapes(shape, buffer, &ring.shapes);
}

fn details(frame: &Frame, ring: &Ring) -> Vec<(&'static str, String)> {
    let (totals, flow) = (&ring.totals, ring.totals.file());
    let of_all = |count| figure(share(count, flow.submitted), percent);
    let workers = totals
        .workers
        .map(|workers| format!("{} of {}", workers.live, workers.cap));
    vec![
        ("reads/s", each_second(frame, totals.reads.submitted)),
        ("writes/s", each_second(frame, totals.writes.submitted)),
        ("not files/s", each_second(frame, totals.other.submitted)),
        ("errors/s", each_second(frame, flow.errors)),
        ("in flight", totals.in_flight.to_string()),
        ("forced", of_all(flow.forced_async)),
        ("fallback", of_all(flow.fallback_async)),
        ("dispatch", figure(flow.dispatch.mean(), units::time)),
        ("workers", workers.unwrap_or(widget::ABSENT.into())),
        ("direct", of_all(flow.direct)),
        (
            "block reqs each",
            figure(flow.block_requests_each(), units::count),
        ),
        ("SQ entries", ring.sq_entries.to_string()),
        ("CQ entries", ring.cq_entries.to_string()),
        ("CQ overflows/s", each_second(frame, totals.cq_overflows)),
    ]
}
