//! The processes that use io_uring or a disk, to sort, filter and open.

mod columns;
mod rings;

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Span};
use ringtune_model::frame::{Filter, Frame, Process};
use ringtune_model::kernel::Operation;
use ringtune_model::{text, units};

use super::{each_second, p99, probed, shapes, throughput};
use crate::Dashboard;
use crate::dashboard::Browser;
use crate::history::History;
use crate::theme::FAINT;
use crate::widget::{self, Column, figure};

/// A process that has gone quiet stays in the list for this many frames.
const LINGER_FRAMES: usize = 20;
/// The chosen process's panel, with only its two lines of text, and with its chart too.
const BRIEF_ROWS: u16 = 4;
const CHARTED_ROWS: u16 = 10;

pub fn draw(dashboard: &mut Dashboard, area: Rect, buffer: &mut Buffer) {
    let is_stale = dashboard.stale().is_some();
    let Dashboard {
        frame,
        history,
        browser,
        cursor,
        clock,
        ..
    } = dashboard;
    let Some(kernel) = probed(frame, area, buffer, "processes") else {
        return;
    };
    let mut listed = Process::all(frame);
    let active = listed.len();
    let resting = history.processes.idle();
    let resting = resting.filter(|(_, trail)| trail.idle_frames <= LINGER_FRAMES);
    listed.extend(resting.map(|(&pid, trail)| Process {
        pid,
        name: trail.name.clone(),
        user: trail.user.clone(),
        task: frame.task(pid),
        ..Process::default()
    }));
    if let Some(pid) = browser.chosen.filter(|_| browser.opened) {
        let process = listed.iter().find(|process| process.pid == pid);
        return rings::draw(frame, history, (pid, process), cursor, area, buffer);
    }
    let known = listed.len();
    arrange(&mut listed, frame, browser);
    let followed = listed
        .iter()
        .position(|process| Some(process.pid) == browser.chosen);
    *cursor = followed
        .unwrap_or(*cursor)
        .min(listed.len().saturating_sub(1));
    browser.chosen = listed.get(*cursor).map(|process| process.pid);

    let [list, detail, shape, bottom] = layout(area, listed.len(), kernel.operations.len());
    let note = match browser.filter.as_str() {
        _ if is_stale => format!("as of {}", clock.time(frame.unix_ms)),
        "" => format!("{active} active"),
        typed => format!(
            "{} of {known} match \"{}\"",
            listed.len(),
            text::safe(typed)
        ),
    };
    let inside = widget::panel(list, buffer, "processes", &note);
    columns::processes(frame, &listed, *cursor, browser, inside, buffer);
    operations(frame, &kernel.operations, bottom, buffer);
    if let Some(process) = listed.get(*cursor) {
        describe(frame, history, process, detail, buffer);
        return shapes(shape, buffer, &process.shapes);
    }
    let why = match &frame.filter {
        _ if known > 0 => "Nothing matches. Esc clears the filter.",
        Some(_) => "No process that --filter picks has used io_uring or a disk lately.",
        None => "No process has used io_uring or a disk lately.",
    };
    let inside = widget::panel(detail.union(shape), buffer, "throughput", "");
    widget::excuse(inside, buffer, why);
}

/// The list comes first. It grows in steps, so that the rest does not jump with every row.
fn layout(area: Rect, processes: usize, operations: usize) -> [Rect; 4] {
    let wanted = processes.clamp(4, 1000).next_power_of_two() as u16 + 3;
    let least = if area.height >= 28 { CHARTED_ROWS } else { 0 };
    let spare = area.height.saturating_sub(wanted).max(least);
    let operations = operations.clamp(1, usize::from(area.height / 5)) as u16 + 3;
    let operations = operations * u16::from(spare >= CHARTED_ROWS + operations);
    let (detail, shapes) = match spare - operations {
        ..CHARTED_ROWS => (BRIEF_ROWS, 0),
        rows @ ..20 => (rows, 0),
        rows => (rows - rows / 3, rows / 3),
    };
    let rows = [Fill(1), Length(detail), Length(shapes), Length(operations)];
    area.layout(&Layout::vertical(rows))
}

/// What is typed picks what `--filter` would, and also by user, command line and the start of a pid.
fn arrange(processes: &mut Vec<Process>, frame: &Frame, browser: &Browser) {
    if let Ok(filter) = browser.filter.parse::<Filter>() {
        let typed = browser.filter.trim().to_lowercase();
        let has_it = |words: &str| words.to_lowercase().contains(&typed);
        let is_number = typed.parse::<u32>().is_ok();
        processes.retain(|process| {
            let command = process.task.and_then(|task| task.command.as_deref());
            filter.picks(process.pid, &process.name, process.task)
                || process.pid.to_string().starts_with(&typed)
                || has_it(&process.user)
                || (!is_number && command.is_some_and(has_it))
        });
    }
    columns::sort(processes, frame, browser);
}

/// One process: its command line, the figures that a narrow list leaves out, and its chart.
fn describe(frame: &Frame, history: &History, process: &Process, area: Rect, buffer: &mut Buffer) {
    let name = text::excerpt(&process.name);
    let mut notes = Vec::new();
    if let Some(task) = process.task {
        notes.extend((task.server_pid != task.pid).then(|| format!("server {}", task.server_pid)));
        let names = task.folder.iter().chain(&task.service);
        notes.extend(names.map(|name| text::safe(name)));
    }
    let title = match area.height >= CHARTED_ROWS - 2 {
        true => format!("throughput of {name} (pid {})", process.pid),
        false => format!("{name} (pid {})", process.pid),
    };
    let inside = widget::panel(area, buffer, &title, &notes.join(" · "));
    let [first, second, chart] = inside.layout(&Layout::vertical([Length(1), Length(1), Fill(1)]));
    let command = match process.task.and_then(|task| task.command.as_deref()) {
        Some(command) => Line::raw(text::safe(command)),
        None => Line::styled("The command line is shown only live, from /proc.", FAINT),
    };
    widget::fit(first, buffer, command);
    let mut facts = Line::default();
    for (name, value) in columns::facts(frame, process) {
        facts.extend([
            Span::styled(format!("{name} "), FAINT),
            Span::raw(value + "  "),
        ]);
    }
    widget::fit(second, buffer, facts);
    let trail = history.processes.get(&process.pid);
    widget::chart(chart, buffer, history.points_of(trail));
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
