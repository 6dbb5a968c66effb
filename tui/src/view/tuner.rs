//! The tuner: incumbent against challenger, the evidence so far, and every change with its reason.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Span};
use ringtune_model::frame::Subject;
use ringtune_model::{Activity, Gain, Key, Trial, TunerStatus, text};

use super::whose;
use crate::Dashboard;
use crate::history::Decision;
use crate::theme::{BAD, FAINT, GOOD, PLAIN, STRONG, TUNER};
use crate::widget;

pub fn draw(dashboard: &mut Dashboard, area: Rect, buffer: &mut Buffer) {
    let Some((subject, tuner)) = dashboard
        .subject()
        .and_then(|subject| Some((subject, subject.tuner.as_ref()?)))
    else {
        let why = dashboard.subject().map_or(
            "Nothing is being tuned here.",
            |_| "The policy is fixed. With --policy auto, the tuner moves it.",
        );
        return widget::excuse(
            widget::panel(area, buffer, &whose(dashboard, "tuner"), ""),
            buffer,
            why,
        );
    };
    let chart_rows = if area.height >= 33 {
        area.height / 4
    } else {
        0
    };
    let gain = gain(tuner, area.width - 4);
    let [first, top, chart, bottom] = area.layout(&Layout::vertical([
        Length(gain.len().min(3) as u16 + 2),
        Length(Key::ALL.len() as u16 + 3),
        Length(chart_rows),
        Fill(1),
    ]));
    let inside = widget::panel(first, buffer, &whose(dashboard, "gain"), "");
    widget::lines(inside, buffer, gain);
    let [left, right] = top.layout(&Layout::horizontal([Length(40), Fill(1)]));
    widget::lines(
        widget::panel(left, buffer, &whose(dashboard, "policy"), ""),
        buffer,
        rivals(tuner),
    );

    let regime = tuner
        .regime
        .map_or(String::new(), |regime| format!("{regime} · "));
    let inside = widget::panel(
        right,
        buffer,
        tuner.activity.name(),
        &format!("{regime}{} trials", tuner.trials),
    );
    match &tuner.trial {
        Some(trial) => widget::lines(inside, buffer, evidence(trial, inside.width)),
        None => widget::excuse(inside, buffer, explain(tuner.activity)),
    }

    let inside = widget::panel(chart, buffer, "throughput", "");
    widget::chart(inside, buffer, dashboard.history.points(dashboard.zoom));

    // Scrolling goes by changes, so that only those on show are laid out.
    let title = format!("changes ({})", subject.change_count());
    let kept = dashboard.history.decisions.len();
    dashboard.cursor = dashboard.cursor.min(kept.saturating_sub(1));
    let inside = widget::panel(
        bottom,
        buffer,
        &title,
        if kept > 1 { "↑↓ scroll" } else { "" },
    );
    widget::lines(
        inside,
        buffer,
        log(dashboard, dashboard.cursor, inside.width),
    );
}

/// Whether tuning has helped, and what it has changed since the start.
fn gain(tuner: &TunerStatus, width: u16) -> Vec<Line<'static>> {
    let mut words = Gain::describe(tuner.gain);
    if let Some(gain) = tuner.gain.filter(|gain| gain.against != tuner.incumbent) {
        words += &format!(": {}", gain.against.describe_change(&tuner.incumbent));
    }
    widget::wrap(
        &words,
        width,
        if tuner.gain.is_some() { PLAIN } else { FAINT },
    )
}

/// What the tuner is doing, in a few words.
pub fn state(subject: &Subject) -> String {
    let Some(tuner) = &subject.tuner else {
        return String::new();
    };
    let mut parts = vec![tuner.activity.to_string()];
    parts.extend(tuner.regime.map(|regime| regime.to_string()));
    parts.extend(tuner.trial.as_ref().map(|trial| {
        tuner
            .incumbent
            .describe_change(&trial.challenger)
            .replace(", ", " · ")
    }));
    parts.join(" · ")
}

/// A change, and its reason below it.
fn entry(dashboard: &Dashboard, decision: &Decision, width: u16) -> Vec<Line<'static>> {
    let Decision {
        number,
        unix_ms,
        subject,
        change,
    } = decision;
    let lead = vec![
        Span::styled(format!("{:4}", format!("▼{number} ")), TUNER.bold()),
        Span::styled(dashboard.clock.time(*unix_ms) + " ", FAINT),
    ];
    let indent = " ".repeat(lead.iter().map(Span::width).sum());
    let whose = subject
        .as_ref()
        .map_or(String::new(), |subject| format!("{subject}: "));
    let what = whose + &change.from.describe_change(&change.to);
    let mut lines = widget::hanging(lead, &what, width, STRONG);
    lines.extend(widget::hanging(
        vec![indent.into()],
        &text::safe(&change.reason),
        width,
        PLAIN,
    ));
    lines
}

/// The lines of the changes, the latest first, less the `skipped` latest.
fn log(dashboard: &Dashboard, skipped: usize, width: u16) -> impl Iterator<Item = Line<'static>> {
    let decisions = &dashboard.history.decisions;
    let none = decisions
        .is_empty()
        .then(|| Line::styled("No change yet.", FAINT));
    let wanted = decisions.iter().rev().skip(skipped);
    wanted
        .flat_map(move |decision| entry(dashboard, decision, width))
        .chain(none)
}

/// As much of the latest changes as fits in `area`. A reason that is cut short ends in `…`.
pub fn latest_decisions(dashboard: &Dashboard, area: Rect) -> Vec<Line<'static>> {
    let mut log = log(dashboard, 0, area.width.saturating_sub(2));
    let mut lines: Vec<_> = log.by_ref().take(area.height.into()).collect();
    if let (Some(last), Some(next)) = (lines.last_mut(), log.next())
        && next.to_string().starts_with(' ')
    {
        last.push_span(Span::styled(" …", FAINT));
    }
    lines
}

fn rivals(tuner: &TunerStatus) -> impl Iterator<Item = Line<'static>> {
    let row = |&key: &Key| {
        let held = tuner.incumbent.get(key);
        let (tried, style) = match tuner.trial.as_ref().map(|trial| trial.challenger.get(key)) {
            _ if tuner.pinned.contains(&key) => ("pinned".into(), FAINT),
            Some(tried) if tried != held => (format!("→ {tried}"), TUNER.bold()),
            Some(same) => (same, FAINT),
            None => (String::new(), FAINT),
        };
        Line::from(vec![
            Span::styled(format!("{key:13}"), FAINT),
            Span::raw(format!("{held:>10}")),
            Span::styled(format!("{tried:>13}"), style),
        ])
    };
    let head = Line::raw(format!("{:>23}{:>13}", "incumbent", "challenger")).style(STRONG);
    [head].into_iter().chain(Key::ALL.iter().map(row))
}

/// A needle that swings from the middle towards rejection or promotion.
fn evidence(trial: &Trial, width: u16) -> Vec<Line<'static>> {
    let half = usize::from(width.saturating_sub(16).min(61) / 2);
    let swing = (trial.evidence.abs().min(1.0) * half as f64).round() as usize;
    let (against, towards) = if trial.evidence < 0.0 {
        (swing, 0)
    } else {
        (0, swing)
    };
    let needle = Line::from(vec![
        Span::raw("reject "),
        Span::styled("·".repeat(half - against), FAINT),
        Span::styled("■".repeat(against), BAD),
        Span::raw("│"),
        Span::styled("■".repeat(towards), GOOD),
        Span::styled("·".repeat(half - towards), FAINT),
        Span::raw(" promote"),
    ]);
    let score = match trial.ratio {
        Some(ratio) => format!("challenger {ratio:.2}x, pairs: {}", trial.pairs),
        None => "no pair measured yet".into(),
    };
    let mut lines = vec![Line::styled(score, STRONG), needle, Line::default()];
    lines.extend(widget::wrap(&text::safe(&trial.reason), width, PLAIN));
    lines
}

fn explain(activity: Activity) -> &'static str {
    match activity {
        Activity::Watching => "Finding out what kind of load this is.",
        Activity::Settled => {
            "No challenger now. The incumbent is the best policy known for this load."
        }
        Activity::Idle => "There is too little I/O to compare policies.",
        Activity::Paced => "The consumer sets the pace, so no policy could raise it.",
        Activity::Frozen => "The policy is held as it is.",
        _ => "No trial is running.",
    }
}
