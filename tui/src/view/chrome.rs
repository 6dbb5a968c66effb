//! The tabs above every view, and the line below it.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Clear, Widget};
use ringtune_model::frame::Mode;
use ringtune_model::text;

use super::View;
use crate::Dashboard;
use crate::dashboard::{Overlay, Question};
use crate::theme::{BAD, CHOSEN, FAINT, KEY, PLAIN, STRONG, WARNING};
use crate::widget;

/// A message covers at most this many lines of the view.
const MESSAGE_ROWS: usize = 4;

pub fn tabs(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    // Padding, the space after a number, and the letters that are left of the other views' names.
    let forms = [(" ", " ", 9), ("", " ", 9), ("", "", 9), ("", "", 5)];
    let lines = forms.map(|(gap, space, letters)| {
        let mut line = Line::default();
        for &view in dashboard.views() {
            let alarm = view == View::Findings && !dashboard.frame.findings.is_empty();
            let (key, style, letters) = match view == dashboard.view {
                true => (CHOSEN.bold(), CHOSEN.bold(), 9),
                false => (KEY, if alarm { WARNING.bold() } else { PLAIN }, letters),
            };
            let (name, alarm) = (view.name(), if alarm { "!" } else { "" });
            line.push_span(Span::styled(format!("{gap}{}{space}", view as usize), key));
            line.push_span(Span::styled(format!("{name:.letters$}{alarm}{gap}"), style));
            line.push_span(" ");
        }
        line
    });
    // There is room for the mark of findings to come and go without the tabs moving.
    let spare = usize::from(dashboard.frame.findings.is_empty());
    let fits = |line: &&Line| line.width() + spare <= usize::from(area.width) + 1;
    (lines.iter().find(fits).unwrap_or(&lines[3])).render(area, buffer);
}

pub fn footer(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    if let Overlay::Prompt(question, typed) = &dashboard.overlay {
        let asked = match question {
            Question::Filter => "name, pid, user, server or command".into(),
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
    if matches!(dashboard.overlay, Overlay::Help | Overlay::AdjustHelp) {
        return vec![("any key", "close")];
    }
    let mut hints = match dashboard.view {
        View::Recording => vec![("↑↓", "peak"), ("enter", "look at it")],
        View::Processes if dashboard.browser.opened => vec![("esc", "back"), ("↑↓", "ring")],
        View::Processes => vec![("enter", "open"), ("/", "filter"), ("o", "order")],
        View::Devices | View::Postgres => vec![("↑↓", "choose")],
        _ => Vec::new(),
    };
    if let Some(playback) = dashboard.playback {
        let space = if playback.paused { "play" } else { "pause" };
        hints.extend([("space", space), ("←→", "step"), ("g", "go to")]);
        hints.extend((dashboard.view != View::Recording).then_some(("p", "peak")));
        hints.extend([("[]", "minute"), ("+-", "speed")]);
    } else if dashboard.paused.is_some() {
        hints.splice(..0, [("space", "go live"), ("←→", "step")]);
        hints.push(("[]", "minute"));
    } else {
        hints.extend(dashboard.present_mode().map(|mode| match mode {
            Mode::Frozen => ("f", "thaw"),
            Mode::Off => ("f", "tune again"),
            _ => ("f", "freeze"),
        }));
        hints.push(("space", "pause"));
        if dashboard.subject().is_some() {
            hints.extend([("a", "adjust"), ("s", "save")]);
        }
    }
    hints.extend((dashboard.frame.subjects.len() > 1).then_some(("n", "next policy")));
    hints.extend((dashboard.view == View::Overview).then_some(("z", "zoom")));
    hints.extend((dashboard.view == View::Processes).then_some(("r", "reverse")));
    hints
}
