//! The two lines above every view, and the one below.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Clear, Widget};
use ringtune_model::text;

use super::View;
use crate::Dashboard;
use crate::clock::stopwatch;
use crate::dashboard::{Overlay, Question};
use crate::theme::{BAD, CHOSEN, FAINT, GOOD, KEY, PLAIN, STRONG, WARNING};
use crate::widget::{self, percent};

/// A message covers at most this many lines of the view.
const MESSAGE_ROWS: usize = 4;

pub fn header(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    let (frame, clock) = (&dashboard.frame, &dashboard.clock);
    let mut right = Line::default();
    if dashboard.frozen() {
        right.push_span(Span::styled(" FROZEN", WARNING.bold()));
    }
    if let Some(lost) = frame
        .kernel
        .as_ref()
        .map(|kernel| kernel.lost)
        .filter(|lost| *lost > 0)
    {
        right.push_span(Span::styled(format!(" {lost} lost"), BAD.bold()));
    }
    if frame.kernel.is_none() {
        right.push_span(Span::styled(" unprobed", WARNING));
    }
    let (progress, time) = match dashboard.playback {
        Some(playback) => {
            let state = if playback.paused {
                " paused".into()
            } else {
                format!(" playing {}x", playback.speed)
            };
            right.push_span(Span::styled(state, WARNING.bold()));
            let done = widget::share(playback.position as u64, playback.last as u64);
            (done, clock.date_and_time(frame.unix_ms))
        }
        None => (
            frame.progress,
            format!(
                "{}  {}",
                stopwatch(frame.at_ns / 1_000_000_000),
                clock.time(frame.unix_ms)
            ),
        ),
    };
    if let Some(done) = progress.map(|done| done.clamp(0.0, 1.0)) {
        right.push_span(" ");
        right.extend(widget::bar(done, area.width / 10, GOOD));
        right.push_span(format!(" {}", percent(done)));
    }
    right.push_span(format!("  {time} "));

    let mut left = Line::from(vec![
        Span::styled(" ringtune ", KEY.reversed()),
        Span::styled(format!(" {}", text::safe(&frame.title)), STRONG),
    ]);
    left.extend(
        frame
            .phase
            .as_ref()
            .map(|phase| Span::raw(format!(" · {}", text::safe(phase)))),
    );
    let [start, end] = area.layout(&Layout::horizontal([Fill(1), Length(right.width() as u16)]));
    widget::fit(start, buffer, left);
    right.render(end, buffer);
}

pub fn tabs(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    let views = dashboard.views();
    let gap = if area.width >= 90 + 18 * (views.len() as u16 - 8) {
        " "
    } else {
        ""
    };
    let space = if usize::from(area.width) >= 10 * views.len() {
        " "
    } else {
        ""
    };
    let mut line = Line::default();
    for (number, &view) in (1..).zip(views) {
        let alarm = view == View::Findings && !dashboard.frame.findings.is_empty();
        let (key, name) = match view == dashboard.view {
            true => (CHOSEN.bold(), CHOSEN.bold()),
            false => (KEY, if alarm { WARNING.bold() } else { PLAIN }),
        };
        line.push_span(Span::styled(format!("{gap}{number}{space}"), key));
        line.push_span(Span::styled(
            format!("{}{}{gap}", view.name(), if alarm { "!" } else { "" }),
            name,
        ));
        line.push_span(" ");
    }
    line.render(area, buffer);
}

pub fn footer(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    if let Overlay::Prompt(question, typed) = &dashboard.overlay {
        let asked = match question {
            Question::Filter => "name or pid".into(),
            Question::Time => "go to (03:12, or 2026-03-01 03:12:45)".into(),
            Question::Value => dashboard.adjusted_key().to_string(),
        };
        let spans = [
            Span::styled(format!(" {asked}: "), KEY),
            Span::raw(text::safe(typed)),
            Span::styled(" ", CHOSEN),
        ];
        return Line::from_iter(spans).render(area, buffer);
    }
    if let Some(message) = &dashboard.message {
        let lead = if message.failed {
            Span::styled(" ✗ ", BAD.bold())
        } else {
            Span::styled(" » ", KEY)
        };
        let text = widget::hanging(vec![lead], &message.text, area.width, STRONG);
        let height = text.len().min(MESSAGE_ROWS) as u16;
        let area = Rect {
            y: area.bottom() - height,
            height,
            ..area
        };
        Clear.render(area, buffer);
        return widget::lines(area, buffer, text);
    }
    let hint = |(key, does): (&'static str, &str)| {
        [
            Span::styled(format!(" {key} "), KEY),
            Span::styled(format!("{does} "), FAINT),
        ]
    };
    let always = Line::from_iter([("?", "help"), ("q", "quit")].into_iter().flat_map(hint));
    let mut line = Line::default();
    for spans in hints(dashboard).into_iter().map(hint) {
        if line.width() + spans[0].width() + spans[1].width() + always.width() <= area.width.into()
        {
            line.extend(spans);
        }
    }
    line.render(area, buffer);
    always.right_aligned().render(area, buffer);
}

/// The keys that do something now, the most particular first.
fn hints(dashboard: &Dashboard) -> Vec<(&'static str, &'static str)> {
    if dashboard.overlay == Overlay::Adjust {
        return vec![
            ("↑↓", "choose"),
            ("←→", "change"),
            ("enter", "type"),
            ("u", "unpin"),
            ("esc", "close"),
        ];
    }
    let mut hints = match dashboard.view {
        View::Processes if dashboard.browser.opened => vec![("esc", "back"), ("↑↓", "ring")],
        View::Processes => vec![
            ("enter", "open"),
            ("/", "filter"),
            ("o", "order"),
            ("r", "reverse"),
        ],
        View::Devices | View::Postgres => vec![("↑↓", "choose")],
        _ => Vec::new(),
    };
    if let Some(playback) = dashboard.playback {
        let space = if playback.paused { "play" } else { "pause" };
        hints.extend([
            ("space", space),
            ("←→", "step"),
            ("[]", "minute"),
            ("g", "go to"),
            ("+-", "speed"),
        ]);
    } else if dashboard.subject().is_some() {
        let freeze = if dashboard.frozen() { "thaw" } else { "freeze" };
        hints.extend([("f", freeze), ("a", "adjust"), ("s", "save profile")]);
    }
    hints.extend((dashboard.frame.subjects.len() > 1).then_some(("n", "next policy")));
    hints.extend((dashboard.view == View::Overview).then_some(("z", "zoom")));
    hints
}
