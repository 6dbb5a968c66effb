//! What is wrong and what to do about it, what could not be measured, and the notices so far.

use std::cmp::Reverse;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ringtune_model::finding::{Finding, Severity};
use ringtune_model::frame::Frame;
use ringtune_model::kernel::File;
use ringtune_model::{text, units};

use crate::Dashboard;
use crate::theme::{FAINT, GOOD, KEY, PLAIN, STRONG, WARNING};
use crate::widget;

/// How many files have a line of their own.
const FILES: usize = 8;

pub fn draw(dashboard: &mut Dashboard, area: Rect, buffer: &mut Buffer) {
    let (frame, width) = (&dashboard.frame, area.width - 4);
    let item = |lead: &str, style, words: &str| {
        widget::hanging(
            vec![Span::styled(format!("  {lead:9}"), style)],
            &text::safe(words),
            width,
            PLAIN,
        )
    };
    let limit = frame.limit.iter().flat_map(|limit| {
        item("limit", KEY, limit)
            .into_iter()
            .chain([Line::default()])
    });
    let mut lines: Vec<_> = limit.collect();
    for finding in gravest_first(frame) {
        lines.push(Line::from(heading(finding)));
        lines.extend(item("evidence", FAINT, &finding.evidence));
        lines.extend(item("advice", GOOD, &finding.advice));
        lines.push(Line::default());
    }
    if frame.findings.is_empty() {
        lines.extend([nothing(frame), Line::default()]);
    }

    let mut gaps: Vec<_> = frame
        .unprobed
        .iter()
        .flat_map(|why| item("probes", FAINT, why))
        .collect();
    let (mut errors, mut files) = (Vec::new(), Vec::new());
    if let Some(kernel) = &frame.kernel {
        for error in &kernel.errors {
            let routine = if error.routine {
                ", which is routine"
            } else {
                ""
            };
            let words = format!("{} ended with {}{routine}", error.operation, error.errno);
            errors.extend(item(&units::count(error.count as f64), FAINT, &words));
        }
        for file in File::busiest(&kernel.files, FILES) {
            let words = format!(
                "{}, in {} requests",
                file.path,
                units::count(file.requests as f64)
            );
            files.extend(item(&units::size(file.bytes as f64), FAINT, &words));
        }
        if kernel.estimated {
            gaps.extend(item(
                "counts",
                FAINT,
                "are estimates: light probes watched only part of this interval",
            ));
        }
        for missing in &kernel.missing {
            gaps.extend(item(
                &(text::excerpt(&missing.figure) + " "),
                FAINT,
                &missing.reason,
            ));
        }
        if kernel.lost > 0 {
            gaps.extend(item(
                "lost",
                FAINT,
                &format!("{} events in this interval", kernel.lost),
            ));
        }
    }
    let notices = dashboard.history.notices.iter().rev();
    let notices = notices
        .flat_map(|(unix_ms, notice)| item(&dashboard.clock.time(*unix_ms), FAINT, notice))
        .collect();
    for (title, part) in [
        (super::unfiltered(frame, "Errors"), errors),
        (super::unfiltered(frame, "Files"), files),
        ("Not measured".into(), gaps),
        ("Notices".into(), notices),
    ] {
        if !part.is_empty() {
            lines.push(Line::styled(title, STRONG));
            lines.extend(part);
            lines.push(Line::default());
        }
    }
    lines.pop();
    let title = format!("findings ({})", frame.findings.len());
    widget::scrolled(area, buffer, &title, lines, &mut dashboard.cursor);
}

/// Each finding with its evidence, for the overview.
pub fn brief(frame: &Frame, width: u16) -> Vec<Line<'static>> {
    let entry = |finding: &Finding| {
        widget::hanging(
            heading(finding),
            &text::safe(&finding.evidence),
            width,
            PLAIN,
        )
    };
    let lines: Vec<_> = gravest_first(frame).into_iter().flat_map(entry).collect();
    if lines.is_empty() {
        vec![nothing(frame)]
    } else {
        lines
    }
}

fn gravest_first(frame: &Frame) -> Vec<&Finding> {
    let mut findings: Vec<_> = frame.findings.iter().collect();
    findings.sort_by_key(|finding| Reverse(finding.severity));
    findings
}

fn heading(finding: &Finding) -> Vec<Span<'static>> {
    let style = if finding.severity == Severity::Info {
        KEY
    } else {
        WARNING.bold()
    };
    vec![
        Span::styled(format!("{} ", finding.severity.name()), style),
        Span::styled(text::excerpt(&finding.id) + " ", STRONG),
    ]
}

fn nothing(frame: &Frame) -> Line<'static> {
    Line::styled(
        if frame.kernel.is_some() {
            "No findings."
        } else {
            "Findings need the probes."
        },
        FAINT,
    )
}
