//! The views, and what is drawn round and over them.

mod chrome;
mod curve;
mod devices;
mod findings;
mod header;
mod heat;
mod overlay;
mod overview;
mod postgres;
mod processes;
mod recording;
mod streams;
mod time;
mod tuner;

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Color;
use ratatui::widgets::Widget;
use ringtune_model::frame::Frame;
use ringtune_model::kernel::{Shapes, Snapshot};
use ringtune_model::{Histogram, text, units};

use crate::Dashboard;
use crate::theme::FAINT;
use crate::widget::{self, Scale, figure};

const LEAST_COLUMNS: u16 = 80;
const LEAST_ROWS: u16 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Recording,
    Overview,
    Processes,
    Devices,
    Heat,
    Time,
    Streams,
    Findings,
    Tuner,
    Postgres,
}

impl View {
    /// In the order of their number keys.
    pub const ALL: [Self; 10] = [
        Self::Recording,
        Self::Overview,
        Self::Processes,
        Self::Devices,
        Self::Heat,
        Self::Time,
        Self::Streams,
        Self::Findings,
        Self::Tuner,
        Self::Postgres,
    ];

    fn name(self) -> &'static str {
        [
            "all",
            "overview",
            "processes",
            "devices",
            "heat",
            "time",
            "streams",
            "findings",
            "tuner",
            "postgres",
        ][self as usize]
    }
}

impl Dashboard {
    /// The views that have a tab. The first and the last have one only where they have a use.
    pub(crate) fn views(&self) -> &'static [View] {
        let has_scans = self.view == View::Postgres || !self.frame.scans.is_empty();
        let first = usize::from(self.timeline.is_none());
        &View::ALL[first..View::Postgres as usize + usize::from(has_scans)]
    }
}

impl Widget for &mut Dashboard {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        if area.width < LEAST_COLUMNS || area.height < LEAST_ROWS {
            let (columns, rows) = (area.width, area.height);
            let why = format!(
                "The dashboard needs {LEAST_COLUMNS}x{LEAST_ROWS}, and this terminal is {columns}x{rows}. Enlarge it, or press q and use --plain."
            );
            return widget::excuse(area, buffer, &why);
        }
        let [head, tabs, body, foot] = area.layout(&Layout::vertical([
            Length(1),
            Length(1),
            Fill(1),
            Length(1),
        ]));
        header::draw(self, head, buffer);
        chrome::tabs(self, tabs, buffer);
        match self.view {
            View::Recording => recording::draw(self, body, buffer),
            View::Overview => overview::draw(self, body, buffer),
            View::Processes => processes::draw(self, body, buffer),
            View::Devices => devices::draw(self, body, buffer),
            View::Heat => heat::draw(self, body, buffer),
            View::Time => time::draw(self, body, buffer),
            View::Streams => streams::draw(self, body, buffer),
            View::Findings => findings::draw(self, body, buffer),
            View::Tuner => tuner::draw(self, body, buffer),
            View::Postgres => postgres::draw(self, body, buffer),
        }
        if self.stale().is_some() && self.view != View::Recording {
            buffer.set_style(body, FAINT.fg(Color::Reset).not_bold());
        }
        overlay::draw(self, body, buffer);
        chrome::footer(self, foot, buffer);
        if !self.colour {
            buffer
                .content
                .iter_mut()
                .for_each(|cell| (cell.fg, cell.bg) = (Color::Reset, Color::Reset));
        }
    }
}

/// The kernel's figures. Without them, fills `area` with the reason.
fn probed<'a>(
    frame: &'a Frame,
    area: Rect,
    buffer: &mut Buffer,
    title: &str,
) -> Option<&'a Snapshot> {
    if frame.kernel.is_none() {
        let why = frame
            .unprobed
            .as_deref()
            .map_or(String::new(), |why| format!(": {}", text::safe(why)));
        let inside = widget::panel(area, buffer, title, "");
        widget::excuse(
            inside,
            buffer,
            &format!("This view needs the probes, which are not running{why}"),
        );
    }
    frame.kernel.as_ref()
}

/// The histogram of dispatch latency, or why there is none.
fn dispatch(kernel: &Snapshot) -> Result<&Histogram, &'static str> {
    let uring = &kernel.uring;
    uring
        .dispatch_ns
        .as_ref()
        .ok_or(match uring.dispatch_source {
            None => "this host cannot show it; see findings",
            Some(_) if uring.forced_async | uring.fallback_async == 0 => "nothing went to a worker",
            Some(_) => "no hand-over was timed",
        })
}

/// Depth, size and latency side by side.
fn shapes(area: Rect, buffer: &mut Buffer, shapes: &Shapes) {
    let [depth, size, latency] = area.layout(&Layout::horizontal([Fill(1); 3]));
    widget::histogram(depth, buffer, "depth", Scale::Count, Ok(&shapes.depth));
    widget::histogram(size, buffer, "size", Scale::Bytes, Ok(&shapes.size_bytes));
    widget::histogram(
        latency,
        buffer,
        "latency",
        Scale::Time,
        Ok(&shapes.latency_ns),
    );
}

/// A count from the frame's interval, as so many a second.
fn each_second(frame: &Frame, count: u64) -> String {
    figure(frame.per_second(count), |rate| {
        units::count(if rate < 10.0 { rate } else { rate.round() })
    })
}

/// Bytes from the frame's interval, as a rate.
fn throughput(frame: &Frame, bytes: u64) -> String {
    figure(frame.per_second(bytes), units::rate)
}

/// The 99th percentile of a timing.
fn p99(timing: &Histogram) -> String {
    figure(timing.quantile(0.99).map(|ns| ns as f64), units::time)
}

/// `title`, and whose it is unless that goes without saying.
fn whose(dashboard: &Dashboard, title: &str) -> String {
    let subject = dashboard.subject();
    match subject.filter(|subject| dashboard.frame.subjects.len() > 1 || !subject.is_own()) {
        Some(subject) => format!("{title}: {}", text::excerpt(&subject.label())),
        None => title.into(),
    }
}

/// `title`, for a figure that is not counted by process, and so is not narrowed by a filter.
fn unfiltered(frame: &Frame, title: &str) -> String {
    match frame.filter {
        Some(_) => format!("{title}, unfiltered"),
        None => title.into(),
    }
}
