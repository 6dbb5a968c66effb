//! A recording read straight through: a line for each frame, and what they add up to.

use std::collections::HashSet;

use ringtune_model::finding::Finding;
use ringtune_model::frame::{Follower, Frame};
use ringtune_model::{Change, text, units};
use ringtune_tui::Clock;
use serde::Serialize;

use crate::output::note;
use crate::output::plain::Lines;
use crate::output::recording::Recording;

/// The report lists this many changes, and as many kinds of finding. The lines give them all.
const MOST_LISTED: usize = 100_000;

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    title: String,
    frames: u64,
    damaged_frames: u64,
    from_unix_ms: u64,
    to_unix_ms: u64,
    bytes: u64,
    seconds: f64,
    change_count: u64,
    changes: Vec<DatedChange>,
    /// The first of each kind.
    findings: Vec<Finding>,
    #[serde(skip)]
    finding_ids: HashSet<String>,
    flaws: Vec<String>,
}

#[derive(Debug, Serialize)]
struct DatedChange {
    unix_ms: u64,
    subject: String,
    #[serde(flatten)]
    change: Change,
}

impl Summary {
    /// Prints the frames from `start` on, and adds them up.
    pub fn print_lines(recording: &Recording, clock: &Clock, start: usize) -> Self {
        let mut summary = Self {
            from_unix_ms: recording.unix_ms(start),
            to_unix_ms: recording.unix_ms(recording.last()),
            flaws: recording.flaws().to_vec(),
            ..Self::default()
        };
        let (mut lines, mut follower) = (Lines::default(), Follower::default());
        // Changes from before the start are no news.
        if let Some(Ok(before)) = start.checked_sub(1).map(|number| recording.frame(number)) {
            let before = Frame {
                findings: Vec::new(),
                ..before
            };
            lines.news(&before);
            follower.changes(&before);
        }
        for number in start..=recording.last() {
            let time = clock.date_and_time(recording.unix_ms(number));
            match recording.frame(number) {
                Ok(frame) => {
                    note(&format!("{time} {}", Lines::figures(&frame)));
                    lines
                        .news(&frame)
                        .iter()
                        .for_each(|line| note(&format!("{time} {line}")));
                    summary.add(&frame, &mut follower);
                }
                Err(error) => {
                    note(&format!("{time} note: {error}"));
                    summary.damaged_frames += 1;
                }
            }
        }
        summary
    }

    fn add(&mut self, frame: &Frame, follower: &mut Follower) {
        self.title.clone_from(&frame.title);
        self.frames += 1;
        self.bytes = self.bytes.saturating_add(frame.bytes);
        self.seconds += frame.interval_ns as f64 / 1e9;
        for (subject, _, change) in follower.changes(frame) {
            self.change_count += 1;
            if self.changes.len() < MOST_LISTED {
                self.changes.push(DatedChange {
                    unix_ms: frame.unix_ms,
                    subject: subject.label(),
                    change: change.clone(),
                });
            }
        }
        for finding in follower.findings(frame) {
            if self.findings.len() < MOST_LISTED && self.finding_ids.insert(finding.id.clone()) {
                self.findings.push(finding.clone());
            }
        }
    }

    pub fn text(&self, clock: &Clock) -> String {
        let (from, to) = (
            clock.date_and_time(self.from_unix_ms),
            clock.date_and_time(self.to_unix_ms),
        );
        let findings: Vec<_> = self
            .findings
            .iter()
            .map(|finding| text::safe(&finding.id))
            .collect();
        let rows = [
            ("recorded", text::safe(&self.title)),
            ("time", format!("{from} to {to}")),
            (
                "frames",
                format!("{} played, {} damaged", self.frames, self.damaged_frames),
            ),
            (
                "moved",
                format!(
                    "{} in {:.1} s",
                    units::size(self.bytes as f64),
                    self.seconds
                ),
            ),
            ("changes", self.change_count.to_string()),
            (
                "findings",
                if findings.is_empty() {
                    "none".into()
                } else {
                    findings.join(", ")
                },
            ),
        ];
        rows.map(|(name, value)| format!("{name:10}{value}\n"))
            .concat()
    }
}
