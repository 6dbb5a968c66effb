//! The boxes that open over a view: the help, and the policy to adjust by hand.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ringtune_model::Key;
use ringtune_model::frame::Subject;

use super::whose;
use crate::Dashboard;
use crate::dashboard::{Overlay, Question};
use crate::theme::{CHOSEN, FAINT, KEY, PLAIN};
use crate::widget;

const EVERYWHERE: &[(&str, &str)] = &[
    ("1-9 tab", "choose a view"),
    (
        "↑ ↓",
        "move in a table, or scroll; PgUp and PgDn go further",
    ),
    ("enter esc", "open a process to see its rings, and go back"),
    (
        "/ o r",
        "filter the processes, change their order, reverse it",
    ),
    ("z", "zoom the chart out, and back"),
    ("n", "show the next policy, where there are several"),
];
const LIVE: &[(&str, &str)] = &[
    ("f", "freeze the tuner, or thaw it"),
    ("a", "adjust a key by hand, which pins it"),
    ("s", "save what the tuner has learned as a profile"),
];
const REPLAY: &[(&str, &str)] = &[
    ("space + -", "pause or play; faster; slower"),
    ("← → [ ]", "step by a frame; skip by a minute"),
    ("g", "go to a wall-clock time; Home and End go to the ends"),
];
const LAST: &[(&str, &str)] = &[
    ("q", "quit"),
    ("", ""),
    ("▼3", "the tuner's third change; the tuner view says why"),
    ("–", "not measured, or nothing to measure in this interval"),
    (
        "dispatch",
        "the wait from a hand-over until a worker starts it",
    ),
    ("forced", "handed to a worker because of IOSQE_ASYNC"),
    ("fallback", "handed to a worker by the kernel's own choice"),
];

pub fn draw(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    match (&dashboard.overlay, dashboard.subject()) {
        (Overlay::Help, _) => help(dashboard, area, buffer),
        (Overlay::Adjust | Overlay::Prompt(Question::Value, _), Some(subject)) => {
            adjust(dashboard, subject, area, buffer)
        }
        _ => {}
    }
}

fn help(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    let rows = [
        EVERYWHERE,
        if dashboard.playback.is_some() {
            REPLAY
        } else {
            LIVE
        },
        LAST,
    ]
    .concat();
    let inside = widget::popup(area, buffer, "help", (66, rows.len() as u16));
    let line = |(key, does)| {
        Line::from(vec![
            Span::styled(format!("{key:12}"), KEY),
            Span::raw(does),
        ])
    };
    widget::lines(inside, buffer, rows.into_iter().map(line));
}

fn adjust(dashboard: &Dashboard, subject: &Subject, area: Rect, buffer: &mut Buffer) {
    let inside = widget::popup(
        area,
        buffer,
        &whose(dashboard, "adjust by hand"),
        (64, Key::ALL.len() as u16 + 2),
    );
    let row = |&key: &Key| {
        let pinned = subject
            .tuner
            .as_ref()
            .is_some_and(|tuner| tuner.pinned.contains(&key));
        let (left, right, style) = if key == dashboard.adjusted_key() {
            ('◂', '▸', CHOSEN)
        } else {
            (' ', ' ', PLAIN)
        };
        let value = subject.held_policy().get(key);
        Line::styled(
            format!(
                " {key:16}{left}{value:^11}{right}  {}",
                if pinned { "pinned" } else { "" }
            ),
            style,
        )
    };
    let meaning = Line::styled(format!(" {}", dashboard.adjusted_key().meaning()), FAINT);
    widget::lines(
        inside,
        buffer,
        Key::ALL.iter().map(row).chain([Line::default(), meaning]),
    );
}
