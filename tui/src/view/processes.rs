//! The processes that use io_uring, to sort, filter and open; and the rings of one.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ringtune_model::frame::Frame;
use ringtune_model::kernel::{Operation, Process, Ring, Shapes, Snapshot, Totals};
use ringtune_model::{text, units};

use super::{each_second, p99, probed, shapes, table_and_chart, throughput, trail};
use crate::Dashboard;
use crate::dashboard::Browser;
use crate::history::History;
use crate::widget::{self, Column, figure, percent, share};

/// A figure that processes and rings both have: its title and width, its value, and how that reads.
struct Measure(
    &'static str,
    u16,
    fn(&Frame, &Totals, &Shapes) -> Option<f64>,
    fn(f64) -> String,
);

const MEASURES: [Measure; 12] = [
    Measure(
        "throughput",
        11,
        |frame, totals, _| frame.per_second(totals.file().bytes),
        units::rate,
    ),
    Measure(
        "IOPS",
        6,
        |frame, totals, _| frame.per_second(totals.file().completed),
        units::count,
    ),
    Measure(
        "size",
        8,
        |_, totals, _| totals.file().mean_size(),
        units::size,
    ),
    Measure(
        "depth",
        6,
        |_, totals, _| totals.file().mean_depth(),
        units::count,
    ),
    Measure(
        "latency",
        8,
        |_, totals, _| totals.file().latency.mean(),
        units::time,
    ),
    Measure(
        "forced",
        7,
        |_, totals, _| share(totals.file().forced_async, totals.file().submitted),
        percent,
    ),
    Measure(
        "fallback",
        9,
        |_, totals, _| share(totals.file().fallback_async, totals.file().submitted),
        percent,
    ),
    Measure(
        "dispatch",
        9,
        |_, totals, _| totals.file().dispatch.mean(),
        units::time,
    ),
    Measure(
        "p99",
        8,
        |_, _, shapes| shapes.latency_ns.quantile(0.99).map(|ns| ns as f64),
        units::time,
    ),
    Measure(
        "workers",
        8,
        |_, totals, _| totals.workers.map(|workers| workers.live.into()),
        units::count,
    ),
    Measure(
        "errors/s",
        9,
        |frame, totals, _| frame.per_second(totals.file().errors),
        units::count,
    ),
    Measure(
        "not files/s",
        12,
        |frame, totals, _| frame.per_second(totals.other.submitted),
        units::count,
    ),
];

/// The processes can be ordered by the measures that show at 80 columns, then by name and by pid.
const ORDERING_MEASURES: usize = 6;
const BY_NAME: usize = ORDERING_MEASURES;
const BY_PID: usize = ORDERING_MEASURES + 1;
const ORDERS: usize = ORDERING_MEASURES + 2;

/// A process that has gone quiet stays in the list for this many frames.
const LINGER_FRAMES: usize = 20;

/// A line of either table.
struct Row<'a> {
    name: String,
    number: String,
    totals: &'a Totals,
    shapes: &'a Shapes,
}

pub fn draw(dashboard: &mut Dashboard, area: Rect, buffer: &mut Buffer) {
    let Dashboard {
        frame,
        history,
        browser,
        cursor,
        ..
    } = dashboard;
    let Some(kernel) = probed(frame, area, buffer, "processes") else {
        return;
    };
    match browser.chosen.filter(|_| browser.opened) {
        Some(pid) => rings(frame, kernel, history, pid, cursor, area, buffer),
        None => processes(frame, kernel, history, browser, cursor, area, buffer),
    }
}

fn processes(
    frame: &Frame,
    kernel: &Snapshot,
    history: &History,
    browser: &mut Browser,
    cursor: &mut usize,
    area: Rect,
    buffer: &mut Buffer,
) {
    let mut listed = kernel.processes();
    let active = listed.len();
    let resting = history
        .processes
        .idle()
        .filter(|(_, trail)| trail.idle_frames <= LINGER_FRAMES);
    listed.extend(resting.map(|(pid, trail)| {
        let mut process = Process::default();
        (process.pid, process.name) = (*pid, trail.name.clone());
        process
    }));
    let known = listed.len();
    arrange(&mut listed, frame, browser);
    let followed = listed
        .iter()
        .position(|process| Some(process.pid) == browser.chosen);
    *cursor = followed
        .unwrap_or(*cursor)
        .min(listed.len().saturating_sub(1));
    browser.chosen = listed.get(*cursor).map(|process| process.pid);

    let operation_rows = (kernel
        .operations
        .len()
        .clamp(1, usize::from(area.height / 5))
        + 3) as u16;
    let shape_rows = if area.height >= 28 {
        area.height / 4
    } else {
        0
    };
    let [list, shape, bottom] = area.layout(&Layout::vertical([
        Fill(1),
        Length(shape_rows),
        Length(operation_rows),
    ]));
    let [list, chart] = table_and_chart(list, known);
    trail(
        history,
        browser.chosen.and_then(|pid| history.processes.get(&pid)),
        chart,
        buffer,
    );
    let note = match browser.filter.as_str() {
        "" => format!("{active} active"),
        filter => format!(
            "{} of {known} match \"{}\"",
            listed.len(),
            text::safe(filter)
        ),
    };
    let inside = widget::panel(list, buffer, "processes", &note);
    let rows: Vec<_> = listed
        .iter()
        .map(|process| Row {
            name: text::safe(&process.name) + if process.exited { " (ended)" } else { "" },
            number: process.pid.to_string(),
            totals: &process.totals,
            shapes: &process.shapes,
        })
        .collect();
    let arrow = if (browser.order % ORDERS < BY_NAME) != browser.reversed {
        '▾'
    } else {
        '▴'
    };
    table(
        frame,
        ["name", "pid"],
        &rows,
        *cursor,
        Some((browser.order % ORDERS, arrow)),
        inside,
        buffer,
    );
    match listed.get(*cursor) {
        Some(process) => shapes(shape, buffer, &process.shapes),
        None if known == 0 => {
            widget::excuse(inside, buffer, "No process has used io_uring lately.")
        }
        None => widget::excuse(inside, buffer, "Nothing matches. Esc clears the filter."),
    }
    operations(frame, &kernel.operations, bottom, buffer);
}

fn arrange(processes: &mut Vec<Process>, frame: &Frame, browser: &Browser) {
    let filter = browser.filter.trim().to_lowercase();
    processes.retain(|process| {
        process.name.to_lowercase().contains(&filter)
            || process.pid.to_string().starts_with(&filter)
    });
    match browser.order % ORDERS {
        BY_NAME => {
            processes.sort_by_cached_key(|process| (process.name.to_lowercase(), process.pid))
        }
        BY_PID => processes.sort_by_key(|process| process.pid),
        measure => {
            let value = |process: &Process| {
                MEASURES[measure].2(frame, &process.totals, &process.shapes).unwrap_or(-1.0)
            };
            processes.sort_by(|one, other| value(other).total_cmp(&value(one)));
        }
    }
    if browser.reversed {
        processes.reverse();
    }
}

fn rings(
    frame: &Frame,
    kernel: &Snapshot,
    history: &History,
    pid: u32,
    cursor: &mut usize,
    area: Rect,
    buffer: &mut Buffer,
) {
    let rings: Vec<&Ring> = kernel.rings.iter().filter(|ring| ring.pid == pid).collect();
    *cursor = (*cursor).min(rings.len().saturating_sub(1));
    let Some(ring) = rings.get(*cursor) else {
        let inside = widget::panel(area, buffer, &format!("rings of {pid}"), "");
        return widget::excuse(
            inside,
            buffer,
            "This process used no ring in this interval.",
        );
    };
    let [list, detail, shape] = area.layout(&Layout::vertical([
        Fill(1),
        Length(6),
        Length(area.height / 3),
    ]));
    let [list, chart] = table_and_chart(list, rings.len());
    trail(history, history.processes.get(&pid), chart, buffer);
    let inside = widget::panel(
        list,
        buffer,
        &format!("rings of {} ({pid})", text::excerpt(&ring.name)),
        "",
    );
    let rows: Vec<_> = rings
        .iter()
        .map(|ring| Row {
            name: format!("ring {}", ring.id),
            number: ring.sq_entries.to_string(),
            totals: &ring.totals,
            shapes: &ring.shapes,
        })
        .collect();
    table(
        frame,
        ["ring", "entries"],
        &rows,
        *cursor,
        None,
        inside,
        buffer,
    );

    let (totals, flow) = (&ring.totals, ring.totals.file());
    let workers = totals
        .workers
        .map(|workers| format!("{} of {}", workers.live, workers.cap));
    let details = [
        ("reads/s", each_second(frame, totals.reads.submitted)),
        ("writes/s", each_second(frame, totals.writes.submitted)),
        ("not files/s", each_second(frame, totals.other.submitted)),
        ("errors/s", each_second(frame, flow.errors)),
        (
            "fallback",
            figure(share(flow.fallback_async, flow.submitted), percent),
        ),
        ("dispatch", figure(flow.dispatch.mean(), units::time)),
        ("workers", workers.unwrap_or(widget::ABSENT.into())),
        ("in flight", totals.in_flight.to_string()),
        (
            "direct",
            figure(share(flow.direct, flow.submitted), percent),
        ),
        (
            "block reqs each",
            figure(flow.block_requests_each(), units::count),
        ),
        ("CQ entries", ring.cq_entries.to_string()),
        ("CQ overflows/s", each_second(frame, totals.cq_overflows)),
    ];
    let inside = widget::panel(
        detail,
        buffer,
        &format!("ring {}", ring.id),
        &text::safe(&ring.setup.join(" · ")),
    );
    widget::figures(inside, buffer, &details);
    shapes(shape, buffer, &ring.shapes);
}

/// `order` is the column to mark, and its arrow.
fn table(
    frame: &Frame,
    [name, number]: [&str; 2],
    rows: &[Row],
    cursor: usize,
    order: Option<(usize, char)>,
    area: Rect,
    buffer: &mut Buffer,
) {
    let titled = |title: &str, place: usize| match order {
        Some((order, arrow)) if order == place => format!("{title}{arrow}"),
        _ => title.into(),
    };
    let measured: Vec<_> = MEASURES
        .iter()
        .enumerate()
        .map(|(place, Measure(title, width, value, show))| {
            let title = titled(
                title,
                if place < ORDERING_MEASURES {
                    place
                } else {
                    ORDERS
                },
            );
            (title, *width, move |row: &Row| {
                figure(value(frame, row.totals, row.shapes), show)
            })
        })
        .collect();
    let (name, number) = (titled(name, BY_NAME), titled(number, BY_PID));
    let mut columns = vec![
        Column(&name, 16, &|row: &Row| row.name.clone()),
        Column(&number, 7, &|row: &Row| row.number.clone()),
    ];
    columns.extend(
        measured
            .iter()
            .map(|(title, width, cell)| Column(title, *width, cell)),
    );
    widget::table(area, buffer, &columns, rows, Some(cursor));
}

fn operations(frame: &Frame, operations: &[Operation], area: Rect, buffer: &mut Buffer) {
    let mut rows: Vec<_> = operations.iter().collect();
    rows.sort_by_key(|row| std::cmp::Reverse((row.file, row.completed)));
    let columns: [Column<&Operation>; _] = [
        Column("name", 22, &|row| {
            text::safe(&row.name) + if row.file { "" } else { " (not a file)" }
        }),
        Column("throughput", 11, &|row| {
            if row.file {
                throughput(frame, row.bytes)
            } else {
                widget::ABSENT.into()
            }
        }),
        Column("ops/s", 6, &|row| each_second(frame, row.completed)),
        Column("latency", 8, &|row| {
            figure(row.shapes.latency_ns.mean(), units::time)
        }),
        Column("p99", 8, &|row| p99(&row.shapes.latency_ns)),
        Column("errors/s", 9, &|row| each_second(frame, row.errors)),
    ];
    widget::table(
        widget::panel(area, buffer, "operations", "of all processes"),
        buffer,
        &columns,
        &rows,
        None,
    );
}
