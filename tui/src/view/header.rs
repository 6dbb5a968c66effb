//! The top line: what is running, whether tuning has helped, and when this is.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use ringtune_model::frame::{Frame, Mode};
use ringtune_model::{Gain, text, units};

use crate::Dashboard;
use crate::clock::stopwatch;
use crate::dashboard::mode;
use crate::theme::{BAD, FAINT, GOOD, KEY, STRONG, WARNING};
use crate::widget::{self, percent};

/// Other parts give way before the title is cut shorter than this.
const LEAST_TITLE_COLUMNS: usize = 18;

/// What a narrow line can do without, the least missed first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Extra {
    Bar,
    Stopwatch,
    Logo,
    Date,
    GainAge,
    None,
}

pub fn draw(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    let frame = &dashboard.frame;
    let mut title = Line::default();
    if let Some(gap) = dashboard.stale() {
        let age = units::length(gap.unix_ms.saturating_sub(frame.unix_ms) / 1000 * 1000);
        let mark = match frame.unix_ms {
            0 => " STALE ".into(),
            _ => format!(" STALE for {age} "),
        };
        title.extend([" ".into(), Span::styled(mark, BAD.bold().reversed())]);
        title.push_span(Span::styled(format!(" {}", text::safe(&gap.title)), STRONG));
    } else {
        title.push_span(Span::styled(
            format!(" {}", text::safe(&frame.title)),
            STRONG,
        ));
        let phase = frame.phase.iter().map(|phase| text::safe(phase));
        title.extend(phase.map(|phase| Span::raw(format!(" · {phase}"))));
    }
    let least = match dashboard.stale() {
        Some(_) => title.width(),
        None => title.width().min(LEAST_TITLE_COLUMNS),
    };
    let logo = Span::styled(" ringtune ", KEY.reversed());
    let fits = |from: &Extra| {
        let logo = logo.width() * usize::from(*from <= Extra::Logo);
        logo + least + state(dashboard, area.width, *from).width() <= area.width.into()
    };
    let cuts = [
        Extra::Bar,
        Extra::Stopwatch,
        Extra::Logo,
        Extra::Date,
        Extra::GainAge,
    ];
    let from = cuts.into_iter().find(fits).unwrap_or(Extra::None);
    let right = state(dashboard, area.width, from);
    if from <= Extra::Logo {
        title.spans.insert(0, logo);
    }
    let [start, end] = area.layout(&Layout::horizontal([Fill(1), Length(right.width() as u16)]));
    widget::fit(start, buffer, title);
    right.render(end, buffer);
}

/// The right of the line, with the extras that come at or after `from`.
fn state(dashboard: &Dashboard, width: u16, from: Extra) -> Line<'static> {
    let (frame, clock) = (&dashboard.frame, &dashboard.clock);
    let has = |extra: Extra| from <= extra;
    let mut parts = Vec::new();
    if dashboard.stale().is_none() {
        parts.extend(gain(frame, has(Extra::GainAge)));
        parts.extend(flags(frame));
    }
    let (mut progress, mut time) = (frame.progress, clock.time(frame.unix_ms));
    if let Some(playback) = dashboard.playback {
        let state = match playback.paused {
            true => "paused".into(),
            false => format!("playing {}x", playback.speed),
        };
        parts.push(Span::styled(state, WARNING.bold()));
        progress = widget::share(playback.position as u64, playback.last as u64);
        if has(Extra::Date) {
            time = clock.date_and_time(frame.unix_ms);
        }
    } else if let Some(paused) = &dashboard.paused {
        let behind = stopwatch(paused.frame.unix_ms.saturating_sub(frame.unix_ms) / 1000);
        parts.push(Span::styled(format!("paused -{behind}"), WARNING.bold()));
    } else if has(Extra::Stopwatch) {
        time = format!("{}  {time}", stopwatch(frame.at_ns / 1_000_000_000));
    }
    let mut line = Line::from_iter(parts.into_iter().flat_map(|part| ["  ".into(), part]));
    if let Some(done) = progress.map(|done| done.clamp(0.0, 1.0)) {
        if has(Extra::Bar) {
            line.push_span("  ");
            line.extend(widget::bar(done, width / 10, GOOD));
        }
        // Straight after the gain, a bare share would read as a part of it.
        if has(Extra::Bar) || dashboard.playback.is_some() {
            line.push_span(format!(" {}", percent(done)));
        } else if has(Extra::Logo) {
            line.push_span(format!("  {} done", percent(done)));
        }
    }
    line.push_span(format!("  {time} "));
    line
}

/// Whether tuning has helped, wherever something could be tuned.
fn gain(frame: &Frame, with_age: bool) -> Option<Span<'static>> {
    if frame.mode == Some(Mode::Off) || (frame.mode.is_none() && frame.subjects.is_empty()) {
        return None;
    }
    let Some(gain) = frame.gain() else {
        return Some(Span::styled(Gain::brief(None), FAINT));
    };
    let mut words = Gain::brief(Some(gain));
    if !with_age {
        words.truncate(words.rfind(", ").unwrap_or(words.len()));
    }
    let style = if gain.is_proven() { GOOD } else { WARNING };
    Some(Span::styled(words, style.bold()))
}

fn flags(frame: &Frame) -> Vec<Span<'static>> {
    let mut flags = Vec::new();
    let only = |filter: &String| format!("only {}", text::excerpt(filter));
    flags.extend(frame.filter.iter().map(|it| Span::styled(only(it), KEY)));
    match mode(frame) {
        Some(Mode::Frozen) => flags.push(Span::styled("FROZEN", WARNING.bold())),
        Some(Mode::Off) => flags.push(Span::styled("TUNING OFF", WARNING.bold())),
        _ => {}
    }
    match frame.kernel.as_ref().map(|kernel| kernel.lost) {
        None => flags.push(Span::styled("unprobed", WARNING)),
        Some(0) => {}
        Some(lost) => flags.push(Span::styled(format!("{lost} lost"), BAD.bold())),
    }
    flags
}
