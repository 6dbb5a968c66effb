//! The figures of a process or a ring: how each is found, shown and ordered by.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ringtune_model::frame::{Frame, Process};
use ringtune_model::{text, units};

use crate::dashboard::Browser;
use crate::widget::{self, ABSENT, Column, figure, percent, share};

/// A terminal this wide gives a third of the list to command lines.
const COMMAND_COLUMNS: u16 = 116;

/// A figure: its title and width, its value, and how that reads.
#[derive(Clone, Copy)]
struct Measure(
    &'static str,
    u16,
    fn(&Frame, &Process) -> Option<f64>,
    fn(f64) -> String,
);

const CPU: Measure = Measure(
    "CPU",
    5,
    |_, it| it.task?.cores,
    |cores| percent(cores.clamp(0.0, 9999.0)),
);
const THROUGHPUT: Measure = Measure(
    "throughput",
    11,
    |frame, it| frame.per_second(it.bytes()),
    units::rate,
);
const IOPS: Measure = Measure(
    "IOPS",
    6,
    |frame, it| {
        let counts = [
            it.totals.file().completed,
            it.outside.reads,
            it.outside.writes,
        ];
        frame.per_second(counts.into_iter().fold(0, u64::saturating_add))
    },
    units::count,
);
const CACHED: Measure = Measure("cached", 7, |_, it| it.cached_share(), percent);
const LATENCY: Measure = Measure(
    "latency",
    8,
    |_, it| (it.totals.file().latency.mean()).or(it.outside.mean_latency_ns()),
    units::time,
);
const P99: Measure = Measure(
    "p99",
    8,
    |_, it| it.shapes.latency_ns.quantile(0.99).map(|ns| ns as f64),
    units::time,
);
const SIZE: Measure = Measure(
    "size",
    8,
    |_, it| it.totals.file().mean_size().or(it.outside.mean_size()),
    units::size,
);
const DEPTH: Measure = Measure(
    "depth",
    5,
    |_, it| it.totals.file().mean_depth().or(it.outside.mean_depth()),
    units::count,
);
/// Forced and fallback together: either alone would mislead where the other is cut off.
const ASYNC: Measure = Measure(
    "async",
    5,
    |_, it| {
        let flow = it.totals.file();
        let handed_over = flow.forced_async.saturating_add(flow.fallback_async);
        share(handed_over, flow.submitted)
    },
    percent,
);
const DIRECT: Measure = Measure(
    "direct",
    6,
    |_, it| share(it.totals.file().direct, it.totals.file().submitted),
    percent,
);
const ERRORS: Measure = Measure(
    "errors/s",
    8,
    |frame, it| frame.per_second(it.totals.file().errors),
    units::count,
);
const DISPATCH: Measure = Measure(
    "dispatch",
    8,
    |_, it| it.totals.file().dispatch.mean(),
    units::time,
);
const WORKERS: Measure = Measure(
    "workers",
    7,
    |_, it| it.totals.workers.map(|workers| workers.live.into()),
    units::count,
);
const NOT_FILES: Measure = Measure(
    "not files/s",
    11,
    |frame, it| frame.per_second(it.totals.other.submitted),
    units::count,
);

/// What rings and processes both have. A narrow table drops the last.
const OF_IO: [Measure; 13] = [
    THROUGHPUT, IOPS, CACHED, LATENCY, P99, SIZE, DEPTH, ASYNC, DIRECT, ERRORS, DISPATCH, WORKERS,
    NOT_FILES,
];
/// The columns that show at 80x24, in the order of the `o` key.
const ORDERS: [&str; 8] = [
    THROUGHPUT.0,
    IOPS.0,
    CACHED.0,
    LATENCY.0,
    CPU.0,
    "user",
    "name",
    "pid",
];

impl Measure {
    fn show(&self, frame: &Frame, process: &Process) -> String {
        figure(self.2(frame, process), self.3)
    }
}

/// The title of the column that orders the list, and its measure unless it holds names.
fn order(browser: &Browser) -> (&'static str, Option<Measure>) {
    let title = ORDERS[browser.order % ORDERS.len()];
    let mut measures = OF_IO.into_iter().chain([CPU]);
    (title, measures.find(|measure| measure.0 == title))
}

pub fn sort(processes: &mut [Process], frame: &Frame, browser: &Browser) {
    processes.sort_by_key(|process| process.pid);
    match order(browser) {
        (_, Some(measure)) => {
            // The bits of a number that is not negative rise as it does.
            let bits = |process: &Process| measure.2(frame, process).map(f64::to_bits);
            processes.sort_by_cached_key(|process| std::cmp::Reverse(bits(process)));
        }
        ("user", _) => processes.sort_by_cached_key(|process| process.user.to_lowercase()),
        ("name", _) => processes.sort_by_cached_key(|process| process.name.to_lowercase()),
        _ => {}
    }
    if browser.reversed {
        processes.reverse();
    }
}

/// The figures for the line under a process's command. Those that were not measured are left out.
pub fn facts(frame: &Frame, process: &Process) -> Vec<(&'static str, String)> {
    let outside = Some(process.outside.bytes()).filter(|bytes| *bytes > 0);
    let outside = outside.and_then(|bytes| frame.per_second(bytes));
    let outside = outside.map(|rate| ("to a disk without io_uring", units::rate(rate)));
    let measured = [SIZE, DEPTH, ASYNC, DIRECT, ERRORS].into_iter();
    let measured = measured.filter_map(|it| Some((it.0, it.3(it.2(frame, process)?))));
    outside.into_iter().chain(measured).collect()
}

pub fn processes(
    frame: &Frame,
    rows: &[Process],
    cursor: usize,
    browser: &Browser,
    mut area: Rect,
    buffer: &mut Buffer,
) {
    let command = |row: &Process| Some(text::safe(row.task?.command.as_ref()?));
    let has_commands = frame.tasks.iter().any(|task| task.command.is_some());
    if has_commands && area.width >= COMMAND_COLUMNS {
        let last;
        [area, last] = area.layout(&Layout::horizontal([Fill(1), Length(area.width / 3)]));
        let cell = |row: &Process| format!("  {}", command(row).unwrap_or(ABSENT.into()));
        let column = [Column("  command", last.width, &cell)];
        widget::table(last, buffer, &column, rows, Some(cursor));
    }
    let name = |row: &Process| text::safe(&row.name) + if row.exited { " (ended)" } else { "" };
    let user = |row: &Process| match row.user.as_str() {
        "" => ABSENT.into(),
        user => text::safe(user),
    };
    let first = [
        Column("name", 15, &name),
        Column("pid", 7, &|row: &Process| row.pid.to_string()),
        Column("user", 8, &user),
        Column(CPU.0, CPU.1, &|row: &Process| CPU.show(frame, row)),
    ];
    let (title, measure) = order(browser);
    let falls = measure.is_some() != browser.reversed;
    let marked = (title, if falls { '▾' } else { '▴' });
    table(frame, &first, rows, cursor, Some(marked), area, buffer);
}

/// The columns `first`, and then the figures of I/O. `marked` is the title that gets an arrow.
pub fn table<'a>(
    frame: &Frame,
    first: &[Column<Process<'a>>],
    rows: &[Process<'a>],
    cursor: usize,
    marked: Option<(&str, char)>,
    area: Rect,
    buffer: &mut Buffer,
) {
    let cells = OF_IO.map(|measure| move |row: &Process| measure.show(frame, row));
    let mut columns = Vec::from_iter(first.iter().map(|it| Column(it.0, it.1, it.2)));
    for (measure, cell) in OF_IO.iter().zip(&cells) {
        columns.push(Column(measure.0, measure.1, cell));
    }
    let (title, arrow) = marked.unwrap_or_default();
    let with_arrow = format!("{title}{arrow}");
    if let Some(column) = columns.iter_mut().find(|column| column.0 == title) {
        column.0 = &with_arrow;
    }
    widget::table(area, buffer, &columns, rows, Some(cursor));
}
