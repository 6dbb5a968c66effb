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
    ("space", "pause the view, or go live; the work goes on"),
    ("← → [ ]", "step by a frame; skip by a minute"),
    ("f", "freeze the tuner, or thaw it"),
    ("a", "adjust a key by hand, which pins it"),
    ("s", "save what the tuner has learned as a profile"),
];
const REPLAY: &[(&str, &str)] = &[
    ("space + -", "pause or play; faster; slower"),
    ("← → [ ]", "step by a frame; skip by a minute"),
    ("g", "go to a wall-clock time; Home and End go to the ends"),
    (
        "0 p P",
        "see the whole recording; next peak; the one before",
    ),
];
const LAST: &[(&str, &str)] = &[
    ("q", "quit"),
    ("", ""),
    ("▼3", "the tuner's third change; the tuner view says why"),
    ("–", "not measured, or nothing to measure in this interval"),
    ("grey bars", "I/O that went to a disk without io_uring"),
    (
        "cached",
        "reads that the page cache served; direct ones miss it",
    ),
    (
        "async",
        "sent to a worker: forced, or the kernel's own fallback",
    ),
    (
        "dispatch",
        "the wait from a hand-over until a worker starts it",
    ),
];
const ADJUSTING: &[(&str, &str)] = &[
    ("↑ ↓", "choose a key of the policy"),
    (
        "← →",
        "step its value, which pins it: the tuner leaves it alone",
    ),
    ("enter", "type a value"),
    ("u", "unpin it, so that the tuner may move it again"),
    ("esc", "close"),
    ("", ""),
];

pub fn draw(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    match (&dashboard.overlay, dashboard.subject()) {
        (Overlay::Help, _) => {
            let own = dashboard.playback.map_or(LIVE, |_| REPLAY);
            help("help", &[EVERYWHERE, own, LAST].concat(), area, buffer);
        }
        (Overlay::AdjustHelp, _) => {
            let keys = Key::ALL.iter().map(|key| (key.name(), key.meaning()));
            let rows = Vec::from_iter(ADJUSTING.iter().copied().chain(keys));
            help("help with adjusting", &rows, area, buffer);
        }
        (Overlay::Adjust | Overlay::Prompt(Question::Value, _), Some(subject)) => {
            adjust(dashboard, subject, area, buffer)
        }
        _ => {}
    }
}

fn help(title: &str, rows: &[(&str, &str)], area: Rect, buffer: &mut Buffer) {
    let line = |&(key, does)| {
        Line::from(vec![
            Span::styled(format!("{key:13}"), KEY),
            Span::raw(does),
        ])
    };
    let width = rows.iter().map(|row| line(row).width()).max();
    let size = (width.unwrap_or(0) as u16, rows.len() as u16);
    let inside = widget::popup(area, buffer, title, size);
    widget::lines(inside, buffer, rows.iter().map(line));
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
